# Settings that the dev, stage and prod clusters share. Each includes this file, so a change here affects all three.
kubernetes_version: "1.36"
node_defaults:
  user: ops
  role: [worker]
pools:
  batch:
    taints: [{key: batch, effect: NoSchedule}]
services:
  etcd:
    backup_config: {interval_hours: 12, retention: 6}
  kubelet:
    config: {containerLogMaxSize: 20Mi}
