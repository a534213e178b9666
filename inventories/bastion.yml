# Hosts on a private network. Only the bastion's SSH port has to be open to you.
cluster_name: private

# Its sshd must allow TCP forwarding.
bastion_host:
  address: bastion.example.com
  user: jump

# Keys come from your SSH agent. To use a file instead, set ssh_key_path.
ssh_agent_auth: true

# Addresses as the bastion sees them.
nodes:
  - {address: 192.0.2.11, hostname_override: node1, user: ops, role: [controlplane, etcd, worker]}
  - {address: 192.0.2.12, hostname_override: node2, user: ops, role: [controlplane, etcd, worker]}
  - {address: 192.0.2.13, hostname_override: node3, user: ops, role: [controlplane, etcd, worker]}
