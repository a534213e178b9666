"""Hosts take their images from the control plane, so that each is pulled, or uploaded, once."""

import json
import re
import signal
from contextlib import contextmanager

import pytest

from kdeploy.desired.layout import IMAGE_FOLDERS, IMAGE_SERVER_PORT
from kdeploy.lab import Lab, extras
from kdeploy.lab.network import CALLER_LINK
from kdeploy.model.bundle import digest_of
from kdeploy.support.tar_stream import Archive, Member
from tests.lab import workloads as w
from tests.lab.harness import eventually, run
from tests.lab.sharing import shared_lab
from tests.unit.features.airgap.servers import new_authority, once_only, serving

ARCHIVES = f"{IMAGE_FOLDERS}.*/*.tar"
PORT = IMAGE_SERVER_PORT


@contextmanager
def with_a_registry_that_serves_once(lab):
    """Point cluster.yml at a registry that refuses a second pull. Yields the requests that it has refused."""
    authority, respond = new_authority(), once_only(lab.registry, lab.directory / "ca.crt")
    with serving(lab.caller_address, respond, authority) as registry:
        lab.config_path.write_text(lab.config_path.read_text().replace(lab.registry, registry.place))
        with lab.edit() as config:
            config["private_registries"][0]["ca_cert"] = authority.cert
        yield respond.refused


def leftovers(lab):
    look = (
        f"ss -Hltn 'sport = :{PORT}'; ls -d {IMAGE_FOLDERS}.* 2>/dev/null; pgrep -af '[k]deploy-images'; true"
    )
    running = (name for name, host in lab.hosts.items() if host.running)
    return {name: found for name in running if (found := lab.sh(name, "bash", input=look).stdout)}


def operators_bytes():
    [link] = json.loads(run(["ip", "-json", "-stats", "link", "show", CALLER_LINK]).stdout)
    return link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"]


def pullers(lab, since=0):
    """The hosts that have downloaded a layer from the registry."""
    addresses = re.findall(r'(?m)^(\S+) .*"GET \S+/blobs/', lab.registry_log.read_text()[since:])
    return {name for name in lab.hosts if lab.address(name) in addresses}


def test_one_host_pulls_and_a_new_worker_needs_no_registry(boot):
    lab = boot(nodes=1, workers=1, spare=1, preload=False)
    lab.sh("n1", f"sed -i '1i echo Welcome' ~{lab.user}/.bashrc")
    w.up(lab)
    assert pullers(lab) == {"n1"} and leftovers(lab) == {}

    lab.stop_registry()
    added = lab.kdeploy("add-node", f"{lab.user}@{lab.address('n3')}=worker", "--name=n3", "--yes")
    assert "take the cluster's own images from the control plane" in added.stderr
    assert "could not take" not in added.stderr and leftovers(lab) == {}
    assert sorted(w.ready_nodes(lab)) == ["n1", "n2", "n3"] and operators_bytes() < 10e6


@pytest.mark.long
def test_eight_hosts_come_up_on_one_copy_of_each_image(boot):
    lab = boot(nodes=3, workers=5, preload=False)
    with with_a_registry_that_serves_once(lab) as refused:
        w.up(lab)
    assert len(w.ready_nodes(lab)) == 8 and refused == [] and leftovers(lab) == {}


@pytest.mark.long
def test_a_bundle_is_uploaded_once(boot):
    lab = boot(nodes=2, workers=2, preload=False, modern=("n4",))
    with lab.edit() as config:
        config["private_registries"][0]["ca_cert"] = {"file": "ca.crt"}
    own = lab.build().images["rclone"]
    lab.kdeploy("images", "save", "images.tar", "--image", own)
    lab.stop_registry()
    before = operators_bytes()
    w.up(lab, "--bundle=images.tar")
    assert operators_bytes() - before < 1.2 * (lab.directory / "images.tar").stat().st_size
    listing = "ctr --address /run/kdeploy/containerd/containerd.sock --namespace k8s.io images list"
    assert all(re.search(f"{own} .*pinned", lab.sh(name, listing).stdout) for name in lab.hosts)
    assert w.planned(lab) == [] and leftovers(lab) == {}


def save_traefik_for_many_platforms(folder):
    """Write Traefik's image with an index that also lists platforms which no registry has, as upstream's do."""
    build = extras.with_traefik(Lab(folder).build(), print)
    tag, store = build.images["traefik"].rpartition(":")[2], build.store / "docker/registry/v2"
    blobs = {}

    def read(digest):
        blobs[digest] = (store / "blobs/sha256" / digest[7:9] / digest[7:] / "data").read_bytes()
        return blobs[digest]

    index = json.loads(
        read((store / f"repositories/library/traefik/_manifests/tags/{tag}/current/link").read_text())
    )
    [own] = index["manifests"]
    manifest = json.loads(read(own["digest"]))
    for part in (manifest["config"], *manifest["layers"]):
        read(part["digest"])
    for system, machine in (("linux", "386"), ("linux", "s390x"), ("unknown", "unknown")):
        platform = {"os": system, "architecture": machine}
        index["manifests"].append(own | {"digest": digest_of(machine.encode()), "platform": platform})
    root = digest_of(listing := json.dumps(index).encode())
    blobs[root] = listing
    entry = {
        "digest": root,
        "annotations": {"io.containerd.image.name": (name := f"docker.io/library/traefik:{tag}")},
    }
    members = [Member.of(f"blobs/sha256/{digest[7:]}", content) for digest, content in blobs.items()]
    members.append(Member.of("index.json", json.dumps({"manifests": [entry]}).encode()))
    (folder / "traefik.tar").write_bytes(b"".join(Archive(members).chunks()))
    return name


@pytest.mark.long
@pytest.mark.parametrize("modern", ["n1", "n2"])
def test_an_add_on_passes_between_both_kinds_of_host_from_a_mirror(boot, tmp_path, modern):
    image = save_traefik_for_many_platforms(tmp_path)
    lab = boot(nodes=1, workers=1, preload=False, real_names=True, modern=(modern,), image_folder=tmp_path)
    with lab.edit() as config:
        config["system_images"]["traefik"], config["ingress"] = image, {"provider": "traefik"}
    said = w.up(lab).stderr
    assert "n2: pulled traefik" in said and "kubelet will try" not in said
    assert "Pulling" not in lab.kubectl("get", "events", "--all-namespaces").stdout
    assert digest_of(b"s390x") not in lab.registry_log.read_text() and pullers(lab) == {"n1"}


@shared_lab
def lab(boot):
    """Three nodes with every role. Each test adds a worker of its own."""
    lab = boot(nodes=3, spare=7, preload=False)
    with lab.edit() as config:
        config["timeouts"] = {"ssh": 3, "component": 20}
    w.up(lab)
    return lab


def joining(lab):
    """List the next spare host as a worker, and return its name and how long the registry's log is."""
    with lab.edit() as config:
        config["nodes"].append(lab.node(name := f"n{len(config['nodes']) + 1}", ["worker"]))
    return name, len(lab.registry_log.read_text())


@contextmanager
def on_the_control_plane(lab, change, undo):
    for name in ("n1", "n2", "n3"):
        lab.sh(name, change)
    try:
        yield
    finally:
        for name in ("n1", "n2", "n3"):
            lab.sh(name, undo)


@pytest.mark.long
def test_behind_a_firewall_a_host_pulls_by_itself(lab):
    worker, since = joining(lab)
    rule = f"INPUT -p tcp --dport {PORT} -j DROP"
    with on_the_control_plane(lab, f"iptables -I {rule}", f"iptables -D {rule}"):
        said = w.up(lab).stderr
    assert f"port {PORT}/tcp" in said and worker in pullers(lab, since) and leftovers(lab) == {}


@pytest.mark.long
def test_an_archive_that_has_changed_is_not_loaded(lab):
    worker, since = joining(lab)
    # It changes an archive on the way, and leaves its length.
    fake = "printf '#!/bin/sh\\n/usr/bin/ssh \"$@\" | tr a b\\n' >/usr/local/bin/ssh; chmod +x /usr/local/bin/ssh"
    lab.sh(worker, fake)
    assert "does not match its SHA-256" in w.up(lab).stderr
    assert worker in pullers(lab, since) and worker in w.ready_nodes(lab)


@pytest.mark.long
def test_a_stranger_gets_nothing_and_a_kill_leaves_nothing(lab):
    worker, _ = joining(lab)
    with lab.spawn("up") as process:
        try:
            w.read_until(process, f"{worker}: pulled busybox")
            process.send_signal(signal.SIGSTOP)
            [archive, *_] = lab.sh("n1", f"basename -a -s .tar {ARCHIVES}").stdout.split()
            assert (
                lab.sh("n1", f"ss -Hltn 'sport = :{PORT}'").stdout.split()[3] == f"{lab.address('n1')}:{PORT}"
            )
            assert lab.sh("n1", f"setpriv --reuid=65534 ls {IMAGE_FOLDERS}.*/", check=False).returncode
            # Not even the key that opens the host's own sshd.
            lab.sh("n2", "umask 077; cat >/root/key", input=lab.ssh_key.read_text())
            login = f"ssh -i /root/key -p {PORT} -o StrictHostKeyChecking=no -o BatchMode=yes"
            tried = lab.sh("n2", f"{login} {lab.user}@{lab.address('n1')} {archive}", check=False)
            assert tried.stdout == "" and "Permission denied (publickey)" in tried.stderr
        finally:
            process.kill()
    eventually(lambda: leftovers(lab) == {}, "the server to end")
    w.up(lab, "--lock-timeout=90")
    assert worker in w.ready_nodes(lab)


@pytest.mark.long
def test_sharing_can_be_turned_off(lab):
    worker, since = joining(lab)
    with lab.edit() as config:
        config["share_images"] = False
    w.up(lab)
    with lab.edit() as config:
        del config["share_images"]
    assert pullers(lab, since) == {worker}


@pytest.mark.long
def test_an_sshd_with_four_sessions_is_enough(lab):
    worker, _ = joining(lab)
    limit, reload = "/etc/ssh/sshd_config.d/limit.conf", "systemctl reload ssh"
    with on_the_control_plane(lab, f"echo MaxSessions 4 >{limit}; {reload}", f"rm {limit}; {reload}"):
        w.up(lab)
    assert worker in w.ready_nodes(lab)
    eventually(lambda: leftovers(lab) == {}, "the server to end")


@pytest.mark.long
@pytest.mark.spoils
def test_the_run_goes_on_when_the_serving_host_dies(lab):
    worker, _ = joining(lab)
    with lab.spawn("up", "--output=json") as process:
        w.read_until(process, f"{worker}: pull images")
        eventually(lambda: len(lab.sh("n1", f"ls {ARCHIVES}", check=False).stdout.split()) > 1, "an archive")
        lab.stop("n1")
        result, said = process.communicate()
    print(said)
    steps = {(step["node"], step["action"]): step["status"] for step in json.loads(result)["steps"]}
    assert (
        "could not take" in said and steps[worker, "pull images"] == steps[worker, "start kubelet"] == "done"
    )
    assert (process.returncode, json.loads(result)["failed_nodes"]) == (1, ["n1"])

    lab.start("n1")
    w.up(lab, "--lock-timeout=90")
    assert worker in w.ready_nodes(lab)
