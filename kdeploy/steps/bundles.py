"""Sends images from a bundle to a host's two stores."""

from kdeploy.clients import transfer
from kdeploy.desired.model import digest
from kdeploy.desired.setups import runtime
from kdeploy.model.bundle import runtime_name
from kdeploy.plan.actions import LoadImages, LoadPodImages
from kdeploy.steps.context import HostContext
from kdeploy.support.tar_stream import Archive, Member


def load_images(context: HostContext, node: str, action: LoadImages) -> None:
    transfer.load_images(context.host(node), action.archive.chunks(), context.config.timeouts.pull)


def load_pod_images(context: HostContext, node: str, action: LoadPodImages) -> None:
    host, timeout = context.host(node), context.config.timeouts.pull
    names = "".join(f"{runtime_name(reference)}\n" for reference in action.references)
    images = Member(f"{digest(names)}.tar", action.archive.size, action.archive.chunks)
    # The list goes last, so an archive without one did not arrive whole.
    parcel = Archive([images, Member.of(f"{digest(names)}.names", names.encode())])
    transfer.unpack(host, runtime.waiting_images(action.paths), parcel.chunks(), timeout)
    if action.import_now:
        host.root.run(runtime.import_waiting_images(action.paths), timeout=timeout)
