"""Run Kubernetes on your own hosts over SSH."""
