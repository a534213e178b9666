"""What a host needs before it can be a node. Pure: `observe` reads hosts and `operations` acts on them."""
