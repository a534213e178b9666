"""Checking and preparing hosts, their images, and a tunnel to the API."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from kdeploy.api.base import AnyPath, ClusterBase, Names, as_names
from kdeploy.api.readiness import readiness
from kdeploy.model.findings import CheckResult, skipped
from kdeploy.model.preparation import Preparation
from kdeploy.model.results import Result


@dataclass(frozen=True)
class SavedBundle:
    path: Path
    sha256: str


@dataclass(frozen=True)
class Tunnel:
    server: str
    kubeconfig: Path


class Hosts(ClusterBase):
    def check(self, *, skip_checks: Iterable[str] = (), wait_for_hosts: float = 0) -> CheckResult:
        """Examine every host, changing nothing. Findings are returned; the result's `require` raises them.

        `wait_for_hosts` gives hosts that are still booting so many seconds.
        """
        skip = skipped(skip_checks)
        from kdeploy.features.hosts.check import check

        wait = readiness(wait_for_hosts=wait_for_hosts).wait
        return check(self._options(), skip, wait)

    def prepare(
        self,
        *,
        dry_run: bool = False,
        firewall: bool = False,
        docker_repository: str | None = None,
        system_packages: bool = False,
        stage_upgrade: bool = False,
        skip_checks: Iterable[str] = (),
        limit: Names = (),
        wait_for_hosts: float = 0,
    ) -> Preparation:
        """Install Docker and set up the hosts, as root or with sudo. Then check them.

        Docker comes from its own repository, from the mirror at `docker_repository`, or with `system_packages` from
        the repositories that a host has. `stage_upgrade` readies a newer Docker on nodes, for `reboot` to install.
        A host that fails stops no other; its error is raised at the end.
        """
        skip = skipped(skip_checks)
        from kdeploy.features.hosts.prepare import prepare

        hosts = readiness(
            wait_for_hosts=wait_for_hosts,
            prepare=True,
            system_packages=system_packages,
            docker_repository=docker_repository,
            firewall=firewall,
            stage_upgrade=stage_upgrade,
        )
        return prepare(self._options(), skip, hosts, as_names(limit), dry_run=dry_run)

    def list_images(self, *, upstream: bool = False) -> list[str]:
        """Every image that the cluster and its built-in add-ons run. `upstream` ignores the default registry."""
        from kdeploy.features.airgap import images

        options = self._options(pulls=False)
        config = options.config.model_copy(update={"private_registries": ()} if upstream else {})
        return list(images.needed(replace(options, config=config)))

    def save_images(
        self, path: AnyPath, *, platforms: Sequence[str] = (), extra_images: Sequence[str] = ()
    ) -> SavedBundle:
        """Write a bundle straight from the registries, for linux/amd64 unless `platforms` are given."""
        from kdeploy.features.airgap import images

        return SavedBundle(Path(path), images.save(self._options(), Path(path), platforms, extra_images))

    def load_images(self, bundle: AnyPath) -> Result:
        """Send each host the images of a bundle that it needs and lacks."""
        from kdeploy.features.airgap import images

        return images.load(self._options(Path(bundle)))

    @contextmanager
    def tunnel(self, *, port: int = 0, kubeconfig: AnyPath | None = None) -> Iterator[Tunnel]:
        """Offer the API on a loopback port, any free one by default, until the block ends."""
        from kdeploy.features.maintenance.tunnel import tunnel

        with tunnel(self._applied_options(), port, Path(kubeconfig) if kubeconfig else None) as (
            server,
            path,
        ):
            yield Tunnel(server, path)
