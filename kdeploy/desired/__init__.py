"""What each node should run. Pure: nothing here reads a host, a clock or a random source."""
