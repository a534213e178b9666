"""Runs a graph of steps: concurrency, deadlines, retries and events."""
