"""Everything that talks to a host: SSH, and the protocols that travel through it."""
