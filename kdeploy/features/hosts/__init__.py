"""Checking and preparing hosts. Start at `prepare.prepare`."""
