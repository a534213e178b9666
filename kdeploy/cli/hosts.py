"""Checking and preparing hosts, their images, and a tunnel to the API."""

import os
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.api.hosts import Preparation
from kdeploy.cli.driving import count_done, driving, report_steps
from kdeploy.cli.options import (
    DEFAULT_CONFIG,
    AgentAuth,
    ConfigPath,
    Format,
    IgnoreDockerVersion,
    Output,
    SkipChecks,
    Strict,
)
from kdeploy.cli.reporting import command
from kdeploy.errors import InputError

DEFAULT_BUNDLE = Path("kdeploy-images.tar")

app = typer.Typer()
images = typer.Typer(
    help="List images, and carry them to hosts that reach no registry.", no_args_is_help=True
)
app.add_typer(images, name="images")

BundleFile = Annotated[Path, typer.Argument(metavar="[FILE]", help="The bundle.")]


@app.command()
def check(
    config: ConfigPath = DEFAULT_CONFIG,
    skip: SkipChecks = None,
    ignore_docker_version: IgnoreDockerVersion = False,
    strict: Strict = False,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Check that the hosts are fit to be nodes and reach each other. Changes nothing."""
    with command(output) as report:
        with driving(config, strict=strict, agent=agent) as cluster:
            result = cluster.check(skip_checks=[*(skip or ()), *["docker-version"] * ignore_docker_version])
        report.add(nodes=result.nodes, findings=[asdict(finding) for finding in result.findings])
        for finding in result.findings:
            if finding.level == "warning":
                report.say(f"Warning: {finding}")
        result.require()
        report.say(f"No check failed on {len(result.nodes)} host{'' if len(result.nodes) == 1 else 's'}.")


@app.command()
def prepare(
    config: ConfigPath = DEFAULT_CONFIG,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the commands.")] = False,
    firewall: Annotated[bool, typer.Option("--firewall", help="Open ports in firewalld or ufw.")] = False,
    docker_repository: Annotated[
        str | None, typer.Option(metavar="URL", help="A mirror of Docker's packages, for the RHEL family.")
    ] = None,
    skip: SkipChecks = None,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Install Docker and set up the hosts. Needs root or sudo there."""
    with command(output) as report:
        with driving(config, agent=agent) as cluster:

            def work() -> Preparation:
                done = cluster.prepare(
                    dry_run=dry_run,
                    firewall=firewall,
                    docker_repository=docker_repository,
                    skip_checks=skip or (),
                )
                report.add(commands=done.commands)
                return done

            if dry_run:
                commands = work().commands
                blocks = ("\n".join([f"# {node}, as root", *lines]) for node, lines in commands.items())
                report.say("\n\n".join(blocks) or "# No host needs anything.")
                return
            result = report_steps(report, work)
        report.say(f"The hosts are ready ({count_done(result)}).")


@app.command()
def tunnel(
    run: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="Run this with KUBECONFIG set, then close."),
    ] = None,
    config: ConfigPath = DEFAULT_CONFIG,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The local port; 0 takes a free one.")] = 0,
    kubeconfig: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write it.")] = None,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Forward the API to a local port over SSH, with a kubeconfig for it, until Ctrl-C."""
    with (
        command(output) as report,
        driving(config, agent=agent) as cluster,
        cluster.tunnel(port=port, kubeconfig=kubeconfig) as opened,
    ):
        report.add(server=opened.server, kubeconfig=opened.kubeconfig)
        if run:
            report.exit_code = _run(run, opened.kubeconfig)
            return
        from shlex import quote

        with suppress(KeyboardInterrupt):
            report.note(f"The API is at {opened.server} until you press Ctrl-C.")
            line = f"export KUBECONFIG={quote(str(opened.kubeconfig))}"
            (report.say if output is Format.TEXT else report.note)(line)
            while True:
                time.sleep(3600)


def _run(words: list[str], kubeconfig: Path) -> int:
    import subprocess

    try:
        status = subprocess.call(words, env=os.environ | {"KUBECONFIG": str(kubeconfig)})
    except OSError as error:
        raise InputError(f"cannot run {words[0]}: {error.strerror}", remedy="Check its name.") from None
    return status if status >= 0 else 128 - status


@images.command("list")
def list_images(
    config: ConfigPath = DEFAULT_CONFIG,
    upstream: Annotated[
        bool, typer.Option("--upstream", help="Their names outside your default registry.")
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Print the images that the cluster needs, one a line."""
    with command(output) as report, driving(config) as cluster:
        references = cluster.list_images(upstream=upstream)
        report.add(images=references)
        report.say("\n".join(references))


@images.command()
def save(
    file: BundleFile = DEFAULT_BUNDLE,
    config: ConfigPath = DEFAULT_CONFIG,
    platform: Annotated[
        list[str] | None, typer.Option(metavar="OS/ARCH", help="Repeat it. The default is linux/amd64.")
    ] = None,
    image: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Another image, for your own pods; repeat it.")
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Write the images into one file, straight from their registries."""
    with command(output) as report:
        with driving(config) as cluster:
            saved = cluster.save_images(file, platforms=platform or (), extra_images=image or ())
        report.add(bundle=saved.path.absolute(), sha256=saved.sha256)
        report.say(f"Wrote {saved.path} ({saved.path.stat().st_size / 1e6:.0f} MB, SHA-256 {saved.sha256}).")


@images.command()
def load(
    file: BundleFile = DEFAULT_BUNDLE,
    config: ConfigPath = DEFAULT_CONFIG,
    agent: AgentAuth = False,
    output: Output = Format.TEXT,
) -> None:
    """Send each host the images of a bundle that it lacks."""
    with command(output) as report:
        with driving(config, agent=agent) as cluster:
            result = report_steps(report, lambda: cluster.load_images(file))
        report.say(f"The hosts have the bundle's images ({count_done(result)}).")
