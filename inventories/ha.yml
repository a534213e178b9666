# Three hosts with every role. The cluster survives the loss of any one.
cluster_name: ha

nodes:
  - address: 192.0.2.11
    hostname_override: node1
    user: ops
    role: [controlplane, etcd, worker]
  - address: 192.0.2.12
    hostname_override: node2
    user: ops
    role: [controlplane, etcd, worker]
  - address: 192.0.2.13
    hostname_override: node3
    user: ops
    role: [controlplane, etcd, worker]

# With a load balancer in front of port 6443, name it here. Nodes do not need one.
# api_endpoint: k8s.example.com
