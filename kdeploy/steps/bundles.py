"""Sends images from a bundle to a host's two stores."""

from collections.abc import Sequence
from dataclasses import dataclass
from shlex import quote

from kdeploy.clients import transfer
from kdeploy.clients.host import Host
from kdeploy.desired import layout, runtime
from kdeploy.desired.model import digest
from kdeploy.plan.actions import Action
from kdeploy.registry.archive import Archive, Member
from kdeploy.registry.bundle import runtime_name
from kdeploy.steps.context import Context
from kdeploy.steps.dispatch import performs


@dataclass(frozen=True)
class LoadImages(Action):
    verb = "load images"
    is_preparation = True
    archive: Archive


@dataclass(frozen=True)
class LoadPodImages(Action):
    """The images wait on the host's disk while it has no pod runtime to take them."""

    verb = "load pod images"
    is_preparation = True
    archive: Archive
    references: tuple[str, ...]
    paths: layout.DataPaths
    import_now: bool


def load(host: Host, action: LoadImages | LoadPodImages, timeout: float) -> None:
    if isinstance(action, LoadImages):
        transfer.load_images(host, action.archive.chunks(), timeout)
        return
    names = "".join(f"{runtime_name(reference)}\n" for reference in action.references)
    images = Member(f"{digest(names)}.tar", action.archive.size, action.archive.chunks)
    # The list goes last, so an archive without one did not arrive whole.
    parcel = Archive([images, Member.of(f"{digest(names)}.names", names.encode())])
    transfer.unpack(host, runtime.waiting_images(action.paths), parcel.chunks(), timeout)
    if action.import_now:
        host.root.run(runtime.import_waiting_images(action.paths), timeout=timeout)


@performs(LoadImages)
@performs(LoadPodImages)
def load_from_bundle(context: Context, node: str, action: LoadImages | LoadPodImages) -> None:
    load(context.host(node), action, context.config.timeouts.pull)


def lacking_pod_images(host: Host, references: Sequence[str], paths: layout.DataPaths) -> tuple[str, ...]:
    present = host.root.run(
        f"if systemctl is-active --quiet {runtime.UNIT}; then {runtime.CTR} images list --quiet; fi\n"
        f"cat {quote(runtime.waiting_images(paths))}/*.names 2>/dev/null || true"
    ).split()
    return tuple(reference for reference in references if runtime_name(reference) not in present)
