"""The `kdeploy lab` commands."""

import os
import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kdeploy.cli.options import Format, Output
from kdeploy.cli.reporting import Report, command
from kdeploy.errors import InputError

if TYPE_CHECKING:
    from kdeploy.lab import Lab

app = typer.Typer(help="Trial hosts on this machine (Linux, as root).", no_args_is_help=True)

DEFAULT_DIRECTORY = Path("lab")
Directory = Annotated[Path, typer.Option("--dir", help="The lab's directory.")]
Kubernetes = Annotated[str | None, typer.Option(help="A version, or a minor for its tested patch.")]
Images = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Also serve the image archives in this folder.")
]
Defaults = Annotated[bool, typer.Option("--defaults", help="Use kdeploy's default network and add-ons.")]
Name = Annotated[str, typer.Argument(help="A host, such as n1.")]


def _lab(directory: Path, report: Report) -> "Lab":
    from kdeploy.lab import Lab

    return Lab(directory, report.note)


@app.command()
def build(
    kubernetes: Kubernetes = None,
    preload: Annotated[
        bool, typer.Option("--preload", help="Also prepare disks for `up --preload`.")
    ] = False,
    images: Images = None,
    defaults: Defaults = False,
    directory: Directory = DEFAULT_DIRECTORY,
    output: Output = Format.TEXT,
) -> None:
    """Build the host image and the container images. Nothing else downloads."""
    with command(output) as report:
        built = _lab(directory, report).build(
            kubernetes, preload=preload, image_folder=images, defaults=defaults
        )
        report.add(kubernetes=str(built.version), images=built.images)
        report.say(f"The lab is built for Kubernetes {built.version}.")


@app.command()
def up(
    nodes: Annotated[int | None, typer.Option(help="Hosts with every role; 3 by default.")] = None,
    workers: Annotated[int | None, typer.Option(help="Further hosts that are only workers.")] = None,
    spare: Annotated[int | None, typer.Option(help="Further hosts, left out of cluster.yml.")] = None,
    bare: Annotated[int | None, typer.Option(help="Further spare hosts, without Docker.")] = None,
    kubernetes: Kubernetes = None,
    preload: Annotated[bool, typer.Option("--preload", help="Boot hosts that hold every image.")] = False,
    no_deploy: Annotated[bool, typer.Option("--no-deploy", help="Stop before `kdeploy up`.")] = False,
    as_rke: Annotated[
        bool, typer.Option("--as-rke", help="Build the cluster as RKE would, to rehearse a takeover.")
    ] = False,
    images: Images = None,
    defaults: Defaults = False,
    directory: Directory = DEFAULT_DIRECTORY,
    output: Output = Format.TEXT,
) -> None:
    """Boot hosts, write a cluster.yml for them and deploy it."""
    with command(output) as report:
        from kdeploy.lab import Layout

        if as_rke and no_deploy:
            raise InputError(
                "--as-rke builds a cluster, and --no-deploy asks for none",
                remedy="Leave out --no-deploy: --as-rke never runs `kdeploy up`.",
            )
        if as_rke and (images or defaults):
            raise InputError(
                "--as-rke uses only the lab's own images", remedy="Leave out --images and --defaults."
            )
        counts = {"nodes": nodes, "workers": workers, "spare": spare, "bare": bare}
        given = {name: count for name, count in counts.items() if count is not None}
        lab = _lab(directory, report)
        layout = Layout(**given) if given else None
        if as_rke:
            lab.up_as_rke(layout, kubernetes, preload=preload)
        else:
            from kdeploy.addons import manifests

            built = lab.up(layout, kubernetes, preload=preload, image_folder=images, defaults=defaults)
            for path in built.manifests:
                manifests.remember(path.read_bytes())
        hosts = {name: {"address": host.address} for name, host in lab.hosts.items()}
        report.add(config=lab.config_path, kubectl=lab.kubectl_path, hosts=hosts)
        config = f"--config {shlex.quote(str(lab.config_path))}"
        if as_rke:
            report.say(
                "The cluster is up, as RKE leaves one. Take it over with:\n"
                f"  kdeploy import-rke {config}\n  kdeploy up {config}"
            )
            return
        if no_deploy:
            report.say(f"The hosts are up. Deploy with:\n  kdeploy up {config}")
            return
        from kdeploy.cli.cluster import run_up

        run_up(report, lab.config_path)
        kubectl = shlex.join(map(str, [lab.kubectl_path, "--kubeconfig", lab.kubeconfig_path]))
        report.say(f"The lab is up. As root, try:\n  {kubectl} get nodes")


@app.command()
def ssh(
    name: Name,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="A shell by default.")
    ] = None,
    directory: Directory = DEFAULT_DIRECTORY,
) -> None:
    """Run a command as root on a host, even one whose cable is cut. A single word is a shell script."""
    with command(Format.TEXT) as report:
        words = words or ["exec bash"]
        arguments = (
            _lab(directory, report)
            .host(name)
            .command(*(["bash", "-c", *words] if len(words) == 1 else words))
        )
        # Python ignores SIGPIPE, and the command would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execvp(arguments[0], arguments)


@app.command()
def stop(name: Name, directory: Directory = DEFAULT_DIRECTORY, output: Output = Format.TEXT) -> None:
    """Cut a host's power."""
    with command(output) as report:
        _lab(directory, report).stop(name)
        report.say(f"{name} is off.")


@app.command()
def start(name: Name, directory: Directory = DEFAULT_DIRECTORY, output: Output = Format.TEXT) -> None:
    """Boot a host from cold."""
    with command(output) as report:
        _lab(directory, report).start(name)
        report.say(f"{name} is up.")


@app.command()
def cut(name: Name, directory: Directory = DEFAULT_DIRECTORY, output: Output = Format.TEXT) -> None:
    """Pull a host's network cable."""
    with command(output) as report:
        _lab(directory, report).cut(name)
        report.say(f"{name} is unplugged.")


@app.command()
def heal(name: Name, directory: Directory = DEFAULT_DIRECTORY, output: Output = Format.TEXT) -> None:
    """Plug a host's network cable back in."""
    with command(output) as report:
        _lab(directory, report).heal(name)
        report.say(f"{name} is plugged in.")


@app.command()
def down(directory: Directory = DEFAULT_DIRECTORY, output: Output = Format.TEXT) -> None:
    """Remove the hosts, their disks and the lab's files."""
    with command(output) as report:
        _lab(directory, report).down()
        report.say("The lab is down.")
