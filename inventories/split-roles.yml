# Separate hosts for etcd, for the control plane and for workloads.
cluster_name: split

nodes:
  - {address: 192.0.2.11, hostname_override: etcd1, user: ops, role: [etcd]}
  - {address: 192.0.2.12, hostname_override: etcd2, user: ops, role: [etcd]}
  - {address: 192.0.2.13, hostname_override: etcd3, user: ops, role: [etcd]}

  - {address: 192.0.2.21, hostname_override: control1, user: ops, role: [controlplane]}
  - {address: 192.0.2.22, hostname_override: control2, user: ops, role: [controlplane]}

  - {address: 192.0.2.31, hostname_override: worker1, user: ops, role: [worker]}
  - {address: 192.0.2.32, hostname_override: worker2, user: ops, role: [worker]}
  # Only pods that tolerate its taint run on this node.
  - address: 192.0.2.33
    hostname_override: database1
    user: ops
    role: [worker]
    labels:
      example.com/pool: database
    taints:
      - {key: example.com/pool, value: database, effect: NoSchedule}
