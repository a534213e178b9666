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
Directory = Annotated[
    Path,
    typer.Option("--dir", metavar="DIR", help="The directory for the lab's files, such as its cluster.yml."),
]
Kubernetes = Annotated[
    str | None,
    typer.Option(
        metavar="VERSION",
        help="The Kubernetes version. A minor version, such as 1.33, selects its tested patch release.",
    ),
]
Images = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Also serve the image archives in this directory from the lab's registry."
    ),
]
Defaults = Annotated[
    bool,
    typer.Option(
        "--defaults",
        help="Use kdeploy's default network plugin and add-ons. Supply their images with --images.",
    ),
]
Name = Annotated[str, typer.Argument(metavar="HOST", help="The name of a lab host, such as n1.")]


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
        bool,
        typer.Option("--preload", help="Also build the host disks that `kdeploy lab up --preload` needs."),
    ] = False,
    images: Images = None,
    defaults: Defaults = False,
    modern: Annotated[
        bool, typer.Option("--modern", help="Also build the host image that `kdeploy lab up --modern` needs.")
    ] = False,
) -> None:
    """Build the lab's host image and container images.

    This is the only step that downloads anything. `kdeploy lab up` runs it when needed.
    """
    built = run.lab.build(kubernetes, preload=preload, image_folder=images, defaults=defaults, modern=modern)
    run.add(kubernetes=str(built.version), images=built.images)
    run.say(f"The lab is built for Kubernetes {built.version}.")


def up(
    run: LabRun,
    nodes: Annotated[
        int | None,
        typer.Option(metavar="N", help="The number of hosts that have all three roles. The default is 3."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="The number of extra hosts that are only workers.")
    ] = None,
    spare: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="The number of extra hosts that are booted but not listed in cluster.yml."
        ),
    ] = None,
    bare: Annotated[
        int | None,
        typer.Option(metavar="N", help="The number of extra spare hosts that have no Docker installed."),
    ] = None,
    modern: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST", help="Use the newest Docker and containerd on this host. Can be repeated."
        ),
    ] = None,
    legacy_iptables: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="Use the legacy iptables backend on this host. Can be repeated."),
    ] = None,
    real_names: Annotated[
        bool,
        typer.Option(
            "--real-names", help="Pull images by their upstream names, with the lab's registry as a mirror."
        ),
    ] = False,
    kubernetes: Kubernetes = None,
    preload: Annotated[
        bool, typer.Option("--preload", help="Boot the hosts with the cluster's images already loaded.")
    ] = False,
    no_deploy: Annotated[
        bool,
        typer.Option(
            "--no-deploy", help="Only boot the hosts and write cluster.yml. Do not create the cluster."
        ),
    ] = False,
    as_rke: Annotated[
        bool,
        typer.Option(
            "--as-rke", help="Create a cluster that imitates one built by RKE, to practise a takeover."
        ),
    ] = False,
    rke: Annotated[
        Path | None,
        typer.Option(
            metavar="BINARY",
            help="Create the cluster with this `rke` binary. Supply RKE's images with --images.",
        ),
    ] = None,
    images: Images = None,
    defaults: Defaults = False,
) -> None:
    """Boot test hosts, write their cluster.yml and create a cluster."""
    from kdeploy.lab import Layout

    if as_rke and no_deploy:
        raise InputError(
            "you cannot use --no-deploy with --as-rke, which always creates a cluster",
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
        raise InputError(
            "you cannot use --real-names with --as-rke or --rke, because RKE's cluster.yml has no "
            "setting for mirrors",
            remedy="Leave out --real-names.",
        )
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
            f"The RKE cluster is up. Take it over with:\n  kdeploy import-rke {config}\n  kdeploy up {config}"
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
        list[str] | None,
        typer.Argument(
            metavar="[-- COMMAND...]",
            help="The command to run. A single word is run as a shell script. The default is an interactive shell.",
        ),
    ] = None,
) -> None:
    """Run a command as root on a lab host.

    This also works on a host that `kdeploy lab cut` has disconnected.
    """
    words = words or ["exec bash"]
    arguments = run.lab.host(name).command(*(["bash", "-c", *words] if len(words) == 1 else words))
    # Python ignores SIGPIPE, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(arguments[0], arguments)


def stop(run: LabRun, name: Name) -> None:
    """Power off a host, as in a power cut."""
    run.lab.stop(name)
    run.say(f"{name} is off.")


def start(run: LabRun, name: Name) -> None:
    """Boot a host that is powered off."""
    run.lab.start(name)
    run.say(f"{name} is up.")


def cut(run: LabRun, name: Name) -> None:
    """Disconnect a host from the network."""
    run.lab.cut(name)
    run.say(f"{name} is unplugged.")


def heal(run: LabRun, name: Name) -> None:
    """Reconnect a host to the network."""
    run.lab.heal(name)
    run.say(f"{name} is plugged in.")


def down(run: LabRun) -> None:
    """Delete the lab's hosts, their disks and the lab's files."""
    run.lab.down()
    run.say("The lab is down.")
