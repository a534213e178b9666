"""Images outside any host: read from registries, kept in a bundle, and packed for an image store."""
