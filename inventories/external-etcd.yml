# Kubernetes on an etcd cluster that you run and back up yourself. No node has the etcd role.
cluster_name: external-etcd

nodes:
  - {address: 192.0.2.21, hostname_override: control1, user: ops, role: [controlplane]}
  - {address: 192.0.2.22, hostname_override: control2, user: ops, role: [controlplane]}
  - {address: 192.0.2.31, hostname_override: worker1, user: ops, role: [worker]}
  - {address: 192.0.2.32, hostname_override: worker2, user: ops, role: [worker]}

services:
  etcd:
    external_urls:
      - https://etcd1.example.com:2379
      - https://etcd2.example.com:2379
      - https://etcd3.example.com:2379
    # Give each Kubernetes cluster its own prefix.
    path: /registry
    # Put these PEM files beside this one.
    ca_cert: {file: etcd-ca.pem}
    cert: {file: etcd-client.pem}
    key: {file: etcd-client-key.pem}
