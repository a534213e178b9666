# One host, listed here. `add-node`, `replace-node` and `remove-node` edit this file.
include: [../base.yml]
nodes:
  - {hostname_override: dev-1, address: 192.0.2.11, role: [controlplane, etcd, worker]}
services:
  etcd:
    backup_config: null  # back to kdeploy's defaults
