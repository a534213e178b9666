"""The built-in add-ons, one module each. `builtin` registers them."""
