"""Times kdeploy beside kubeadm on lab hosts. docs/speed.md has the method."""
