"""Images for hosts without a registry. Start at `images.save` or `images.load`."""
