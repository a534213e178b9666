"""Reads hosts, etcd and the API. Nothing here changes them."""
