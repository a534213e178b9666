# A one-node cluster. Its node is listed in this file, so `add-node`, `replace-node` and `remove-node` edit this file.
include: [../base.yml]
nodes:
  - {hostname_override: dev-1, address: 192.0.2.11, role: [controlplane, etcd, worker]}
services:
  etcd:
    backup_config: null  # null removes the value from base.yml, so kdeploy's defaults apply
