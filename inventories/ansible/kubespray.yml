# A sample kubespray inventory. To convert it to a cluster.yml, run:
# kdeploy init --from-inventory inventories/ansible/kubespray.yml
all:
  vars:
    ansible_user: ops
  hosts:
    node1: {ansible_host: 192.0.2.11}
    node2: {ansible_host: 192.0.2.12}
    node3:
      ansible_host: 192.0.2.13
      node_labels:
        example.com/disk: ssd
    bastion:
      ansible_host: bastion.example.com
      ansible_user: jump
  children:
    kube_control_plane:
      hosts:
        node[1:2]:
    etcd:
      hosts:
        node[1:3]:
    kube_node:
      hosts:
        node[1:3]:
