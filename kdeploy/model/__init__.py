"""Plain values that every layer shares: observations, results, events and bundles."""
