"""kdeploy's path for its default Kubernetes, on cgroup v1 and v2.

That version's programs cannot be had. So `system_images` names the lab's own, which are older, and what these
tests show is that kdeploy's checks, flags and files for the default version get a cluster up with them.
"""

import pytest

from kdeploy import catalogue
from kdeploy.lab import extras
from tests.lab import other_hosts
from tests.lab.harness import ALL_ROLES, eventually
from tests.lab.other_hosts import over_ssh
from tests.lab.workloads import planned, state_of, up

NEED_CGROUP_V2 = [release.minor for release in catalogue.releases() if release.minor >= "1.35"]


def name_no_version(lab):
    """Returns the version of the programs that will run."""
    build = extras.with_traefik(lab.build(), print)
    with lab.edit() as config:
        del config["kubernetes_version"], config["ingress"]
        config["system_images"] = dict(build.images)
    return build.version


def errors_of_check(lab, version):
    text = lab.config_path.read_text()
    lab.config_path.write_text(f'{text}kubernetes_version: "{version}"\n')
    checked = lab.kdeploy("check", "--output=json", check=False)
    lab.config_path.write_text(text)
    errors = [finding for finding in checked.json["findings"] if finding["level"] == "error"]
    assert (checked.returncode == 0) == (errors == []), checked.stderr
    return errors


def assert_runs_as_the_default(lab, programs):
    assert state_of(lab)["kubernetes_version"] == str(catalogue.default_version())
    [node] = lab.kubectl_json("get", "nodes")["items"]
    assert node["status"]["nodeInfo"]["kubeletVersion"] == f"v{programs}"
    assert planned(lab) == []
    checks = lab.kdeploy("verify", "--output=json").json["checks"]
    print(checks)
    assert "passed" in {check["outcome"] for check in checks}


def test_on_a_lab_host(boot):
    """The host shows each cgroup version to `check`, whichever the machine has. Pods run on the machine's."""
    lab = boot(nodes=1)
    programs = name_no_version(lab)

    def refusals_of_cgroup_v1():
        return [error for error in errors_of_check(lab, NEED_CGROUP_V2[0]) if "cgroup v1" in error["message"]]

    lab.sh("n1", "mount -t tmpfs tmpfs /sys/fs/cgroup")
    [refusal] = refusals_of_cgroup_v1()
    assert "unified_cgroup_hierarchy=1" in refusal["remedy"] and "kubernetes_version" in refusal["remedy"]
    lab.sh("n1", "mount -t cgroup2 cgroup2 /sys/fs/cgroup")
    assert refusals_of_cgroup_v1() == []

    lab.stop("n1")
    lab.start("n1")
    up(lab, "--skip-check=cgroups")
    assert_runs_as_the_default(lab, programs)


@pytest.mark.long
def test_on_a_virtual_machine_with_cgroup_v2(boot):
    lab = boot(nodes=1)
    lab.stop("n1")
    programs, host = name_no_version(lab), other_hosts.new_host(lab, other_hosts.with_kernel())
    with lab.edit() as config:
        config["nodes"] = [other_hosts.entry(lab, host, ALL_ROLES)]
        config["timeouts"] = dict.fromkeys(("component", "node", "addons", "trial"), 900)
        # An emulated processor is too slow to renew a leader's lease, and there is no rival.
        for service in ("kube-controller", "scheduler"):
            config["services"][service] = {"extra_args": {"leader-elect": "false"}}
    with other_hosts.emulated(lab, host):
        eventually(lambda: over_ssh(lab, host, "docker version"), "its Docker", 600)
        assert over_ssh(lab, host, "stat -fc %T /sys/fs/cgroup") == "cgroup2fs\n"
        for version in NEED_CGROUP_V2:
            assert errors_of_check(lab, version) == []
        up(lab, timeout=2700)
        assert_runs_as_the_default(lab, programs)
