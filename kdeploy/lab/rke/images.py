"""Stand-ins for RKE's images, made mostly of layers that the lab's registry already holds."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kdeploy.lab import cache
from kdeploy.lab.images import Build
from kdeploy.lab.layers import Layer, libraries
from kdeploy.lab.machine import Progress
from kdeploy.lab.network import REGISTRY
from kdeploy.lab.store import Image, publish
from kdeploy.support.image_reference import ImageReference
from kdeploy.support.templating import render

TOOLS_VOLUME = "/opt/rke-tools"
_COMPONENTS = ("kubelet", "kube_proxy", "kube_apiserver", "kube_controller_manager", "kube_scheduler")
_PLUGINS = ("bridge", "host-local", "loopback", "portmap")


@dataclass(frozen=True)
class Images:
    """The references of the images that the lab's imitation of RKE runs."""

    etcd: str
    coredns: str
    hyperkube: str
    tools: str
    pause: str
    flannel: str
    flannel_cni: str
    kubectl: str


@dataclass(frozen=True)
class _PublishedLayer(Layer):
    """A layer that is in the store already, and so needs no packing."""

    blob: Path = Path()
    plain_digest: str = ""

    def pack(self) -> tuple[bytes, str]:
        return self.blob.read_bytes(), self.plain_digest


def build(base: Build, progress: Progress) -> Images:
    """Publish the stand-ins for RKE's images, unless the cache has them, and return their references."""
    rancher = f"{REGISTRY}/rancher"
    images = Images(
        etcd=base.images["etcd"],
        coredns=base.images["coredns"],
        hyperkube=f"{rancher}/hyperkube:v{base.version}-rancher1",
        tools=f"{rancher}/rke-tools:lab",
        pause=f"{rancher}/mirrored-pause:lab",
        flannel=f"{rancher}/mirrored-flannel-flannel:lab-{base.version}",
        flannel_cni=f"{rancher}/flannel-cni:lab",
        kubectl=f"{rancher}/kubectl:v{base.version}",
    )
    scripts = {
        name: render(f"lab/rke/{name}.j2", pause=images.pause, volume=TOOLS_VOLUME)
        for name in ("entrypoint.sh", "runtime.sh", "containerd.toml", "nginx-proxy.sh", "flanneld.sh")
    }

    def build_images(target: Path) -> None:
        progress(f"Building stand-ins for RKE's images for Kubernetes {base.version}")
        for name, text in scripts.items():
            (target / name).write_text(text)
        for image in _recipes(base, images, target):
            publish(base.store, image)

    recipe = [base.store.name, base.images, scripts, Path(__file__).read_text()]
    cache.cached(f"rke-images-{base.version}", recipe, build_images)
    return images


def _recipes(base: Build, images: Images, scripts: Path) -> list[Image]:
    def layers(*keys: str) -> list[Layer]:
        found = (layer for key in keys for layer in _published_layers(base.store, base.images[key]))
        return list({layer.plain_digest: layer for layer in found}.values())

    def programs(files: Mapping[str, Path]) -> list[Layer]:
        return [libraries(base.programs, files.values()), Layer(files)]

    def image(reference: str, content: list[Layer], **config: object) -> Image:
        return Image(ImageReference.parse(reference), content, config)

    tools = {
        f"{TOOLS_VOLUME}/{name}": scripts / name
        for name in ("entrypoint.sh", "runtime.sh", "containerd.toml")
    }
    tools["/usr/bin/nginx-proxy"] = scripts / "nginx-proxy.sh"
    kubectl = [*layers("helper"), *programs({"/usr/local/bin/kubectl": base.kubernetes / "kubectl"})]
    # The last layer of kube-proxy's image is the program. The others hold iptables.
    iptables = layers("kube_proxy")[1:-1]
    plugins = {f"/opt/cni/bin/{name}": base.programs / "usr/lib/cni" / name for name in _PLUGINS}
    return [
        image(images.hyperkube, layers(*_COMPONENTS, "helper")),
        image(images.tools, [*layers("api_proxy"), Layer(tools)], Volumes={TOOLS_VOLUME: {}}, Cmd=["sh"]),
        image(images.pause, layers("pod_infra_container"), Entrypoint=["/pause", "-P"], User="65535:65535"),
        image(images.kubectl, kubectl),
        image(images.flannel, [*kubectl, *iptables, Layer({"/opt/bin/flanneld": scripts / "flanneld.sh"})]),
        image(images.flannel_cni, [*layers("helper"), Layer(plugins)]),
    ]


def _published_layers(store: Path, reference: str) -> list[_PublishedLayer]:
    """Read the layers of an image that is in the store."""
    root = store / "docker/registry/v2"

    def blob(digest: str) -> Path:
        value = digest.removeprefix("sha256:")
        return root / "blobs/sha256" / value[:2] / value / "data"

    def document(digest: str) -> Any:
        return json.loads(blob(digest).read_text())

    name = ImageReference.parse(reference)
    link = root / "repositories" / name.repository / "_manifests/tags" / name.tag / "current/link"
    manifest = document(document(link.read_text())["manifests"][0]["digest"])
    plain_digests = document(manifest["config"]["digest"])["rootfs"]["diff_ids"]
    return [
        _PublishedLayer(blob=blob(layer["digest"]), plain_digest=plain)
        for layer, plain in zip(manifest["layers"], plain_digests, strict=True)
    ]
