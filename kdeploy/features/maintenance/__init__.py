"""Getting back the state, the lock or a way to the API. Start at `recovery.recover` or `tunnel.tunnel`."""
