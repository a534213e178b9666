# The hosts come from Terraform: `terraform output -json > machines.json`, with main.tf.
include: [../base.yml]
nodes_from:
  - {path: machines.json, output: nodes}
services:
  etcd:
    backup_config: {interval_hours: 1, retention: 48}
