global:
  image: docker.io/library/busybox:1.37.0
greeting: Hello
port: 8080
# Set a host name to serve the page through the cluster's Gateway (needs ingress.gateway_api in cluster.yml).
hostname: ""
volume: false
