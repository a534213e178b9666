# An air-gapped (offline) install, for hosts that can reach only your own registry.
# `kdeploy images list --upstream` lists the images to copy there. Keep each image's path, and replace only the host:
# registry.k8s.io/pause becomes registry.example.com:5000/pause.
cluster_name: air-gapped

# Pin an exact patch version, so that kdeploy asks for the same images that you copied.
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
    # If your own CA signed the registry's certificate, give the CA certificate:
    # ca_cert: {file: registry-ca.pem}
