"""Mirrors, logins, private authorities and bundles, on hosts that start with no image."""

import json
import shutil

import pytest

from kdeploy.steps.control import TRIES
from tests.unit.features.airgap.servers import forbidden, mirror_of, new_authority, serving

PASSWORD = "pa\"ss 'w$(ord)\\"


RATE_LIMIT = b'{"errors": [{"code": "TOOMANYREQUESTS", "message": "You have reached your pull rate limit."}]}'
# As Docker 29's image store can, this leaves a layer out of what it saves.
FORGETFUL_DOCKER = r"""#!/bin/bash
[ "$1" = save ] || exec /usr/bin/docker "$@"
cd "$(mktemp -d)" && /usr/bin/docker "$@" | tar -x && rm "$(ls -S blobs/sha256/* | head -1)" && tar -c *
"""


def run_pod(lab, name, image, node):
    placement = json.dumps({"spec": {"nodeName": node}})
    lab.kubectl("run", name, f"--image={image}", f"--overrides={placement}", "--", "sleep", "600")
    waited = lab.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=30s", check=False)
    assert not waited.returncode, lab.kubectl("describe", "pod", name).stdout


@pytest.mark.long
def test_a_forbidding_mirror_costs_one_try(boot):
    lab, authority = boot(nodes=1, preload=False), new_authority()
    lab.sh("n1", f"iptables -A OUTPUT -d {lab.hub_address} -p tcp -j REJECT")
    second = mirror_of(lab.registry, lab.directory / "ca.crt", "cache", "puller", PASSWORD)
    with (
        serving(lab.caller_address, forbidden, authority) as bad,
        serving(lab.caller_address, second, authority) as good,
    ):
        with lab.edit() as config:
            config["registry_mirrors"] = {lab.registry: [bad.place]}
            config["private_registries"] += [
                {"url": bad.place, "ca_cert": authority.cert},
                {
                    "url": f"{good.place}/cache",
                    "ca_cert": authority.cert,
                    "user": "puller",
                    "password": PASSWORD,
                },
            ]
        failed = lab.kdeploy("up", "-o", "json", check=False)
        error = failed.json["error"]
        assert (failed.returncode, error["code"], error["node"]) == (1, "image_pull", "n1")
        assert all(text in error["message"] for text in ("busybox", bad.place, "403", lab.registry)), error
        assert "trying again" not in failed.stderr and "<html" not in failed.stderr
        one_try, bad.requests[:] = list(bad.requests), []
        assert one_try

        with lab.edit() as config:
            config["registry_mirrors"][lab.registry].append(f"{good.place}/cache")
        lab.kdeploy("up")
        # The rest is the host check's single question.
        assert bad.requests[: len(one_try)] == one_try and len(bad.requests) <= 2 * len(one_try)
        assert all(path.endswith(("/v2/", "/kdeploy-check")) for _, _, path in bad.requests[len(one_try) :])
        names = lab.sh("n1", "docker images --format '{{.Repository}}'").stdout.split()
        assert all(name.startswith(f"{lab.registry}/") for name in names), names

        good.requests.clear()
        run_pod(lab, "pulled", lab.busybox, "n1")
        assert any("/cache/library/busybox/" in path for _, _, path in good.requests)
    assert not lab.kdeploy("up", "-o", "json").json["changed"]
    lab.kdeploy("remove", "--yes")
    assert lab.sh("n1", "find /etc/docker -name '*.crt'").stdout == ""


@pytest.mark.long
def test_a_docker_that_is_silent_for_a_minute_does_not_fail_up(boot):
    lab = boot(nodes=1)
    with lab.spawn("up") as up:
        for line in up.stderr:
            if "claim host" in line:
                break
        lab.sh("n1", "kill -STOP $(cat /run/docker.pid); sleep 60; kill -CONT $(cat /run/docker.pid)")
        assert up.poll() is None
        said = up.stderr.read()
    assert up.returncode == 0, said
    lab.kubectl("wait", "--for=condition=Ready", "node/n1", "--timeout=0")


@pytest.mark.long
def test_a_rate_limit_is_waited_out_and_the_runtime_pulls_what_docker_cannot_save(boot):
    lab, authority = boot(nodes=1, preload=False), new_authority()
    lab.sh("n1", "cat >/usr/local/bin/docker; chmod +x /usr/local/bin/docker", input=FORGETFUL_DOCKER)
    lab.sh("n1", f"iptables -A OUTPUT -d {lab.hub_address} -p tcp -j REJECT")
    passing_on, refusals = mirror_of(lab.registry, lab.directory / "ca.crt", "hub", "puller", "word"), []

    def limited(request):
        is_pull = "/etcd/manifests/v" in request.path
        if is_pull and request.headers.get("Authorization") and len(refusals) < 2 * TRIES:
            refusals.append(request.path)
            return 429, {"Content-Type": "application/json"}, RATE_LIMIT
        return passing_on(request)

    with serving(lab.caller_address, limited, authority) as hub:
        with lab.edit() as config:
            login = {"user": "puller", "password": "word", "ca_cert": authority.cert}
            config["registry_mirrors"] = {lab.registry: [f"{hub.place}/hub"]}
            config["private_registries"].append({"url": f"{hub.place}/hub", **login})
        assert lab.kdeploy("up").stderr.count("trying again") >= TRIES
    assert len(refusals) == 2 * TRIES
    assert "pause" in lab.sh("n1", "cat /etc/kdeploy/pod-images/left-to-the-runtime").stdout
    assert not lab.kdeploy("up", "-o", "json").json["changed"]


def test_the_lab_serves_what_docker_saved_and_lists_what_the_defaults_lack(boot, tmp_path):
    lab = boot(nodes=1)
    draft = (
        f"docker run --name draft {lab.busybox} touch /mine && docker commit draft example.test/team/app:v1"
    )
    lab.sh("n1", f"{draft} && docker save example.test/team/app:v1 | gzip >/var/lib/app.tgz")
    shutil.move(lab.host("n1").disk / "lib/app.tgz", tmp_path)
    lab.sh("n1", "docker rm draft && docker rmi example.test/team/app:v1")

    lab.kdeploy("lab", "up", "--no-deploy", "--images", tmp_path, "--dir", lab.directory)
    assert lab.sh("n1", f"docker run --rm {lab.registry}/team/app:v1 ls /mine").stdout == "/mine\n"

    lab.down()
    refused = lab.kdeploy(
        "lab", "up", "--images", tmp_path, "--defaults", "--dir", lab.directory, check=False
    )
    assert refused.returncode == 2 and "quay.io/calico/node:" in refused.stderr
    assert not lab.config_path.exists()
