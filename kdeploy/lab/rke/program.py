"""RKE itself: the user's `rke` program, and its images among the user's archives."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kdeploy import catalogue
from kdeploy.lab.host import Host
from kdeploy.lab.machine import may_lower_oom_scores, run, tail
from kdeploy.support.errors import InputError, KdeployError
from kdeploy.support.image_reference import ImageReference
from kdeploy.support.templating import render

_REMEDY = "Give --rke the path of RKE's program for this machine."
_TOOLS = "rancher/rke-tools"
# What RKE runs for a file that names only nodes: each repository, and its `system_images` keys.
_NODE_REPOSITORIES = {
    "rancher/hyperkube": ("kubernetes",),
    "rancher/mirrored-coreos-etcd": ("etcd",),
    _TOOLS: ("alpine", "nginx_proxy", "cert_downloader", "kubernetes_services_sidecar"),
    "rancher/mirrored-pause": ("pod_infra_container",),
}
REPOSITORIES = {
    **_NODE_REPOSITORIES,
    "rancher/mirrored-calico-node": ("canal_node",),
    "rancher/calico-cni": ("canal_cni",),
    "rancher/mirrored-calico-kube-controllers": ("canal_controllers",),
    "rancher/mirrored-flannel-flannel": ("canal_flannel",),
    "rancher/mirrored-coredns-coredns": ("coredns",),
    "rancher/mirrored-cluster-proportional-autoscaler": ("coredns_autoscaler",),
    "rancher/mirrored-metrics-server": ("metrics_server",),
    "rancher/nginx-ingress-controller": ("ingress",),
    "rancher/mirrored-ingress-nginx-kube-webhook-certgen": ("ingress_webhook",),
}


@dataclass(frozen=True)
class Release:
    """One Kubernetes version, as RKE is to deploy it."""

    name: str | None
    """For `kubernetes_version`. None leaves RKE's default, and the image alone names the patch."""
    kubernetes: str
    images: dict[str, str]
    """By `system_images` key."""


def choose(
    program: Path, offered: Sequence[ImageReference], kubernetes: str | None, *, addons: bool = True
) -> Release:
    """Choose the Kubernetes version and the images that RKE is to deploy, from those that are offered.

    Each image has the tag that RKE names, or else the newest. Raises InputError if one is missing.
    """
    listed = _query_rke(program, "--list-version", *(["--all"] if kubernetes else []))
    minor = ".".join((kubernetes or listed[0]).removeprefix("v").split(".")[:2])
    if not (name := next((name for name in listed if name.startswith(f"v{minor}.")), None)):
        raise InputError(
            f"{program} does not deploy Kubernetes {minor}",
            code="bad_version",
            remedy=f"Use the minor of one of {', '.join(sorted(listed))}.",
        )
    named = {
        image.repository: image
        for image in map(ImageReference.parse, _query_rke(program, "-s", "--version", name))
    }
    usable = [
        candidate
        for candidate in offered
        if candidate.repository != "rancher/hyperkube" or candidate.tag.startswith(f"v{minor}.")
    ]
    # For its snapshots, RKE takes its own tag of the tools whatever the file says.
    usable = [
        candidate
        for candidate in usable
        if candidate.repository != _TOOLS or (_TOOLS in named and candidate.tag == named[_TOOLS].tag)
    ]
    needed = REPOSITORIES if addons else _NODE_REPOSITORIES
    chosen = {repository: _best_match(named.get(repository), repository, usable) for repository in needed}
    if missing := [
        str(named.get(repository, repository)) for repository, image in chosen.items() if not image
    ]:
        raise InputError(
            "--rke needs images that the lab lacks:" + "".join(f"\n  {image}" for image in missing),
            code="images_missing",
            remedy="Save them with `docker save`, and name their folder with --images.",
        )
    images = {key: str(chosen[repository]) for repository, keys in needed.items() for key in keys}
    tag = ImageReference.parse(images["kubernetes"]).tag
    exact = name if name.startswith(f"{tag}-") else None
    return Release(exact or (f"{tag}-1" if kubernetes else None), str(catalogue.version_in(tag)), images)


def fit_for_pods_in_docker(host: Host) -> None:
    """Install a wrapper around runc, which lets Docker run pods on a lab host."""
    wrapper = render("lab/rke/runc.sh.j2", may_lower_oom_scores=may_lower_oom_scores())
    run(*host.command("sh", "-c", 'cat >"$0" && chmod 755 "$0"', "/usr/local/sbin/runc"), stdin=wrapper)


def deploy(program: Path, config: Path) -> None:
    """Run `rke up`, with its output in rke.log beside the cluster file."""
    log = config.with_name("rke.log")
    with log.open("w") as output:
        status = subprocess.call([program, "up", "--config", config], stdout=output, stderr=output)
    if status:
        raise KdeployError(
            f"`rke up` exited {status}:\n{tail(log.read_text(errors='replace'))}",
            code="lab_failed",
            remedy=f"See {log}. The hosts are up, so you can run RKE again.",
        )


def _query_rke(program: Path, *flags: str) -> list[str]:
    """Run `rke config` with these flags, and return the words that it prints."""
    try:
        words = run(program, "--quiet", "config", *flags).split()
    except OSError as error:
        raise InputError(f"{program} cannot be run: {error.strerror}", remedy=_REMEDY) from None
    if not words:
        raise InputError(f"{program} does not answer as RKE does", remedy=_REMEDY)
    return words


def _best_match(
    named: ImageReference | None, repository: str, offered: Sequence[ImageReference]
) -> ImageReference | None:
    """Return the offered image of a repository that has the named tag, or else the newest."""

    def rank(image: ImageReference) -> tuple[object, ...]:
        return bool(named and image.tag == named.tag), catalogue.version_in(image.tag) or (), image.tag

    return max((image for image in offered if image.repository == repository), key=rank, default=None)
