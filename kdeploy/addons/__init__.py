"""Add-ons: what they consist of, and how they reach the API."""
