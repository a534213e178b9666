"""Starts the helper container, which gives kdeploy a root shell on a host, and pulls its image."""

from collections.abc import Callable
from contextlib import suppress

from kdeploy.clients.host import Host
from kdeploy.clients.root_shell import NoHelperImageError
from kdeploy.steps.control import Control
from kdeploy.steps.image_supply import ImageSupply
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.image_reference import is_listed


class HelperContainer:
    """What a run does about the helper on each host. `HostPool.each` applies a method to many hosts."""

    def __init__(self, images: ImageSupply, control: Control) -> None:
        self._images, self._control = images, control

    def start(self, host: Host) -> bool:
        """Check that Docker works, and start the helper. Return False if the host lacks its image."""
        tasks: tuple[Callable[[], object], ...] = (host.root.open, lambda: host.docker.connect())
        of_helper, of_docker = parallel.attempt_each(lambda task: task(), tasks)
        # Where Docker is missing or shuts the user out, trying the helper again would only repeat the shell's error.
        if isinstance(of_docker, KdeployError) and not isinstance(of_docker, TransientError):
            raise of_docker
        if isinstance(of_helper, TransientError) or isinstance(of_docker, TransientError):
            of_helper, of_docker = parallel.attempt_each(self._control.retry, tasks)
        # If both fail, Docker's own error has the better diagnosis.
        for outcome in (of_docker, of_helper):
            if isinstance(outcome, KdeployError) and not isinstance(outcome, NoHelperImageError):
                raise outcome
        return not isinstance(of_helper, NoHelperImageError)

    def install(self, host: Host) -> None:
        """Pull the helper's image, and start the helper."""
        self._control.retry(lambda: self._images.fetch(host, host.root.images[0]))
        host.root.open()

    def install_if_missing(self, host: Host, present: frozenset[str]) -> None:
        """Install the helper, unless it runs already or one of its images is among those `present`."""
        with host.installing_helper:
            if not (host.root.has_helper or any(is_listed(image, present) for image in host.root.images)):
                self.install(host)

    def try_start(self, host: Host, *, may_pull: bool) -> None:
        """Start the helper ahead of need. A failure is ignored: observing the host meets it again, and explains it."""

        def start() -> None:
            with host.installing_helper:
                try:
                    host.root.open()
                except NoHelperImageError:
                    if may_pull:
                        self.install(host)

        with suppress(KdeployError):
            parallel.together(start, lambda: host.docker.connect())
