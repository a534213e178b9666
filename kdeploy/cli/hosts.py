"""Checking and preparing hosts, their images, and a tunnel to the API."""

import os
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.cli.host_options import DockerRepository, Firewall, SystemPackages, WaitForHosts
from kdeploy.cli.options import Format, Limit, SkipChecks, Waivers
from kdeploy.cli.run import Run, count_done
from kdeploy.model.preparation import Preparation
from kdeploy.support.errors import InputError, KdeployError, counted

DEFAULT_BUNDLE = Path("kdeploy-images.tar")


BundleFile = Annotated[Path, typer.Argument(metavar="[FILE]", help="The bundle: a tar file of images.")]


def check(run: Run, waivers: Waivers, wait_for_hosts: WaitForHosts = 0) -> None:
    """Run the preflight checks on the hosts.

    The checks test that each host meets the requirements, and that the hosts can reach each other. Nothing is
    changed.
    """
    result = run.cluster.check(skip_checks=waivers.checks(), wait_for_hosts=wait_for_hosts)
    run.add(nodes=result.nodes, findings=[asdict(finding) for finding in result.findings])
    for finding in result.findings:
        if finding.level == "warning":
            run.say(f"Warning: {finding}")
    result.require()
    run.say(f"No check failed on {counted(len(result.nodes), 'host')}.")


def prepare(
    run: Run,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print the commands that would run on each host.")
    ] = False,
    firewall: Firewall = False,
    docker_repository: DockerRepository = None,
    system_packages: SystemPackages = False,
    stage_upgrade: Annotated[
        bool,
        typer.Option(
            "--stage-upgrade",
            help="On hosts that are already nodes, download a newer Docker without installing it. "
            "Install it with `kdeploy reboot --run 'sh /run/kdeploy-upgrade-docker'`.",
        ),
    ] = False,
    skip: SkipChecks = None,
    limit: Limit = None,
    wait_for_hosts: WaitForHosts = 0,
) -> None:
    """Install Docker and configure the hosts.

    The SSH user must be root or have passwordless sudo. Afterwards, kdeploy runs the preflight checks.
    """

    def work() -> Preparation:
        done = Preparation()
        try:
            done = run.cluster.prepare(
                dry_run=dry_run,
                firewall=firewall,
                docker_repository=docker_repository,
                system_packages=system_packages,
                stage_upgrade=stage_upgrade,
                skip_checks=skip or (),
                limit=limit or (),
                wait_for_hosts=wait_for_hosts,
            )
        except KdeployError as error:
            done = error.result if isinstance(error.result, Preparation) else done
            raise
        finally:
            run.add(commands=done.commands)
            for node, lines in done.commands.items() if dry_run else ():
                run.say("\n".join([f"# {node}, as root", *lines, ""]))
        return done

    if dry_run:
        if not work().commands:
            run.say("# Every host is already prepared.")
        return
    result = run.steps(work)
    run.say(f"The hosts are ready ({count_done(result)}).")


def tunnel(
    run: Run,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- COMMAND...]", help="Run this command with KUBECONFIG set, then close the tunnel."
        ),
    ] = None,
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, metavar="NUMBER", help="The local port. With 0, kdeploy picks a free port."
        ),
    ] = 0,
    kubeconfig: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Where to write the tunnel's kubeconfig. "
            "The file must not exist, and is deleted when the tunnel closes.",
        ),
    ] = None,
) -> None:
    """Reach the Kubernetes API through an SSH tunnel.

    kdeploy forwards a local port to the API, and writes a temporary kubeconfig for that port. The tunnel stays open
    until you press Ctrl-C, or until COMMAND ends.
    """
    with run.cluster.tunnel(port=port, kubeconfig=kubeconfig) as opened:
        run.add(server=opened.server, kubeconfig=opened.kubeconfig)
        if words:
            run.exit_code = _run(words, opened.kubeconfig)
            return
        from shlex import quote

        with suppress(KeyboardInterrupt):
            run.note(f"The API is at {opened.server} until you press Ctrl-C.")
            line = f"export KUBECONFIG={quote(str(opened.kubeconfig))}"
            (run.say if run.output is Format.TEXT else run.note)(line)
            while True:
                time.sleep(3600)


def _run(words: list[str], kubeconfig: Path) -> int:
    """Run a command with KUBECONFIG set, and return its exit code."""
    import subprocess

    try:
        status = subprocess.call(words, env=os.environ | {"KUBECONFIG": str(kubeconfig)})
    except OSError as error:
        raise InputError(
            f"cannot run {words[0]}: {error.strerror}", remedy="Check the command's name and your PATH."
        ) from None
    return status if status >= 0 else 128 - status


def list_images(
    run: Run,
    upstream: Annotated[
        bool,
        typer.Option(
            "--upstream", help="Print the images' upstream names, without your default private registry."
        ),
    ] = False,
) -> None:
    """Print the images that the cluster needs, one per line."""
    references = run.cluster.list_images(upstream=upstream)
    run.add(images=references)
    run.say("\n".join(references))


def save(
    run: Run,
    file: BundleFile = DEFAULT_BUNDLE,
    platform: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OS/ARCH",
            help="Save the images for this platform. Can be repeated. The default is linux/amd64.",
        ),
    ] = None,
    image: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also save this image, for your own pods. Can be repeated."),
    ] = None,
) -> None:
    """Download the cluster's images into one file, a bundle.

    The images come straight from their registries, so this machine does not need Docker.
    """
    saved = run.cluster.save_images(file, platforms=platform or (), extra_images=image or ())
    run.add(bundle=saved.path.absolute(), sha256=saved.sha256)
    run.say(f"Wrote {saved.path} ({saved.path.stat().st_size / 1e6:.0f} MB, SHA-256 {saved.sha256}).")


def load(run: Run, file: BundleFile = DEFAULT_BUNDLE) -> None:
    """Load the images of a bundle onto the hosts.

    Each host receives only the images that it needs and does not have yet.
    """
    result = run.steps(lambda: run.cluster.load_images(file))
    run.say(f"The hosts have the bundle's images ({count_done(result)}).")
