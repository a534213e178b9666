"""Waiting for hosts, and checking and preparing them. Start at `prepare.prepare` or `rounds.up_in_rounds`."""
