"""What RKE1 leaves behind, and whether it can be taken over."""
