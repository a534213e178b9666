"""New versions and other rolling changes: what is refused, what rolls back, and what clients notice."""

import json
from contextlib import contextmanager

import pytest

from tests.lab import steady_load
from tests.lab.harness import booted
from tests.lab.workloads import (
    failed,
    has_data,
    kill_at,
    planned,
    refused,
    state_of,
    up,
    write_data,
)

REMOVED_IN_34 = "admissionregistration.k8s.io/v1beta1"


def kill_replacing_api_server(lab, node, *args):
    """Kill a command once the old container is set aside, and the new one is not yet healthy."""

    def set_aside():
        return "kube-apiserver-previous" in lab.sh(node, "docker ps -a").stdout

    kill_at(lab, f"{node}: replace kube-apiserver", *args, once=set_aside)


def finish(lab, *args):
    """Runs a command after a kill. The hosts release the killed run's lock once they see its connection close."""
    return lab.kdeploy(*args, "--lock-timeout=60", "--output=json")


def everything(lab):
    return {
        (node, name): identity
        for node in lab.hosts
        for name, identity in lab.containers(node).items()
        if name.startswith(("kube", "etcd", "api-proxy"))
    }


def touched(lab, before):
    after = everything(lab)
    return sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))


@contextmanager
def for_now(lab):
    """Edits cluster.yml, and puts it back."""
    text = lab.config_path.read_text()
    try:
        yield
    finally:
        lab.config_path.write_text(text)


def set_argument(lab, service, flag, value):
    with lab.edit() as config:
        config["services"].setdefault(service, {}).setdefault("extra_args", {})[flag] = value


def set_version(lab, version):
    with lab.edit() as config:
        config["kubernetes_version"] = version


def set_image(lab, key, image):
    with lab.edit() as config:
        config["system_images"][key] = image


def build_image(lab, image, program, script):
    """An image whose program is a shell script."""
    for node in lab.hosts:
        lab.sh(
            node,
            f"docker run -i --name draft {lab.busybox} sh -c 'mkdir -p /usr/local/bin; "
            f"cat >/usr/local/bin/{program}; chmod +x /usr/local/bin/{program}' "
            f"&& docker commit draft {image} && docker rm draft",
            input=f"#!/bin/sh\n{script}\n",
        )


def versions(lab):
    kubelets = {n["status"]["nodeInfo"]["kubeletVersion"] for n in lab.kubectl_json("get", "nodes")["items"]}
    listed = "docker ps --filter name=kube --format '{{.Image}}'"
    images = {line for node in lab.hosts for line in lab.sh(node, listed).stdout.split()}
    return kubelets | {image.rpartition(":")[2] for image in images}


class TestBadChanges:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, tmp_path_factory):
        with booted(tmp_path_factory.mktemp("lab"), nodes=2) as lab:
            up(lab)
            yield lab

    @pytest.mark.parametrize(
        ("service", "flag", "value", "named"),
        [
            ("kubelet", "no-such-flag", "1", "--no-such-flag"),
            ("kube-api", "feature-gates", "NoSuchGate=true", "NoSuchGate"),
            ("etcd", "no-such-flag", "1", "-no-such-flag"),
        ],
    )
    def test_an_unknown_flag_is_refused_before_anything_stops(self, lab, service, flag, value, named):
        before = everything(lab)
        with for_now(lab):
            set_argument(lab, "scheduler", "v", "1")
            set_argument(lab, service, flag, value)
            error = refused(lab, "up")
        assert error["code"] == "unknown_flag" and named in error["message"]
        assert touched(lab, before) == []

    def test_a_value_that_crashes_rolls_back_on_the_first_node(self, lab):
        before = everything(lab)
        with for_now(lab):
            set_argument(lab, "kube-api", "audit-policy-file", "/nowhere.yml")
            error = failed(lab, "up")["error"]
        assert (error["node"], error["code"]) == ("n1", "crash_loop") and "/nowhere.yml" in error["message"]
        assert "The previous container is back and healthy" in error["message"]
        # n1's own clients may lose their leases while its API server is away.
        assert {node for node, _ in touched(lab, before)} == {"n1"}
        assert everything(lab)["n1", "kube-apiserver"][0] == before["n1", "kube-apiserver"][0]
        assert planned(lab) == []

    @pytest.mark.long
    def test_an_image_without_the_program_stops_nothing(self, lab):
        before = everything(lab)
        with for_now(lab):
            set_image(lab, "kube_scheduler", lab.busybox)
            error = failed(lab, "up")["error"]
        assert error["code"] == "trial_failed" and "no such file" in error["message"]
        assert touched(lab, before) == []

    @pytest.mark.long
    def test_an_image_that_crashes_rolls_back_on_the_first_node(self, lab):
        image = f"{lab.registry}/kube-scheduler:broken"
        build_image(
            lab,
            image,
            "kube-scheduler",
            'case "$*" in *--version) exit 0;; esac; echo "panic: broken"; exit 2',
        )
        before = everything(lab)
        lease = lab.kubectl_json("get", "lease", "-n", "kube-system", "kube-scheduler")
        leader = lease["spec"]["holderIdentity"].partition("_")[0]
        with for_now(lab):
            set_image(lab, "kube_scheduler", image)
            error = failed(lab, "up")["error"]
        assert error["node"] == "n1" and "panic: broken" in error["message"]
        assert "`system_images`" in error["remedy"]
        # The leader, which may be on any node, has restarted to let the new copy lead.
        assert set(touched(lab, before)) == {("n1", "kube-scheduler"), (leader, "kube-scheduler")}
        after = everything(lab)
        assert [key for key in before if after[key][0] != before[key][0]] == []
        assert planned(lab) == []

    def test_etcd_takes_no_unsupported_step(self, lab):
        disguised = f"{lab.registry}/etcd:latest"
        build_image(lab, disguised, "etcd", "echo etcd Version: 3.4.37")
        before = everything(lab)
        for image in (f"{lab.registry}/etcd:v3.7.0", disguised):
            with for_now(lab):
                set_image(lab, "etcd", image)
                assert refused(lab, "up")["code"] == "etcd_version"
        assert touched(lab, before) == []


@pytest.mark.long
def test_two_upgrades_under_load(boot):
    lab = boot(nodes=3, workers=1, kubernetes="1.32.3", preload=False)
    for version in ("1.33.4", "1.34.3"):
        lab.build(version)
    set_argument(lab, "kube-api", "runtime-config", f"{REMOVED_IN_34}=true")
    up(lab)
    write_data(lab)
    steady_load.deploy(lab)

    set_version(lab, "v1.34.3")
    assert refused(lab, "up")["code"] == "version_skip"
    set_version(lab, "v1.33.4")
    with steady_load.running(lab, "n4", "1.32 to 1.33"):
        kill_replacing_api_server(lab, "n2", "up")
        set_version(lab, "v1.34.3")
        assert refused(lab, "plan")["code"] == "version_skip"
        set_version(lab, "1.32")
        assert ("n1", "replace kube-apiserver") in planned(lab)
        set_version(lab, "v1.33.4")
        finish(lab, "up")
    assert versions(lab) == {"v1.33.4"}
    set_version(lab, "v1.32.3")
    assert refused(lab, "plan")["code"] == "downgrade"

    lab.kubectl("get", "--raw", f"/apis/{REMOVED_IN_34}/validatingadmissionpolicies")
    with lab.edit() as config:
        config["kubernetes_version"] = "v1.34.3"
        config["upgrade_strategy"] = {"drain": True}
    with steady_load.running(lab, "n4", "1.33 to 1.34, with drains"):
        result = finish(lab, "up")
    assert f"no longer serves validatingadmissionpolicies in {REMOVED_IN_34}" in result.stderr
    assert [step["node"] for step in result.json["steps"] if step["action"] == "drain"] == list(lab.hosts)
    assert "unschedulable" not in json.dumps([n["spec"] for n in lab.kubectl_json("get", "nodes")["items"]])
    assert versions(lab) == {"v1.34.3"}
    assert has_data(lab)
    assert state_of(lab)["upgrade"] is None and planned(lab) == []
