"""A dual-stack cluster in an air gap, whose CA is an intermediate that the site's Vault signs."""

import json
import tarfile
from collections.abc import Callable
from dataclasses import dataclass

from tests.lab import vault
from tests.lab import workloads as w
from tests.lab.airgap.test_images import run_pod
from tests.lab.harness import Harness
from tests.lab.journeys.stages import follow


@dataclass
class Site:
    lab: Harness
    vault_shell: Callable
    pinned_image: str = ""


def test_a_closed_site(boot, tmp_path):
    with vault.running(tmp_path) as shell:
        follow(
            Site(boot(nodes=1, spare=1, preload=False), shell),
            save_a_bundle_and_stop_the_registry,
            have_vault_sign_an_intermediate,
            a_host_without_ipv6_is_named,
            install_from_the_bundle,
            load_the_images_on_a_worker_and_add_it,
            pods_and_services_answer_over_both_families,
            renew_the_intermediate,
            lost_ipv6_routes_are_noticed,
            remove_the_cluster,
        )


def image_steps(result):
    steps = result.json["steps"]
    return sorted((step["node"], step["action"]) for step in steps if "images" in step["action"])


def sign_the_intermediate(site, lifetime):
    site.vault_shell(
        f"vault write -field=certificate kdeploy-cluster/root/sign-intermediate csr=@kube-ca.csr ttl={lifetime} "
        ">cluster_certs/kube-ca.pem; echo >>cluster_certs/kube-ca.pem; "
        "vault read -field=certificate kdeploy-cluster/cert/ca >>cluster_certs/kube-ca.pem",
        site.lab.directory,
    )


def save_a_bundle_and_stop_the_registry(site):
    lab = site.lab
    w.make_dual_stack(lab, {"plugin": "static"})
    with lab.edit() as config:
        config["private_registries"][0]["ca_cert"] = {"file": "ca.crt"}
    lab.kdeploy("images", "save", "first.tar")
    with tarfile.open(lab.directory / "first.tar") as bundle:
        images = json.load(bundle.extractfile("kdeploy-bundle.json"))["images"]
    assert set(images) == set(lab.kdeploy("images", "list").stdout.split())
    site.pinned_image = f"{lab.busybox}@{images[lab.busybox]['root']}"
    lab.kdeploy("images", "save", "all.tar", "--image", site.pinned_image)
    lab.stop_registry()


def have_vault_sign_an_intermediate(site):
    site.vault_shell(
        "mkdir cluster_certs; openssl req -new -newkey rsa:2048 -nodes -subj /CN=kube-ca "
        "-keyout cluster_certs/kube-ca-key.pem -out kube-ca.csr",
        site.lab.directory,
    )
    sign_the_intermediate(site, "8760h")


def a_host_without_ipv6_is_named(site):
    lab = site.lab
    address = f"{lab.host('n1').ipv6_address}/64 dev eth0"
    lab.sh("n1", f"ip address delete {address}")
    error = w.failed(lab, "up", "--bundle", "all.tar", "--custom-certs")["error"]
    assert "needs a lasting IPv6 address" in error["message"]
    lab.sh("n1", f"ip address add {address} nodad")


def install_from_the_bundle(site):
    lab = site.lab
    assert image_steps(w.up(lab, "--bundle", "all.tar", "--custom-certs")) == [
        ("n1", "configure pod-images"),
        ("n1", "load images"),
        ("n1", "load pod images"),
    ]
    run_pod(lab, "pinned", site.pinned_image, "n1")
    assert not w.up(lab, "--bundle", "all.tar").json["changed"]


def load_the_images_on_a_worker_and_add_it(site):
    lab = site.lab
    w.set_nodes(lab, n1="ecw", n2="w")
    loaded = lab.kdeploy("images", "load", "all.tar", "--output=json")
    assert image_steps(loaded) == [("n2", "load images"), ("n2", "load pod images")]
    assert "kube-apiserver" not in lab.sh("n2", "docker images").stdout
    assert not lab.kdeploy("images", "load", "all.tar", "--output=json").json["changed"]
    w.up(lab)
    run_pod(lab, "waited", site.pinned_image, "n2")


def pods_and_services_answer_over_both_families(site):
    lab = site.lab
    assert w.verified(lab) >= {"network", "service", "ipv6"} and w.planned(lab) == []
    w.make_dual_stack(lab, {"plugin": "static", "options": {"static_backend": "direct"}})
    w.up(lab)
    assert "ipv6" in w.verified(lab)


def renew_the_intermediate(site):
    lab = site.lab
    first = w.state_of(lab)["authorities"]["cluster"]["cert"]
    sign_the_intermediate(site, "17520h")
    w.up(lab, "--custom-certs")
    assert w.state_of(lab)["authorities"]["cluster"]["cert"] != first
    assert w.ready_nodes(lab) == ["n1", "n2"] and w.planned(lab) == []


def lost_ipv6_routes_are_noticed(site):
    lab = site.lab
    lab.sh("n2", "ip -6 route flush proto 107")
    checks = w.failed(lab, "verify", "--timeout=8")["checks"]
    assert [check["name"] for check in checks if check["outcome"] == "failed"] == ["ipv6"]
    assert w.planned(lab) == [("n2", "configure host")]


def remove_the_cluster(site):
    site.lab.kdeploy("remove", "--yes")
    assert "fd00:4" not in site.lab.sh("n1", "ip -6 route; ip -6 address; ip6tables-save").stdout
