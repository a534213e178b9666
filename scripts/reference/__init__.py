"""One module for each generated page of docs/reference. scripts/generate_reference.py writes the pages."""
