"""The loop that every feature shares: lock, connect, observe, and run a plan."""
