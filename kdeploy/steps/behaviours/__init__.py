"""What each component does beyond starting, answering its probe and stopping. Start at `registry`."""
