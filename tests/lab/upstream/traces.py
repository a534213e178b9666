"""What a network plugin could leave on a host."""

import re

_EVERYTHING = """
ip -br link; ip route show table all; ip rule; cat /proc/self/mounts; ps -eo args
for tool in iptables-nft iptables-legacy ip6tables-nft ip6tables-legacy; do $tool-save; done
ls -d /etc/cni/net.d/* /opt/cni/bin/* /var/lib/* /var/lib/cni/*/* /var/log/* /run/* 2>/dev/null
docker run --rm --network host --privileged --entrypoint sh $(docker images -q '*/kube-proxy' | head -1) \\
  -c 'ipset list -name; nft list tables'
"""
_SIGNS = re.compile(r"cali|canal|flannel|felix|runsv|nodeagent|k8s-pod-network|cni0|cbr0|10\.42\.|CNI-", re.I)


def traces(lab, host):
    return list(filter(_SIGNS.search, lab.sh(host, "bash", input=_EVERYTHING).stdout.splitlines()))
