global:
  image: docker.io/library/busybox:1.37.0
greeting: Hello
port: 8080
# With a host name, the page is served through the cluster's Gateway.
hostname: ""
volume: false
