"""Times kdeploy beside kubeadm and RKE on lab hosts. docs/speed.md has the method."""
