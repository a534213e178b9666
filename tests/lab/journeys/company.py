"""The cluster of the long life: its cluster.yml, its data, and the check that all of it is still there."""

import json
import shutil
from dataclasses import dataclass

import requests

from tests import CHECKOUT
from tests.lab import workloads as w
from tests.lab.charts.helpers import releases
from tests.lab.fleet.test_pools_and_files import AWKWARD, DROP_IN, ODD_PATH, content, kubelet_of
from tests.lab.harness import ALL_ROLES, Harness, eventually
from tests.lab.issuer import Issuer

WORKER = "n4"
POOL_OF = {"n2": "small", WORKER: "big"}
MAX_PODS = {None: 50, "small": 30, "big": 200}
OBJECTS = """
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: staff}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: staff}]
"""


@dataclass
class Company:
    """A lab and its OIDC provider. The other fields say what the cluster should be now."""

    lab: Harness
    issuer: Issuer
    control_plane: tuple[str, ...] = ()
    chart_version: str = ""

    @property
    def nodes(self):
        return [*self.control_plane, WORKER]

    def write_cluster_file(self):
        """Add files, pools, OIDC, metrics and the CIS profile to the lab's cluster.yml."""
        folder = self.lab.directory
        shutil.copytree(CHECKOUT / "inventories/charts/shop", folder / "shop")
        (folder / "id.pem").write_text(self.issuer.authority)
        (folder / "awkward").write_bytes(AWKWARD.encode())
        with self.lab.edit() as config:
            config["profile"] = "cis"
            config["monitoring"]["control_plane"] = True
            config["addons"] = OBJECTS
            oidc = {"issuer_url": self.issuer.url, "client_id": "kubernetes", "ca_cert": {"file": "id.pem"}}
            config["authentication"] = {"oidc": oidc}
            config["files"] = [
                {"path": ODD_PATH, "content": {"file": "awkward"}, "mode": "0750", "owner": "deploy:0"},
                {"path": "/etc/motd", "content": "ours\n", "roles": ["controlplane"]},
            ]
            config["services"]["kubelet"]["config"] = {"maxPods": MAX_PODS[None]}
            config["pools"] = {
                "small": {"kubelet": {"config": {"maxPods": MAX_PODS["small"]}}},
                "big": {
                    "kubelet": {
                        "config": {"maxPods": MAX_PODS["big"]},
                        "extra_args": {"config-dir": "/etc/kubelet.d"},
                    },
                    "runtime_handlers": [{"name": "crun", "binary": "/usr/bin/crun"}],
                    "files": [{"path": "/etc/kubelet.d/more.conf", "content": DROP_IN}],
                },
            }

    def list_nodes(self, *control_plane):
        """Put these nodes, each with every role, and the worker in cluster.yml."""
        self.control_plane = control_plane
        with self.lab.edit() as config:
            config["nodes"] = [
                self.lab.node(name, ["worker"] if name == WORKER else ALL_ROLES)
                | ({"pool": POOL_OF[name]} if name in POOL_OF else {})
                for name in self.nodes
            ]

    def list_chart(self, version):
        """Give the chart this version, and put it in cluster.yml with a page that shows the version."""
        self.chart_version = version
        original = (CHECKOUT / "inventories/charts/shop/Chart.yaml").read_text()
        edited = original.replace("\nversion: 1.0.0", f"\nversion: {version}")
        (self.lab.directory / "shop/Chart.yaml").write_text(edited)
        values = {"global": {"image": self.lab.busybox}, "greeting": f"shop {version}"}
        with self.lab.edit() as config:
            # The chart's pods run as root, which the CIS profile allows only in a namespace that says so.
            labels = {"pod-security.kubernetes.io/enforce": "baseline"}
            entry = {"name": "shop", "namespace": "shop", "chart": "./shop"}
            config["charts"] = [entry | {"namespace_labels": labels, "values": values}]

    def write_data(self):
        w.write_data(self.lab)
        self.lab.kubectl("create", "configmap", "notes", "--from-literal=text=hello")

    def ask(self, node, path, **claims):
        """GET a path from one API server, with an OIDC token that has these claims."""
        ca_file = self.lab.directory / "cluster-ca.pem"
        ca_file.write_text(self.lab.sh(node, "cat /etc/kdeploy/kubelet/ca.crt").stdout)
        headers = {"Authorization": f"Bearer {self.issuer.token(**claims)}"}
        with requests.Session() as session:
            session.trust_env = False
            url = f"https://{self.lab.address(node)}:6443/api/v1/{path}"
            return session.get(url, headers=headers, verify=ca_file, timeout=30)

    def on_etcd(self, command):
        """Run etcdctl on a member, and return what it prints."""
        script = f"docker exec etcd etcdctl {command}"
        return self.lab.sh(self.control_plane[0], script, errors="replace").stdout


def everything_is_intact(company):
    the_nodes_are_those_listed(company)
    the_data_is_there_and_the_secret_is_encrypted(company)
    the_chart_serves_its_page(company)
    each_host_has_its_files(company)
    each_kubelet_has_its_pools_settings(company)
    staff_log_in_at_every_api_server(company)
    the_cis_profile_holds(company)
    assert w.planned(company.lab) == []


def the_nodes_are_those_listed(company):
    assert w.ready_nodes(company.lab) == w.node_names(company.lab) == company.nodes
    members = w.etcd_members(company.lab, company.control_plane[0])
    assert members == [f"etcd-{name}" for name in company.control_plane]


def the_data_is_there_and_the_secret_is_encrypted(company):
    assert company.lab.kubectl_json("get", "configmap", "notes")["data"] == {"text": "hello"}
    assert w.has_data(company.lab)
    [key] = w.state_of(company.lab)["encryption_keys"]
    stored = company.on_etcd("get /registry/secrets/default/precious")
    assert f"k8s:enc:secretbox:v1:{key['name']}:" in stored and w.SECRET_TEXT not in stored


def the_chart_serves_its_page(company):
    lab, version = company.lab, company.chart_version
    assert releases(lab) == {"shop": (f"shop-{version}", "deployed")}
    address = lab.kubectl_json("get", "service", "-n", "shop", "shop")["spec"]["clusterIP"]
    eventually(lambda: lab.sh(WORKER, f"curl -sf -m 2 {address}").stdout == f"shop {version}\n", "the page")


def each_host_has_its_files(company):
    lab = company.lab
    for name in company.nodes:
        assert content(lab, name, ODD_PATH) == AWKWARD, name
        assert lab.sh(name, "stat -c '%a %U:%G' /srv/new*/*").stdout == "750 deploy:root\n", name
        assert content(lab, name, "/etc/motd") == ("theirs\n" if name == WORKER else "ours\n"), name


def each_kubelet_has_its_pools_settings(company):
    for name in company.nodes:
        settings = kubelet_of(company.lab, name)
        assert settings["maxPods"] == MAX_PODS[POOL_OF.get(name)], name
        assert (settings["eventBurst"] == 77) == (name == WORKER), name  # from the pool's file


def staff_log_in_at_every_api_server(company):
    for name in company.control_plane:
        # An API server that has just started may not have the provider's keys yet.
        eventually(lambda name=name: company.ask(name, "pods", groups=["staff"]).ok, f"a login at {name}")
        assert company.ask(name, "pods", groups=["guests"]).status_code == 403


def the_cis_profile_holds(company):
    lab = company.lab
    as_root = json.dumps(w.pod(lab, "as-root", WORKER))
    refusal = lab.kubectl("create", "--dry-run=server", "-f", "-", input=as_root, check=False).stderr
    assert "violates PodSecurity" in refusal
    for name in company.control_plane:
        assert lab.sh(name, "ps -o user= -C etcd").stdout == "etcd\n", name
