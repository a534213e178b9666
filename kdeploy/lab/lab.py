"""A lab as its user sees it: a directory with a cluster.yml, and hosts to deploy it on."""

import json
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from kdeploy.lab import cache, debian, extras, images, machine, network, supplied
from kdeploy.lab.host import Host
from kdeploy.lab.images import Build
from kdeploy.lab.layout import Layout, cluster_file, description
from kdeploy.lab.preload import image_stores, remove_abandoned_hosts
from kdeploy.lab.rke import images as rke_images
from kdeploy.lab.rke import model as rke_model
from kdeploy.lab.rke import program as rke_program
from kdeploy.lab.rke.deploy import deploy
from kdeploy.lab.rke.objects import Kubectl
from kdeploy.lab.site import Site
from kdeploy.support.atomic import write_private
from kdeploy.support.errors import InputError, KdeployError, RefusedError

_TOOLS = {"iproute2": "ip", "util-linux": "nsenter", "mount": "mount"}
_LAST_RKE_MINOR = "1.32"
# They describe hosts that `down` destroys, and would mislead the next lab.
_FILES = (
    "cluster.yml",
    "cluster.kdstate",
    "cluster.rkestate",
    "rke.log",
    "kube_config_cluster.yml",
    "ssh_key",
    "ca.crt",
    "bin/kubectl",
)


@dataclass(frozen=True)
class _Record:
    """What a lab was made from. It keeps these even when a newer kdeploy builds others."""

    layout: Layout
    kubernetes: str
    host_system: str
    programs: str
    store: str
    preloaded: str | None
    image_folder: str | None = None
    defaults: bool = False
    modern_system: str | None = None

    def host(self, workspace: Path, number: int) -> Host:
        """Return the host of this number, with the system image that the layout gives it."""
        name = f"n{number}"
        if self.modern_system and name in self.layout.modern:
            image = Path(self.modern_system)
        else:
            image = Path(self.host_system, "docker" if self.layout.has_docker(number) else "bare")
        return Host(workspace, number, image, name in self.layout.legacy_iptables)


class Lab:
    """Creates, boots and removes the lab that belongs to a directory, and injects faults into it."""

    def __init__(self, directory: Path | str, progress: machine.Progress = lambda _: None) -> None:
        machine.require_usable()
        self.directory = Path(directory).resolve()
        self.config_path = self.directory / "cluster.yml"
        self.kubeconfig_path = self.directory / "kube_config_cluster.yml"
        self.rke_state_path = self.directory / "cluster.rkestate"
        self.kubectl_path = self.directory / "bin/kubectl"
        self._progress = progress
        # Disks live in the cache: it can hold overlays, and `down` works after the directory is deleted.
        self._site = Site(cache.root() / f"kdeploy-lab-{cache.fingerprint(self.directory)}")
        self._record_path = self._site.workspace / "record.json"

    def build(
        self,
        kubernetes: str | None = None,
        *,
        preload: bool = False,
        image_folder: Path | None = None,
        defaults: bool = False,
        modern: bool = False,
    ) -> Build:
        """Download and build what a lab needs into the cache. Nothing else downloads.

        An existing lab goes on serving its folder of images.
        """
        version = images.choose_version(kubernetes)
        machine.install_missing(_TOOLS, self._progress)
        build = extras.with_rclone(images.build(version, self._progress), self._progress)
        build = extras.with_helm(build, self._progress)
        if defaults:
            build = extras.with_traefik(build, self._progress)
        if folder := image_folder or (self._record_path.exists() and self._record().image_folder):
            build = supplied.added_to(build, Path(folder).resolve(), self._progress)
        if defaults:
            supplied.require_defaults(build)
        if modern:
            debian.modern_host_system(self._progress)
        if preload:
            image_stores(build, self._progress)
        return build

    def up(
        self,
        layout: Layout | None = None,
        kubernetes: str | None = None,
        *,
        preload: bool = False,
        image_folder: Path | None = None,
        defaults: bool = False,
    ) -> Build:
        """Boot the hosts and write the files. An existing lab keeps its disks and its cluster.yml."""
        with cache.lock("labs"):
            if self._record_path.exists():
                record = self._record()
                self._require_same(record, layout, kubernetes, defaults)
                build = self.build(record.kubernetes, image_folder=image_folder, defaults=record.defaults)
            else:
                self._require_own_directory()
                build = self.build(kubernetes, image_folder=image_folder, defaults=defaults)
                record = self._create(layout or Layout(), build, preload, defaults)
            if folder := image_folder or record.image_folder:
                if record.store != str(build.store):
                    self.stop_registry()
                record = replace(record, store=str(build.store), image_folder=str(Path(folder).resolve()))
                self._save(record)
            self._power_on(record)
            self._write_files(record, build)
        return build

    def up_as_rke(
        self, layout: Layout | None = None, kubernetes: str | None = None, *, preload: bool = False
    ) -> None:
        """Boot new hosts and build a cluster on them, laid out as RKE leaves one."""
        with cache.lock("labs"):
            self._require_no_lab("--as-rke")
            build = self.build(kubernetes or _LAST_RKE_MINOR)
            stand_ins = rke_images.build(build, self._progress)
            # RKE's other images are too small to be worth pre-loading.
            with_hyperkube = replace(build, rkes_images=(stand_ins.hyperkube,))
            record = self._create(layout or Layout(), with_hyperkube, preload)
            self._power_on(record)
            self._write_files(record, build, as_rke=True)
        deploy(
            rke_model.read(self.config_path, build.version, stand_ins),
            self.hosts,
            Kubectl(self.kubectl_path, self.kubeconfig_path, self._site.workspace / "kubectl-cache"),
            self.rke_state_path,
            self._progress,
        )

    def up_for_rke(
        self,
        program: Path,
        image_folder: Path,
        layout: Layout | None = None,
        kubernetes: str | None = None,
        *,
        preload: bool = False,
        addons: bool = True,
    ) -> Build:
        """Boot new hosts, and write a cluster.yml for RKE's own `program`, with RKE's default add-ons.

        Without `addons`, their images are not needed, and the caller turns them off in that file.
        """
        with cache.lock("labs"):
            self._require_no_lab("--rke")
            offered = supplied.images_in(folder := image_folder.resolve(), self._progress)
            release = rke_program.choose(program.absolute(), offered, kubernetes, addons=addons)
            build = self.build(release.kubernetes, image_folder=folder)
            build = replace(build, rkes_images=tuple(release.images.values()))
            record = replace(self._create(layout or Layout(), build, preload, True), image_folder=str(folder))
            self._save(record)
            self._power_on(record)
            self._write_files(record, build, rke=release)
            for host in self.hosts.values():
                rke_program.fit_for_pods_in_docker(host)
        return build

    def deploy_with_rke(self, program: Path) -> None:
        """Run `rke up` on the lab's cluster.yml, with RKE's own program."""
        self._progress("Running `rke up`")
        rke_program.deploy(program.absolute(), self.config_path)

    def down(self) -> None:
        """Remove the lab, in whatever state it is. A cluster.yml that no lab wrote stays."""
        with cache.lock("labs"):
            written = self._is_lab_directory()
            if written:
                self.config_path.unlink(missing_ok=True)
            if self._site.workspace.exists():
                self._site.destroy()
            if written:
                self._remove_files()
            remove_abandoned_hosts()

    @property
    def hosts(self) -> dict[str, Host]:
        """Every host of the lab, by name, whether it runs or not."""
        record = self._record()
        hosts = (record.host(self._site.workspace, n) for n in range(1, record.layout.size + 1))
        return {host.name: host for host in hosts}

    def host(self, name: str) -> Host:
        """Return the host of this name, or raise InputError."""
        hosts = self.hosts
        if name not in hosts:
            raise InputError(f"the lab has no host {name!r}", remedy=f"Use one of {', '.join(hosts)}.")
        return hosts[name]

    def stop(self, name: str) -> None:
        """Cut a host's power."""
        self.host(name).power_off()

    def start(self, name: str) -> None:
        """Boot a host from cold, with its disk as it was left."""
        self._boot(self.host(name))

    def rebuild(self, name: str) -> None:
        """Replace a host with a new machine at the same address, with a new host key."""
        self.stop(name)
        cache.delete(self.host(name).disk)
        self.start(name)

    def cut(self, name: str) -> None:
        """Disconnect a running host from the network."""
        self.host(name).require_running()
        self._site.hub.set_cable(name, connected=False)

    def heal(self, name: str) -> None:
        """Reconnect a host that `cut` has disconnected."""
        self.host(name).require_running()
        self._site.hub.set_cable(name, connected=True)

    @property
    def registry_log(self) -> Path:
        """The file in which the registry lists the requests that it has answered."""
        return self._site.registry.log

    def stop_registry(self) -> None:
        self._site.registry.kill()

    def start_registry(self) -> None:
        record = self._record()
        self._site.start_registry(Path(record.programs), Path(record.store))

    def hub_command(self, *command: str | Path) -> list[str]:
        """Return the command line that runs one of this machine's programs in the hub's network.

        The caller ends it.
        """
        return self._site.hub.command(*command)

    def _power_on(self, record: _Record) -> None:
        """Start the hub, its servers and every host."""
        self._site.start_hub()
        self._site.hub.connect_caller()
        self.start_registry()
        if record.layout.bare:
            self._site.start_apt_repository(Path(record.programs), Path(record.host_system, "apt"))
        self._progress(f"Booting {', '.join(self.hosts)}")
        self._boot(*self.hosts.values())

    def _boot(self, *hosts: Host) -> None:
        preloaded = self._record().preloaded
        self._site.boot(hosts, Path(preloaded) if preloaded else None)

    def _record(self) -> _Record:
        """Read what the lab was made from, or raise if there is no lab."""
        if not self._record_path.exists():
            raise KdeployError(
                f"there is no lab in {self.directory}",
                code="lab_down",
                remedy="Run `kdeploy lab up`, or name the lab's directory with --dir.",
            )
        record = _Record(**(fields := json.loads(self._record_path.read_text())))
        return replace(record, layout=Layout(**fields["layout"]))

    def _create(self, layout: Layout, build: Build, preload: bool, defaults: bool = False) -> _Record:
        """Make an empty workspace for a new lab, in place of any leftovers, and save its record."""
        preloaded = str(image_stores(build, self._progress)) if preload else None
        record = _Record(
            layout,
            str(build.version),
            str(build.host_system),
            str(build.programs),
            str(build.store),
            preloaded,
            defaults=defaults,
            modern_system=str(debian.modern_host_system(self._progress)) if layout.modern else None,
        )
        self._site.destroy()
        network.require_free_subnet()
        if self._is_lab_directory():
            self._remove_files()
        self.directory.mkdir(parents=True, exist_ok=True)
        self._site.workspace.mkdir()
        (self._site.workspace / "directory").write_text(str(self.directory), encoding="utf-8")
        self._save(record)
        return record

    def _save(self, record: _Record) -> None:
        write_private(self._record_path, json.dumps(asdict(record)).encode())

    def _require_same(
        self, record: _Record, layout: Layout | None, kubernetes: str | None, defaults: bool
    ) -> None:
        """Refuse options that differ from those that the existing lab was made with."""
        version = str(images.choose_version(kubernetes)) if kubernetes else record.kubernetes
        if (layout or record.layout, version) != (
            record.layout,
            record.kubernetes,
        ) or defaults > record.defaults:
            raise RefusedError(
                f"the lab in {self.directory} was made with {record.layout} --kubernetes {record.kubernetes}"
                + (", and without --defaults" if defaults > record.defaults else ""),
                code="lab_exists",
                remedy="Leave those flags out to keep it, or run `kdeploy lab down` first.",
            )

    def _is_lab_directory(self) -> bool:
        """Return whether the directory has a lab.json that a lab wrote."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            return bool(json.loads((self.directory / "lab.json").read_text())["registry"] == network.REGISTRY)
        return False

    def _require_no_lab(self, flag: str) -> None:
        if self._record_path.exists():
            raise RefusedError(
                f"there is a lab in {self.directory}, and {flag} needs new hosts",
                code="lab_exists",
                remedy="Run `kdeploy lab down` first, or `kdeploy lab up --no-deploy` to boot the lab as it is.",
            )
        self._require_own_directory()

    def _require_own_directory(self) -> None:
        """Refuse a directory in which the lab would overwrite files that no lab wrote."""
        taken = [name for name in (*_FILES, "lab.json") if (self.directory / name).exists()]
        if taken and not self._is_lab_directory():
            raise RefusedError(
                f"{self.directory / taken[0]} exists, and no lab wrote it",
                code="lab_exists",
                remedy="Name another directory with --dir.",
            )

    def _write_files(
        self, record: _Record, build: Build, *, as_rke: bool = False, rke: rke_program.Release | None = None
    ) -> None:
        """Write lab.json, the SSH key, the CA and kubectl, and cluster.yml unless it exists."""
        self._require_own_directory()
        self.kubectl_path.parent.mkdir(parents=True, exist_ok=True)
        # lab.json goes first: it marks the others as the lab's.
        (self.directory / "lab.json").write_text(description(record.layout, build))
        for name in ("ssh_key", "ca.crt"):
            (self.directory / name).touch(mode=0o600)
            shutil.copy(self._site.workspace / name, self.directory / name)
        self.kubectl_path.unlink(missing_ok=True)
        shutil.copy(build.kubernetes / "kubectl", self.kubectl_path)
        if not self.config_path.exists():
            key = self.directory / "ssh_key"
            text = cluster_file(record.layout, build, key, as_rke=as_rke, defaults=record.defaults, rke=rke)
            self.config_path.write_text(text, encoding="utf-8")

    def _remove_files(self) -> None:
        beside_state = [path for path in self.directory.glob("cluster.kdstate.*") if path.is_file()]
        for path in (*(self.directory / name for name in _FILES), *beside_state, self.directory / "lab.json"):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.kubectl_path.parent.rmdir()
