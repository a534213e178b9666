# One host with every role. Use it to try kdeploy: it has no redundancy.
nodes:
  - address: 192.0.2.10
    hostname_override: node1
    user: ops
    role: [controlplane, etcd, worker]
