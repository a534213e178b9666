"""Each command from start to end: lock, observe, plan, run."""
