"""The pod runtime: a second instance of the host's containerd, with CNI plugins and the pods' images."""

from shlex import quote

from kdeploy.config import ClusterConfig, Role
from kdeploy.desired import layout
from kdeploy.desired.inputs import NodeInputs
from kdeploy.desired.model import File, Setup
from kdeploy.image_reference import DOCKER_HUB, ImageReference
from kdeploy.templating import render

UNIT = "kdeploy-containerd.service"
_DIR = layout.directory(layout.RUNTIME)
_CTR = f"ctr --address {layout.RUNTIME_SOCKET} --namespace k8s.io"


def containerd(node: NodeInputs) -> Setup:
    config = render(
        "host/containerd.toml.j2",
        facts=node.facts,
        root=node.cluster.paths.runtime,
        socket=layout.RUNTIME_SOCKET,
        run_dir=layout.RUN_DIR,
        registries_dir=f"{_DIR}/registries",
        pause=node.cluster.images["pod_infra_container"],
        logins=_logins(node.config),
    )
    unit = render("host/containerd.service.j2", facts=node.facts, config=f"{_DIR}/config.toml")
    return Setup(
        name=layout.RUNTIME,
        purpose="the pod runtime",
        apply=render("host/start-unit.sh.j2", unit=UNIT),
        check=f"systemctl is-active --quiet {UNIT} && test -L /etc/systemd/system/multi-user.target.wants/{UNIT}\n",
        contents=(
            File(f"{_DIR}/config.toml", config),
            File(f"/etc/systemd/system/{UNIT}", unit, 0o644),
            *_registry_files(node.config),
        ),
        remedy=f"See `journalctl -u {UNIT}` on the host.",
    )


def cni_plugins(node: NodeInputs) -> Setup:
    image = node.cluster.images["cni_plugins"]
    return Setup(
        name=layout.CNI_PLUGINS,
        purpose="the standard CNI plugins",
        apply=render("host/cni-plugins.sh.j2", image=image, directory=layout.BIN_DIR),
        check="cd /opt/cni/bin && test -x loopback -a -x bridge -a -x host-local -a -x portmap\n",
        images=(image,),
    )


def pod_images(node: NodeInputs) -> Setup:
    """Docker fetches every image, so mirrors, logins and bundles serve pods by the same path."""
    keys = ["pod_infra_container"]
    if Role.WORKER in node.record.roles and node.config.dns.provider == "coredns":
        keys.append("coredns")
    # `docker save` drops a digest, so the runtime fetches such an image itself.
    images = tuple(
        node.cluster.images[key] for key in keys if not ImageReference.parse(node.cluster.images[key]).digest
    )
    check = f"present=$({_CTR} images list --quiet)\n"
    check += "".join(f'echo "$present" | grep -qxF {quote(image)}\n' for image in images)
    return Setup(
        name=layout.POD_IMAGES,
        purpose="the system pods' images",
        apply=render("host/pod-images.sh.j2", ctr=_CTR, images=images),
        check=check,
        images=images,
    )


def _host(location: str) -> str:
    return location.partition("/")[0]


def _endpoint(host: str) -> str:
    return "registry-1.docker.io" if host == DOCKER_HUB else host


def _logins(config: ClusterConfig) -> dict[str, tuple[str, str]]:
    return {
        _endpoint(_host(registry.url)): (registry.user, registry.password.get_secret_value())
        for registry in config.private_registries
        if registry.user and registry.password
    }


def _registry_files(config: ClusterConfig) -> list[File]:
    certificates = {
        _host(registry.url): registry.ca_cert for registry in config.private_registries if registry.ca_cert
    }
    authorities = {host: f"{_DIR}/registries/{host}/authority.pem" for host in certificates}
    files = [File(authorities[host], certificate) for host, certificate in certificates.items()]
    for host in sorted({*authorities, *config.registry_mirrors}):
        mirrors = [mirror.partition("/")[::2] for mirror in config.registry_mirrors.get(host, ())]
        hosts = render(
            "host/hosts.toml.j2", server=_endpoint(host), host=host, mirrors=mirrors, authorities=authorities
        )
        files.append(File(f"{_DIR}/registries/{host}/hosts.toml", hosts))
    return files
