"""`history`: who applied which configuration, and when."""
