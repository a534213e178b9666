apiVersion: v2
name: shop
description: A page that greets, to try a cluster with
version: 1.0.0
dependencies:
  - {name: cache, version: 1.0.0}
