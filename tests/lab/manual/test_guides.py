"""Runs the commands of the tutorial and of each guide, as they are written."""

import re

import pytest
from ruamel.yaml import YAML

from kdeploy.lab import extras
from tests.lab.harness import eventually
from tests.lab.hosts import docker_mirror
from tests.pages import blocks
from tests.unit.pki.outside_authority import OutsideAuthority

pytestmark = pytest.mark.manual

# The pages' nodes, and the lab's hosts for them. The first three have no Docker.
HOSTS = {"n1": "n3", "n2": "n4", "n3": "n5", "n4": "n1"}


def add_settings(lab, page, heading):
    shown = next(block for block in blocks(page) if (block.heading, block.language) == (heading, "yaml"))
    with lab.edit() as config:
        config.update(YAML().load(shown.text))


def settings_for_the_lab(lab):
    """The lab's registry and network stand in for the public registries and Canal."""
    settings = YAML().load(lab.config_path)
    del settings["nodes"], settings["ingress"]
    settings["system_images"]["traefik"] = extras.with_traefik(lab.build(), print).images["traefik"]
    settings.update(registry_mirrors={"docker.io": [lab.registry]}, timeouts={"ssh": 5})
    return settings


def test_the_tutorial_and_the_guides_to_hosts_and_nodes(boot, read):
    lab = boot(nodes=1, spare=1, bare=3)
    docker_mirror.add_as_local_source(lab, "n3", "n4", "n5")
    settings = settings_for_the_lab(lab)
    addresses = {f"ADDRESS{number}": lab.address(HOSTS[f"n{number}"]) for number in (1, 2, 3)}
    tutorial = read("getting-started/tutorial", lab, SSH_USER=lab.sudo_user, **addresses)
    lab.config_path.unlink()  # the tutorial starts without one
    tutorial.follow(until="Build the cluster")
    with lab.edit() as config:
        config.update(settings)
    tutorial.follow()
    read("guides/hosts", lab).follow()
    read("guides/troubleshooting", lab).follow()

    nodes = read("guides/nodes", lab, ADDRESS=f"{lab.user}@{lab.address(HOSTS['n4'])}")
    nodes.variables["NEW_ADDRESS"] = lab.address("n2")
    nodes.follow(until="Bring back a rebuilt host")
    lab.rebuild(HOSTS["n4"])
    key = lab.sh(HOSTS["n4"], "ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub").stdout
    nodes.variables["FINGERPRINT"] = key.split()[1]
    nodes.follow(until="Recover from a lost quorum")
    for name in ("n2", "n3"):
        lab.stop(HOSTS[name])
    nodes.follow()


def test_the_guide_to_provisioning(boot, read):
    lab = boot(nodes=1, bare=3)
    docker_mirror.add_as_local_source(lab, "n2", "n3", "n4")
    with lab.edit() as config:
        del config["nodes"]
    lab.config_path.rename(lab.directory / "lab.yml")
    files = {block.path: block.text for block in blocks("guides/provisioning")}
    table = re.sub(
        r"192\.0\.2\.1(\d)", lambda host: lab.address(f"n{int(host[1]) + 1}"), files["machines.csv"]
    )
    (lab.directory / "machines.csv").write_text(table)
    lab.config_path.write_text(f"include: [lab.yml]\n{files['cluster.yml'].replace('ops', lab.sudo_user)}")
    read("guides/provisioning", lab).follow()


def test_the_guides_to_running_a_cluster(boot, read):
    lab = boot(nodes=1, kubernetes="1.33")
    with lab.edit() as config:
        config["private_registries"][0]["ca_cert"] = {"file": "ca.crt"}
    lab.kdeploy("up")
    add_settings(lab, "guides/upgrades", "Upgrade Kubernetes")
    with lab.edit() as config:  # the page's version cannot be had here
        config["kubernetes_version"] = "v1.34.3"
    read("guides/upgrades", lab).follow()
    add_settings(lab, "guides/addons", "Deploy your own manifests")
    for page in ("guides/addons", "guides/team", "guides/maintenance"):
        read(page, lab).follow()
    eventually(lambda: lab.kdeploy("status"), "the pods to be back after the only node was drained")
    for page in ("guides/monitoring", "guides/images", "guides/backups"):
        read(page, lab).follow()

    certificates = read("guides/certificates", lab)
    certificates.follow(until="Use an external CA")
    lab.kdeploy("remove", "--yes")
    certificates.paste_next()
    requests = lab.kdeploy("cert", "generate-csr", "--output=json").json["requests"]
    OutsideAuthority().sign_all(lab.directory / "cluster_certs", requests)
    certificates.follow()

    (lab.directory / "cluster.kdstate").unlink()
    read("guides/state", lab).follow()
    assert "PRIVATE KEY" not in (lab.directory / "cluster.kdstate").read_text()


def test_the_guide_to_a_takeover(boot, read):
    read("guides/takeover", boot(nodes=1, as_rke=True)).follow()
