"""Gets charts, runs Helm, and compares releases with the cluster."""
