"""Upstream's manifests for the add-ons that kubeadm does not bring, changed only as far as the lab needs."""

import re
from pathlib import Path

from kdeploy import InputError
from kdeploy.lab.images import Build
from kdeploy.lab.supplied import DEFAULT_ADDONS
from kdeploy.support.image_reference import ImageReference

_FILES = ("canal.yaml", "manifests/metrics-server.yaml", "manifests/traefik.yaml")
_ADAPTATIONS = {
    "10.244.0.0/16": "10.42.0.0/16",
    # The kubelets of kubeadm sign their own certificates.
    "- --kubelet-use-node-status-port": "- --kubelet-insecure-tls",
    "imagePullPolicy: Always": "imagePullPolicy: IfNotPresent",
}


def images(build: Build) -> list[str]:
    """Return the images that the default add-ons run."""
    return [build.images[key] for key in DEFAULT_ADDONS]


def manifests(folder: Path, build: Build) -> list[str]:
    """Return the text of Canal's, metrics-server's and Traefik's manifests, with the lab's images."""
    if missing := [name for name in _FILES if not (folder / name).is_file()]:
        raise InputError(f"{folder} lacks {', '.join(missing)}", remedy="See docs/reference/speed.md.")
    by_program = {_program(image): image for image in images(build)}

    def adapted(text: str) -> str:
        for old, new in _ADAPTATIONS.items():
            text = text.replace(old, new)
        return re.sub(r"(?m)(?<= image: )\S+$", lambda image: by_program[_program(image[0])], text)

    return [adapted((folder / name).read_text()) for name in _FILES]


def _program(image: str) -> str:
    return ImageReference.parse(image.strip('"')).repository.rpartition("/")[2]
