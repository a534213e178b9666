"""Lasting damage that people and programs do to hosts. `up` has to mend each."""

_KUBELET = "$(echo /opt/kdeploy/bin/v*/kubelet)"

SCRIPTS = {
    "flushed rules": "iptables -F; iptables -t nat -F",
    "flushed nat rules": "iptables -t nat -F",
    "flushed one chain": "iptables -t nat -F KUBE-SERVICES",
    "deleted the tunnel": "ip link delete kdeploy-vxlan",
    "deleted the CNI folder": "rm -r /etc/cni",
    "emptied a CNI plugin": ": >/opt/cni/bin/bridge",
    "deleted the CNI plugins": "rm -r /opt/cni",
    "cut the kubelet's program short": f"p={_KUBELET}; head -c 1000000 $p >$p.cut; chmod 755 $p.cut; mv $p.cut $p",
    "emptied a key": ": >/etc/kdeploy/kubelet/kubelet-server.key",
    "disabled Docker": "systemctl disable docker",
    "disabled the pod runtime": "systemctl disable --now kdeploy-containerd",
    "disabled the host's unit": "systemctl disable kdeploy-host",
    "turned a restart policy off": "docker update --restart=no kubelet",
    "limited a container": "docker update --cpus=0.01 kube-proxy",
    "turned forwarding off": "echo 0 >/proc/sys/net/ipv4/ip_forward",
}
