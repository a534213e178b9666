"""Seeing what is wrong. Start at `status.status`, `verify.verify` or `support_bundle.write`."""
