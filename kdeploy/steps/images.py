"""The steps that bring images to a host's two stores: Docker's, and the pod runtime's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from shlex import quote

from kdeploy.clients import transfer
from kdeploy.clients.host import Host
from kdeploy.clients.scripts import ask_as_root
from kdeploy.desired.model import digest
from kdeploy.desired.setups import runtime
from kdeploy.model.bundle import runtime_name
from kdeploy.model.events import Notice
from kdeploy.observe.outputs import PodImagesOutput
from kdeploy.plan.actions import LoadImages, LoadPodImages, PullImages, PullPodImages
from kdeploy.steps.context import Context, HostContext
from kdeploy.steps.control import StoppedError
from kdeploy.support import parallel
from kdeploy.support.errors import KdeployError
from kdeploy.support.tar_stream import Archive, Member

# A host transfers two images at a time. A third can wait for its source meanwhile.
_IMAGES_AT_ONCE = 3


def fetch_images(context: HostContext, node: str, action: PullImages | LoadImages) -> None:
    """Bring images to a host's Docker, a few at a time."""
    _each_image(context, action.references, lambda image: context.images.fetch(context.host(node), image))


def pull_pod_images(context: Context, node: str, action: PullPodImages) -> None:
    """Bring add-ons' images to a node's pod runtime. The kubelet pulls whichever do not arrive."""
    host = context.host(node)

    def bring(reference: str) -> None:
        with _leaving_to_the_kubelet(context, node):
            ctr, name = f"{host.root.in_helper()} {runtime.CTR}", quote(runtime_name(reference))
            # An import that fails leaves an image that no pod could start from.
            use = f'{ctr} {runtime.IMPORT} "$archive" || {{ {ctr} images delete {name}; false; }}'
            context.images.pass_to_pods(host, reference, use)

    with _leaving_to_the_kubelet(context, node):
        waiting = runtime.waiting_images(context.paths)
        present = ask_as_root(host, PodImagesOutput, unit=runtime.UNIT, ctr=runtime.CTR, waiting=waiting)
        _each_image(context, (r for r in action.references if runtime_name(r) not in present.imported), bring)


@contextmanager
def _leaving_to_the_kubelet(context: Context, node: str) -> Iterator[None]:
    try:
        yield
    except KdeployError as error:
        context.control.emit(Notice(f"{error.message}; the kubelet will try to pull the image itself", node))


def load_pod_images(context: HostContext, node: str, action: LoadPodImages) -> None:
    """Bring a bundle's images to a host, and import them if the pod runtime is there to take them."""
    host, timeout = context.host(node), context.config.timeouts.pull
    folder = runtime.waiting_images(action.paths)

    def bring(reference: str) -> None:
        # The name goes last, so an archive without one did not arrive whole.
        line = f"{runtime_name(reference)}\n"
        tar, names = (f"{digest(line)}.{suffix}" for suffix in ("tar", "names"))
        place = (
            f'mkdir -p {quote(folder)}; cd {quote(folder)}; cp "$0" {tar}; printf %s {quote(line)} >{names}'
        )
        use = f'{host.root.in_helper()} sh -ec {quote(place)} "$archive"'
        if not context.images.pass_from_bundle(host, reference, use):
            archive = action.archives[reference]
            upload = Archive([Member(tar, archive.size, archive.chunks), Member.of(names, line.encode())])
            transfer.unpack(host, folder, upload.chunks(), timeout)

    _each_image(context, action.archives, bring)
    if action.import_now:
        host.root.run(runtime.import_waiting_images(action.paths), timeout=timeout)


def offer_to_pods(host: Host | None, image: str) -> None:
    """Copy an image from Docker to the pod runtime, so that a pod can use it where no registry is in reach.

    A failure is ignored, because the runtime then pulls the image, and the pod's events tell if it cannot.
    """
    if host:
        with suppress(KdeployError):
            host.root.run(
                f"{runtime.CTR} images list --quiet | grep -qxF {quote(image)} "
                f"|| docker save {quote(image)} | {runtime.CTR} {runtime.IMPORT} -"
            )


def _each_image(context: HostContext, references: Iterable[str], bring: Callable[[str], None]) -> None:
    def unless_stopping(reference: str) -> None:
        if context.control.stopping.is_set():
            raise StoppedError
        bring(reference)

    parallel.each(unless_stopping, references, _IMAGES_AT_ONCE)
