# A highly available cluster: three hosts, each with every role. It survives the loss of any one host.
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

# If you have a load balancer in front of the API servers (port 6443), give its address here.
# It is for kubectl and other clients. The nodes reach the API servers without it.
# api_endpoint: k8s.example.com
