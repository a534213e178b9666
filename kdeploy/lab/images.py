"""Stand-ins for upstream's images: the same names and paths, and a shell only where they have one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kdeploy import catalogue
from kdeploy.catalogue import Version
from kdeploy.lab import cache, conda, debian
from kdeploy.lab.layers import Layer, libraries, library_directory
from kdeploy.lab.machine import Progress, run
from kdeploy.lab.network import REGISTRY
from kdeploy.lab.store import Image, publish
from kdeploy.support.errors import InputError
from kdeploy.support.image_reference import ImageReference
from kdeploy.support.templating import render

IPTABLES_COMMANDS = tuple(
    f"{family}{action}" for family in ("iptables", "ip6tables") for action in ("", "-save", "-restore")
)
_IPTABLES_WRAPPER = "lab/iptables-wrapper.sh.j2"
_BASE = Layer(
    files={
        "/etc/passwd": "root:x:0:0::/root:/bin/sh\nhaproxy:x:99:99::/:/bin/false\n"
        "nonroot:x:65532:65532::/:/bin/false\nnobody:x:65534:65534::/:/bin/false\n",
        "/etc/group": "root:x:0:\nhaproxy:x:99:\nnonroot:x:65532:\nnobody:x:65534:\n",
    },
    links={"/var/run": "/run"},
    directories={"/tmp": 0o1777, "/root": 0o700, "/run": 0o755},
)


@dataclass(frozen=True)
class Build:
    """Everything that a lab needs for one Kubernetes version."""

    version: Version
    host_system: Path
    programs: Path
    kubernetes: Path
    store: Path
    images: Mapping[str, str]
    """References in the lab's registry, by their `system_images` key."""
    manifests: tuple[Path, ...] = ()
    """Add-ons' manifests that came with the user's images."""
    rkes_images: tuple[str, ...] = ()
    """What a pre-loaded host's Docker holds for RKE."""

    @property
    def substitutes(self) -> dict[str, str]:
        """The images that hold another version of their program than the catalogue's."""
        expected = catalogue.images(self.version)
        return {
            key: reference
            for key, reference in self.images.items()
            if reference != str(ImageReference.parse(expected[key]).moved_to(REGISTRY))
        }

    def real_name(self, key: str) -> str:
        """Return one of the lab's images under the name of upstream's registry, for which the lab's is a
        mirror.
        """
        upstream = ImageReference.parse(catalogue.images(self.version)[key])
        return str(replace(upstream, tag=ImageReference.parse(self.images[key]).tag))


def choose_version(text: str | None) -> Version:
    """Read the lab's version. A bare minor stands for its tested patch, and no text for the newest of those."""
    tested = {release.minor: release.tested[-1] for release in catalogue.releases() if release.tested}
    version = catalogue.resolve(text or next(reversed(tested)))
    if text and text.count(".") > 1:
        return version
    if version.series not in tested:
        raise InputError(
            f"no patch of Kubernetes {version.series} has run in the lab",
            code="bad_version",
            remedy=f"Use one of {', '.join(tested)}, or give a full version that conda-forge has.",
        )
    return catalogue.resolve(tested[version.series])


def build(version: Version, progress: Progress) -> Build:
    """Fetch the programs and build the images for a Kubernetes version, unless the cache has them."""
    kubernetes = conda.kubernetes(str(version), progress)
    coredns = conda.coredns(progress)
    programs = debian.programs(progress)
    host_system = debian.host_system(progress)
    sources = [Path(__file__).with_name(name).read_text() for name in ("images.py", "layers.py", "store.py")]
    sources.append(render(_IPTABLES_WRAPPER, commands=IPTABLES_COMMANDS))
    # All versions share one store, so a running registry serves one that is built later.
    store = cache.cached("registry", [programs.name, coredns, sources], lambda _: None)

    def build_images(target: Path) -> None:
        progress(f"Building the images for Kubernetes {version}")
        images = _recipes(version, programs, kubernetes, coredns)
        for image in images.values():
            publish(store, image)
        references = {key: str(image.reference) for key, image in images.items()}
        (target / "images.json").write_text(json.dumps(references))

    recipe = [store.name, REGISTRY, catalogue.images(version)]
    index = cache.cached(f"images-{version}", recipe, build_images) / "images.json"
    return Build(version, host_system, programs, kubernetes, store, json.loads(index.read_text()))


def _recipes(version: Version, tree: Path, kubernetes: Path, coredns: Path) -> dict[str, Image]:
    """Return the layers and settings of each image, by its `system_images` key."""
    upstream = catalogue.images(version)
    images = {}

    def add(key: str, layers: list[Layer], tag: str = "", **config: object) -> None:
        reference = ImageReference.parse(upstream[key]).moved_to(REGISTRY)
        images[key] = Image(replace(reference, tag=tag or reference.tag), [_BASE, *layers], config)

    def programs(files: Mapping[str, Path], may_bind_low_ports: bool = False) -> list[Layer]:
        return [libraries(tree, files.values()), Layer(files, may_bind_low_ports=may_bind_low_ports)]

    def component(name: str) -> list[Layer]:
        return programs({f"/usr/local/bin/{name}": kubernetes / name}, name == "kube-apiserver")

    def packaged(name: str) -> str:
        return debian.package_version(tree, name)

    # Upstream enters these through a wrapper, so a caller has to name the program.
    for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler"):
        add(name.replace("-", "_"), component(name))
    network_tools = _network_tools(tree)
    add("kube_proxy", [*network_tools, *component("kube-proxy")])
    nsenter = programs({"/usr/bin/nsenter": tree / "usr/bin/nsenter"})
    add("kubelet", [*network_tools, *nsenter, *component("kubelet")], Entrypoint=["/usr/local/bin/kubelet"])

    etcd = {f"/usr/local/bin/{name}": tree / "usr/bin" / name for name in ("etcd", "etcdctl", "etcdutl")}
    add("etcd", programs(etcd), f"v{packaged('etcd-server')}", Cmd=["/usr/local/bin/etcd"])
    busybox = _busybox(tree)
    add("helper", [busybox], packaged("busybox-static"), Cmd=["sh"])
    add(
        "api_proxy",
        [
            busybox,
            *programs({"/usr/local/sbin/haproxy": tree / "usr/sbin/haproxy"}),
            Layer(directories={"/usr/local/etc/haproxy": 0o755}),
        ],
        packaged("haproxy"),
        Cmd=["haproxy", "-W", "-db", "-f", "/usr/local/etc/haproxy/haproxy.cfg"],
        User="haproxy",
        StopSignal="SIGUSR1",
    )
    plugins = {f"/opt/cni/bin/{path.name}": path for path in (tree / "usr/lib/cni").iterdir()}
    add(
        "cni_plugins",
        [busybox, *programs(plugins)],
        f"v{packaged('containernetworking-plugins')}",
        Cmd=["sh"],
    )
    add(
        "coredns",
        programs({"/coredns": coredns}, may_bind_low_ports=True),
        f"v{conda.COREDNS_VERSION}",
        Entrypoint=["/coredns"],
        User="65532:65532",
    )
    pause = Layer({"/pause": tree / "usr/bin/catatonit"})
    add("pod_infra_container", [pause], Entrypoint=["/pause", "-P"], User="65535:65535")
    return images


def _busybox(tree: Path) -> Layer:
    program = tree / "usr/bin/busybox"
    applets = set(run(program, "--list").split()) - {"busybox"}
    return Layer({"/bin/busybox": program}, links={f"/bin/{name}": "busybox" for name in applets})


def _network_tools(tree: Path) -> list[Layer]:
    """Pack what upstream's base image for kube-proxy has: both iptables back ends, and a few shell tools."""
    names = (
        *("sbin/xtables-nft-multi", "sbin/xtables-legacy-multi", "sbin/nft", "sbin/ipset", "sbin/conntrack"),
        *("bin/kmod", "bin/dash", "bin/busybox"),
    )
    programs = {f"/usr/{name}": tree / "usr" / name for name in names}
    programs |= {f"/{path.relative_to(tree)}": path for path in library_directory(tree).glob("xtables/*.so")}
    wrapper = {"/usr/sbin/iptables-wrapper": render(_IPTABLES_WRAPPER, commands=IPTABLES_COMMANDS)}
    links = {f"/usr/sbin/{command}": "iptables-wrapper" for command in IPTABLES_COMMANDS}
    links |= {f"/usr/bin/{tool}": "busybox" for tool in ("cat", "chmod", "grep", "ln", "rm", "sleep", "wc")}
    links |= {"/bin/sh": "/usr/bin/dash", "/usr/sbin/modprobe": "/usr/bin/kmod"}
    return [libraries(tree, programs.values()), Layer({**programs, **wrapper}, links)]
