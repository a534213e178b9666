#!/bin/sh
# Runs kube-bench on a kdeploy node, as root. Usage: kube_bench.sh CFG_FOLDER [kube-bench's flags]
# It copies kube-bench's checks, and changes the paths in the copy to those of kdeploy's files.
# No check is skipped, and no pass condition is changed.
set -eu
benchmark=${BENCHMARK:-cis-1.12}
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R "$1/." "$copy"
shift

# kdeploy runs the components as Docker containers. So where kube-bench expects a static pod manifest or a
# systemd unit file, give it Docker's config file for the container.
record() {
  id=$(docker inspect --type container --format '{{.Id}}' "$1" 2>/dev/null) || id=absent
  echo "$(docker info --format '{{.DockerRootDir}}')/containers/$id/config.v2.json"
}
etcd_data=$(docker inspect --type container etcd \
  --format '{{range .Mounts}}{{if eq .Destination "/var/lib/etcd"}}{{.Source}}{{end}}{{end}}' 2>/dev/null) || etcd_data=

cat >"$copy/$benchmark/config.yaml" <<END
master:
  apiserver: {confs: ["$(record kube-apiserver)"]}
  scheduler: {confs: ["$(record kube-scheduler)"], kubeconfig: [/etc/kdeploy/kube-scheduler/kubeconfig]}
  controllermanager:
    confs: ["$(record kube-controller-manager)"]
    kubeconfig: [/etc/kdeploy/kube-controller-manager/kubeconfig]
  etcd: {confs: ["$(record etcd)"], datadirs: ["$etcd_data"]}
node:
  kubelet:
    svc: ["$(record kubelet)"]
    confs: [/etc/kdeploy/kubelet/config.json]
    kubeconfig: [/etc/kdeploy/kubelet/kubeconfig]
    cafile: [/etc/kdeploy/kubelet/ca.crt]
  proxy: {kubeconfig: [/etc/kdeploy/kube-proxy/kubeconfig]}
END

# These paths are hard-coded in the checks. kdeploy has no admin.conf: the administrator's credentials are in
# the host's copy of the state file.
sed -i -e 's|find /etc/kubernetes/pki/|find /etc/kdeploy/kube*|' \
  -e 's|in /etc/kubernetes/admin.conf /etc/kubernetes/super-admin.conf;|in /etc/kdeploy/state/cluster.kdstate;|' \
  -e "s|find \$etcdconf -name '\*etcd\*'|find \$etcdconf|" "$copy/$benchmark/master.yaml"

targets=node
[ ! -d /etc/kdeploy/kube-apiserver ] || targets=master,controlplane,policies,$targets
[ ! -d /etc/kdeploy/etcd ] || targets=etcd,$targets
kube-bench run --config-dir "$copy" --config "$copy/config.yaml" --benchmark "$benchmark" --targets "$targets" "$@"
