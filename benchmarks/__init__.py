"""Times kdeploy beside kubeadm and RKE on lab hosts. docs/reference/speed.md has the method."""
