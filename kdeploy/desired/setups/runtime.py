"""The pod runtime: a second instance of the host's containerd, with CNI plugins and the pods' images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from shlex import quote

from kdeploy.config import ClusterConfig, Role
from kdeploy.config.pools import RuntimeHandler
from kdeploy.desired import layout
from kdeploy.desired.inputs import NodeInputs
from kdeploy.desired.model import File, PodTest, Setup, digest
from kdeploy.desired.setups import containerd_config, http_proxy
from kdeploy.support.image_reference import DOCKER_HUB, ImageReference
from kdeploy.support.templating import render_for_digest

UNIT = "kdeploy-containerd.service"
SEE_JOURNAL = f"See `journalctl -u {UNIT}` on the host."
POD_TEST = PodTest(f"the pod runtime's settings, or its drop-ins in {layout.RUNTIME_DROP_INS}")
DOCKER_AUTHORITIES = "/etc/docker/certs.d"
DOCKER_AUTHORITY = "kdeploy.crt"
_DIR = layout.directory(layout.RUNTIME)
# Docker reads these CAs at each pull, so it needs no restart.
_INSTALL_CAS = (
    f'for ca in {_DIR}/registries/*/authority.pem; do [ ! -e "$ca" ] || '
    f'install -D -m 644 "$ca" "{DOCKER_AUTHORITIES}/$(basename "${{ca%/*}}")/{DOCKER_AUTHORITY}"; done\n'
)
CTR = f"ctr --address {layout.RUNTIME_SOCKET} --namespace k8s.io"
# Only the host's own platform. By default, ctr 1 also wants the 386 variant that an index lists, which is not there.
IMPORT = "images import --platform linux"


@dataclass(frozen=True)
class _ProxiedRuntime(Setup):
    """The pod runtime behind an HTTP proxy, with a digest that leaves its script out.

    Its script exempts the nodes from the proxy. That list changing is no reason to restart every runtime.
    """

    @cached_property
    def digest(self) -> str:
        return digest([(file.path, file.fingerprint) for file in self.files])


def containerd(node: NodeInputs) -> Setup:
    """Describe the pods' containerd: its settings, its registries and its systemd unit."""
    pool = node.config.pool_of(node.entry)
    handlers = pool.runtime_handlers if pool else ()
    proxy = http_proxy.variables(node.config, node.facts.docker_proxy)
    unit = render_for_digest(
        "host/containerd.service.j2",
        facts=node.facts,
        directory=_DIR,
        proxied=bool(proxy),
        root=node.cluster.paths.runtime,
        socket=layout.RUNTIME_SOCKET,
    )
    remove_cas = (
        f"rm -f {DOCKER_AUTHORITIES}/*/{DOCKER_AUTHORITY}\nrmdir {DOCKER_AUTHORITIES}/* 2>/dev/null || true\n"
    )
    apply = "".join(_require_program(handler.binary) for handler in handlers if handler.binary)
    apply += remove_cas + _INSTALL_CAS + (_exempt_nodes(node) if proxy else "")
    restart, program = restart_script(), quote(node.facts.containerd)
    return (_ProxiedRuntime if proxy else Setup)(
        name=layout.RUNTIME,
        purpose="the pod runtime",
        apply=apply + restart,
        is_current=f"test /proc/$(systemctl show --value --property MainPID {UNIT})/exe -ef {program}\n",
        check=render_for_digest("host/containerd-check.sh.j2", unit=UNIT, directory=_DIR),
        contents=(
            _config_file(node, handlers),
            File(f"{_DIR}/regroup.sh", render_for_digest("host/containerd-regroup.sh.j2")),
            File(
                f"{_DIR}/cni-folder.sh",
                render_for_digest("host/cni-folder.sh.j2", socket=layout.RUNTIME_SOCKET),
            ),
            File(f"/etc/systemd/system/{UNIT}", unit, 0o644),
            *_registry_files(node.config),
            *([File(f"{_DIR}/proxy.env", http_proxy.environment_file(proxy), secret=True)] if proxy else []),
        ),
        remedy=SEE_JOURNAL,
        reload=remove_cas + _INSTALL_CAS + restart,
        pod_trial=POD_TEST,
        runs_pods=True,
        undo=remove_cas if authorities(node.config) else "",
    )


def restart_script() -> str:
    """Return the script that restarts the pod runtime."""
    return render_for_digest("host/restart-service.sh.j2", unit=UNIT)


def _config_file(node: NodeInputs, handlers: Sequence[RuntimeHandler]) -> File:
    """Return config.toml: the host's drop-ins, overridden by kdeploy's settings."""
    others = containerd_config.from_drop_ins(node.facts.runtime_drop_ins)
    ours = containerd_config.own_settings(
        node.facts,
        root=node.cluster.paths.runtime,
        pause_image=node.cluster.images["pod_infra_container"],
        registries_dir=f"{_DIR}/registries",
        logins=_logins(node.config),
        handlers=handlers,
    )
    content = others.overridden_by(ours).as_toml(node.facts.containerd_version)
    # kdeploy masks its own passwords wherever they stand, but does not know those of a drop-in.
    return File(f"{_DIR}/config.toml", content, secret=others.has_registry_secrets)


def _require_program(program: str) -> str:
    """Return the shell line that fails if a runtime handler's program is missing.

    containerd would notice only with the handler's first pod.
    """
    complaint = quote(f"{program}, the `binary` of a runtime handler, is not installed")
    return f"test -x {quote(program)} || {{ echo {complaint} >&2; exit 1; }}\n"


def cni_plugins(node: NodeInputs) -> Setup:
    """Describe the set-up that installs the standard CNI plugins."""
    image, is_static = node.cluster.images["cni_plugins"], node.config.network.plugin == "static"
    values = {
        "used": ("loopback", "bridge", "host-local", "portmap"),
        "record": f"{layout.BIN_DIR}/cni-plugins" if is_static else "",
    }
    return Setup(
        name=layout.CNI_PLUGINS,
        purpose="the standard CNI plugins",
        apply=render_for_digest("host/cni-plugins.sh.j2", image=image, directory=layout.BIN_DIR, **values),
        check=render_for_digest("host/cni-plugins-check.sh.j2", **values),
        images=(image,),
        reload="true\n",  # the runtime looks for a plugin each time that it needs one
        also_changes=("/opt/cni/bin", f"{layout.BIN_DIR}/cni-plugins.contents"),
        pod_trial=PodTest("`system_images.cni_plugins`"),
        is_heavy=True,
    )


def system_pod_images(config: ClusterConfig, images: Mapping[str, str], roles: frozenset[Role]) -> list[str]:
    """Return the images that kdeploy puts into the pod runtime of a node with these roles."""
    wanted = {
        "pod_infra_container": True,
        "coredns": Role.WORKER in roles and config.dns.provider == "coredns",
        "helper": config.network.uses_flannel,
    }
    return [images[key] for key, is_wanted in wanted.items() if is_wanted]


def pod_images(node: NodeInputs) -> Setup:
    """Describe the set-up that imports the system pods' images into the pod runtime.

    Docker fetches these, so that they are there before anything starts. A bundle may have left more.
    """
    wanted = system_pod_images(node.config, node.cluster.images, frozenset(node.record.roles))
    # `docker save` drops a digest, so the runtime fetches such an image itself.
    images = tuple(image for image in wanted if not ImageReference.parse(image).digest)
    left = f"{layout.directory(layout.POD_IMAGES)}/left-to-the-runtime"
    check = f"present=$({CTR} images list --quiet; cat {left} 2>/dev/null || true)\n"
    check += "".join(f'echo "$present" | grep -qxF {quote(image)}\n' for image in images)
    check += (
        f'for names in {quote(waiting_images(node.cluster.paths))}/*.names; do test ! -e "$names"; done\n'
    )
    return Setup(
        name=layout.POD_IMAGES,
        purpose="the system pods' images",
        apply=render_for_digest("host/pod-images.sh.j2", ctr=CTR, import_=IMPORT, images=images, left=left)
        + import_waiting_images(node.cluster.paths),
        check=check,
        images=images,
        needs=(layout.RUNTIME,),
    )


def waiting_images(paths: layout.DataPaths) -> str:
    """Return the folder in which a bundle's images wait for the pod runtime."""
    return paths.under("/var/lib/kdeploy/waiting-images")


def import_waiting_images(paths: layout.DataPaths) -> str:
    """Return the script that imports the waiting images into the pod runtime."""
    return render_for_digest(
        "host/waiting-images.sh.j2", ctr=CTR, import_=IMPORT, waiting=waiting_images(paths)
    )


def pull_script(reference: str) -> str:
    """Return the script that pulls an image into the pod runtime, with its mirrors, CAs and proxy, but no login.

    Unless told not to, ctr 2 fetches every platform's manifest, and Docker Hub counts each as a pull.
    """
    return (
        f'set -a; for file in {_DIR}/proxy.env {_DIR}/nodes.env; do [ ! -e "$file" ] || . "$file"; done\n'
        "skip=$(ctr images pull --help | grep -oe --skip-metadata | head -n 1)\n"
        f"exec {CTR} images pull $skip --hosts-dir {_DIR}/registries {quote(reference)} >/dev/null"
    )


def authorities(config: ClusterConfig) -> dict[str, str]:
    """Return the private registries' CA certificates, as PEM by host."""
    found: dict[str, str] = {}
    for registry in config.private_registries:
        if registry.ca_cert:
            found[_host(registry.url)] = f"{found.get(_host(registry.url), '')}{registry.ca_cert.strip()}\n"
    return found


def insecure_hosts(config: ClusterConfig) -> set[str]:
    """Return the hosts of the registries that are marked `insecure`."""
    return {_host(registry.url) for registry in config.private_registries if registry.insecure}


def _exempt_nodes(node: NodeInputs) -> str:
    """Return the shell line that writes NO_PROXY with every node's name and address."""
    nodes = [text for record in node.cluster.nodes for text in (record.ip, record.name)]
    exempt = http_proxy.variables(node.config, node.facts.docker_proxy, nodes)["NO_PROXY"]
    return f"printf %s {quote(http_proxy.environment_file({'NO_PROXY': exempt}))} >{_DIR}/nodes.env\n"


def _host(location: str) -> str:
    return location.partition("/")[0]


def _endpoint(host: str) -> str:
    """Return the host that serves a registry's API, which for Docker Hub is not its name."""
    return "registry-1.docker.io" if host == DOCKER_HUB else host


def _logins(config: ClusterConfig) -> dict[str, tuple[str, str]]:
    return {
        _endpoint(_host(registry.url)): (registry.user, registry.password.get_secret_value())
        for registry in config.private_registries
        if registry.user and registry.password
    }


def _registry_files(config: ClusterConfig) -> list[File]:
    """Return each registry's CA certificate and hosts.toml."""
    paths = {host: f"{_DIR}/registries/{host}/authority.pem" for host in authorities(config)}
    files = [File(paths[host], certificate) for host, certificate in authorities(config).items()]
    insecure = insecure_hosts(config)
    for host in sorted({*paths, *insecure, *config.registry_mirrors}):
        mirrors = [mirror.partition("/")[::2] for mirror in config.registry_mirrors.get(host, ())]
        hosts = render_for_digest(
            "host/hosts.toml.j2",
            server=_endpoint(host),
            host=host,
            mirrors=mirrors,
            authorities=paths,
            insecure=insecure,
        )
        files.append(File(f"{_DIR}/registries/{host}/hosts.toml", hosts))
    return files
