"""Certificate authorities (CAs), certificates and kubeconfigs."""
