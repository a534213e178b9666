"""What a host has besides its containers: files, and the scripts that put them into effect."""
