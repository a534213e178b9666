"""The `kdeploy lab` commands."""

import os
import shlex
import signal
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kdeploy.cli.cluster import say_ready
from kdeploy.cli.reporting import Report
from kdeploy.cli.run import Run
from kdeploy.support.errors import InputError

if TYPE_CHECKING:
    from kdeploy.lab import Lab


DEFAULT_DIRECTORY = Path("lab")
Directory = Annotated[Path, typer.Option("--dir", help="The lab's directory.")]
Kubernetes = Annotated[str | None, typer.Option(help="A version, or a minor for its tested patch.")]
Images = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Also serve the image archives in this folder.")
]
Defaults = Annotated[bool, typer.Option("--defaults", help="Use kdeploy's default network and add-ons.")]
Name = Annotated[str, typer.Argument(help="A host, such as n1.")]


@dataclass
class LabRun(Report):
    directory: Directory = DEFAULT_DIRECTORY

    @cached_property
    def lab(self) -> "Lab":
        from kdeploy.lab import Lab

        return Lab(self.directory, self.note)


def build(
    run: LabRun,
    kubernetes: Kubernetes = None,
    preload: Annotated[
        bool, typer.Option("--preload", help="Also prepare disks for `up --preload`.")
    ] = False,
    images: Images = None,
    defaults: Defaults = False,
    modern: Annotated[bool, typer.Option("--modern", help="Also build the host for `up --modern`.")] = False,
) -> None:
    """Build the host image and the container images. Nothing else downloads."""
    built = run.lab.build(kubernetes, preload=preload, image_folder=images, defaults=defaults, modern=modern)
    run.add(kubernetes=str(built.version), images=built.images)
    run.say(f"The lab is built for Kubernetes {built.version}.")


def up(
    run: LabRun,
    nodes: Annotated[int | None, typer.Option(help="Hosts with every role; 3 by default.")] = None,
    workers: Annotated[int | None, typer.Option(help="Further hosts that are only workers.")] = None,
    spare: Annotated[int | None, typer.Option(help="Further hosts, left out of cluster.yml.")] = None,
    bare: Annotated[int | None, typer.Option(help="Further spare hosts, without Docker.")] = None,
    modern: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="Give this host the newest Docker and containerd."),
    ] = None,
    legacy_iptables: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Give this host iptables' legacy back end.")
    ] = None,
    real_names: Annotated[
        bool, typer.Option("--real-names", help="Pull images by their upstream names, through a mirror.")
    ] = False,
    kubernetes: Kubernetes = None,
    preload: Annotated[bool, typer.Option("--preload", help="Boot hosts that hold every image.")] = False,
    no_deploy: Annotated[
        bool, typer.Option("--no-deploy", help="Stop before `kdeploy up`, or `rke up`.")
    ] = False,
    as_rke: Annotated[
        bool, typer.Option("--as-rke", help="Build the cluster as RKE would, to rehearse a takeover.")
    ] = False,
    rke: Annotated[
        Path | None, typer.Option(metavar="PROGRAM", help="Build the cluster with this `rke`, from --images.")
    ] = None,
    images: Images = None,
    defaults: Defaults = False,
) -> None:
    """Boot hosts, write a cluster.yml for them and deploy it."""
    from kdeploy.lab import Layout

    if as_rke and no_deploy:
        raise InputError(
            "--as-rke builds a cluster, and --no-deploy asks for none",
            remedy="Leave out --no-deploy: --as-rke never runs `kdeploy up`.",
        )
    if as_rke and (images or defaults or rke):
        raise InputError(
            "--as-rke uses only the lab's own images", remedy="Leave out --images, --defaults and --rke."
        )
    if rke and not images:
        raise InputError(
            "--rke needs RKE's images", remedy="Name the folder of their archives with --images."
        )
    if real_names and (as_rke or rke):
        raise InputError("RKE's cluster file cannot name mirrors", remedy="Leave out --real-names.")
    counts = {"nodes": nodes, "workers": workers, "spare": spare, "bare": bare}
    kinds = {"modern": modern, "legacy_iptables": legacy_iptables, "real_names": real_names or None}
    given: dict[str, Any] = {name: value for name, value in (counts | kinds).items() if value is not None}
    lab = run.lab
    layout = Layout(**given) if given else None
    if as_rke:
        lab.up_as_rke(layout, kubernetes, preload=preload)
    else:
        from kdeploy.desired.objects import manifests

        if rke and images:
            built = lab.up_for_rke(rke, images, layout, kubernetes, preload=preload)
        else:
            built = lab.up(layout, kubernetes, preload=preload, image_folder=images, defaults=defaults)
        for path in built.manifests:
            manifests.remember(path.read_bytes())
    hosts = {name: {"address": host.address} for name, host in lab.hosts.items()}
    run.add(config=lab.config_path, kubectl=lab.kubectl_path, hosts=hosts)
    config = f"--config {shlex.quote(str(lab.config_path))}"
    if no_deploy:
        run.say(f"The hosts are up. Deploy with:\n  {shlex.quote(str(rke or 'kdeploy'))} up {config}")
        return
    if rke:
        lab.deploy_with_rke(rke)
    if as_rke or rke:
        run.say(
            "The cluster is up, as RKE leaves one. Take it over with:\n"
            f"  kdeploy import-rke {config}\n  kdeploy up {config}"
        )
        return
    deploying = Run(run.output, lab.config_path)
    deploying.keys = run.keys
    say_ready(run, deploying.steps(deploying.cluster.up))
    kubectl = shlex.join(map(str, [lab.kubectl_path, "--kubeconfig", lab.kubeconfig_path]))
    run.say(f"The lab is up. As root, try:\n  {kubectl} get nodes")


def ssh(
    run: LabRun,
    name: Name,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="A shell by default.")
    ] = None,
) -> None:
    """Run a command as root on a host, even one whose cable is cut. A single word is a shell script."""
    words = words or ["exec bash"]
    arguments = run.lab.host(name).command(*(["bash", "-c", *words] if len(words) == 1 else words))
    # Python ignores SIGPIPE, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(arguments[0], arguments)


def stop(run: LabRun, name: Name) -> None:
    """Cut a host's power."""
    run.lab.stop(name)
    run.say(f"{name} is off.")


def start(run: LabRun, name: Name) -> None:
    """Boot a host from cold."""
    run.lab.start(name)
    run.say(f"{name} is up.")


def cut(run: LabRun, name: Name) -> None:
    """Pull a host's network cable."""
    run.lab.cut(name)
    run.say(f"{name} is unplugged.")


def heal(run: LabRun, name: Name) -> None:
    """Plug a host's network cable back in."""
    run.lab.heal(name)
    run.say(f"{name} is plugged in.")


def down(run: LabRun) -> None:
    """Remove the hosts, their disks and the lab's files."""
    run.lab.down()
    run.say("The lab is down.")
