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
    # The key prefix in etcd. If several Kubernetes clusters share this etcd, give each its own prefix.
    path: /registry
    # etcd's CA certificate, and a client certificate with its key. Put these PEM files in the same folder as this file.
    ca_cert: {file: etcd-ca.pem}
    cert: {file: etcd-client.pem}
    key: {file: etcd-client-key.pem}
