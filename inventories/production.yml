# A highly available bare-metal cluster, with a virtual IP for the API, LoadBalancer Services and local volumes.
# docs/guides/production.md explains each key.
nodes:
  - {address: 192.0.2.11, hostname_override: node1, user: ops, role: [controlplane, etcd, worker]}
  - {address: 192.0.2.12, hostname_override: node2, user: ops, role: [controlplane, etcd, worker]}
  - {address: 192.0.2.13, hostname_override: node3, user: ops, role: [controlplane, etcd, worker]}

api_vip:
  address: 192.0.2.10
load_balancer:
  addresses: [192.0.2.100-192.0.2.120]
storage:
  provider: local-path
ingress:
  gateway_api: true

charts:
  - name: shop
    namespace: shop
    chart: charts/shop
    values:
      greeting: Welcome
      hostname: shop.example.com
      volume: true

# Dual stack (IPv4 and IPv6). You cannot turn it on or off once the cluster exists.
# Remove this block if the hosts have no IPv6 addresses.
services:
  kube-controller:
    cluster_cidr: 10.42.0.0/16,fd00:42::/56
  kube-api:
    service_cluster_ip_range: 10.43.0.0/16,fd00:43::/112
