# Hosts on a private network, behind a bastion (jump host). Your machine needs to reach only the bastion's SSH port.
cluster_name: private

# The bastion's sshd must allow TCP forwarding.
bastion_host:
  address: bastion.example.com
  user: jump

# Log in with the keys in your SSH agent. To use a key file instead, replace this line with ssh_key_path.
ssh_agent_auth: true

# Give the addresses at which the bastion reaches the nodes.
nodes:
  - {address: 192.0.2.11, hostname_override: node1, user: ops, role: [controlplane, etcd, worker]}
  - {address: 192.0.2.12, hostname_override: node2, user: ops, role: [controlplane, etcd, worker]}
  - {address: 192.0.2.13, hostname_override: node3, user: ops, role: [controlplane, etcd, worker]}
