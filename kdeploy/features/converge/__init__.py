"""`plan` and `up`. Start at `up.up`."""
