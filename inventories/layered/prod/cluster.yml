# The nodes come from Terraform. Apply main.tf, then run `terraform output -json > machines.json`.
include: [../base.yml]
nodes_from:
  - {path: machines.json, output: nodes}
services:
  etcd:
    backup_config: {interval_hours: 1, retention: 48}
