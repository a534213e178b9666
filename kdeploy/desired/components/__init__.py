"""The containers that kdeploy runs on hosts, one module each. `registry` registers them."""
