# Hosts that reach only your own registry. `kdeploy images list --upstream` lists what to copy there,
# each image under its own path: registry.k8s.io/pause becomes registry.example.com:5000/pause.
cluster_name: air-gapped

# An exact version, so that the images you copied stay the ones that are asked for.
kubernetes_version: 1.36.6

nodes:
  - {address: 192.0.2.11, hostname_override: node1, user: ops, role: [controlplane, etcd, worker]}
  - {address: 192.0.2.12, hostname_override: node2, user: ops, role: [controlplane, etcd, worker]}
  - {address: 192.0.2.13, hostname_override: node3, user: ops, role: [controlplane, etcd, worker]}

private_registries:
  - url: registry.example.com:5000
    is_default: true
    user: puller
    password: {env: REGISTRY_PASSWORD}
    # For a registry whose certificate comes from your own authority:
    # ca_cert: {file: registry-ca.pem}
