"""The `cert`, `encrypt` and `util` commands."""

from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.cli import recovery
from kdeploy.cli.driving import count_done, driving, report_steps
from kdeploy.cli.options import (
    DEFAULT_CONFIG,
    AgentAuth,
    ConfigPath,
    Format,
    LockTimeout,
    Output,
    Yes,
    seconds,
)
from kdeploy.cli.reporting import command
from kdeploy.errors import InputError
from kdeploy.pki.reports import CertificateReport

app = typer.Typer()
cert = typer.Typer(help="List, rotate and request certificates.", no_args_is_help=True)
encrypt = typer.Typer(help="Manage the key that encrypts Secrets.", no_args_is_help=True)
util = typer.Typer(help="Get the state file or a kubeconfig.", no_args_is_help=True)
app.add_typer(cert, name="cert")
app.add_typer(encrypt, name="encrypt")
app.add_typer(util, name="util")

CertDir = Annotated[
    Path | None,
    typer.Option("--cert-dir", help="The folder of requests and certificates; NAME_certs for NAME.yml."),
]
CustomCerts = Annotated[
    bool,
    typer.Option("--custom-certs", help="Use the certificates of an outside authority, from --cert-dir."),
]
# RKE's scripts pass it everywhere. These commands do not look at Docker's version.
_AnyDocker = Annotated[bool, typer.Option("--ignore-docker-version", hidden=True)]


def _lifetime(value: str) -> float:
    days = value.strip().removesuffix("d")
    return int(days) * 86400 if value.strip().endswith("d") and days.isdecimal() else seconds(value)


@cert.command("list")
def cert_list(config: ConfigPath = DEFAULT_CONFIG, output: Output = Format.TEXT) -> None:
    """Show each certificate and when it expires."""
    with command(output) as report:
        with driving(config) as cluster:
            found = cluster.certificates()
        report.add(certificates=[asdict(one) | {"expires": one.expires.isoformat()} for one in found])
        report.say(_table(found))


@cert.command("rotate")
def cert_rotate(
    config: ConfigPath = DEFAULT_CONFIG,
    service: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this component, such as kubelet. May be repeated."),
    ] = None,
    rotate_ca: Annotated[bool, typer.Option("--rotate-ca", help="Replace the authorities too.")] = False,
    lock_timeout: LockTimeout = 0,
    agent: AgentAuth = False,
    _yes: Yes = False,
    _any_docker: _AnyDocker = False,
    output: Output = Format.TEXT,
) -> None:
    """Replace certificates and their keys, one node at a time."""
    with command(output) as report:
        if rotate_ca and service:
            raise InputError("--rotate-ca replaces every certificate", remedy="Leave out --service.")
        with driving(config, agent=agent, lock_timeout=lock_timeout) as cluster:
            result = report_steps(
                report,
                cluster.rotate_authorities
                if rotate_ca
                else lambda: cluster.rotate_certificates(*service or ()),
            )
        report.say(f"The certificates are replaced ({count_done(result)}).")
        if rotate_ca:
            report.say(f"Earlier kubeconfigs no longer work. The new one is {result.kubeconfig}")


@cert.command("generate-csr")
def cert_generate_csr(
    config: ConfigPath = DEFAULT_CONFIG, cert_dir: CertDir = None, output: Output = Format.TEXT
) -> None:
    """Write keys and signing requests for an outside authority."""
    with command(output) as report:
        with driving(config) as cluster:
            requests = cluster.generate_csrs(cert_dir)
        report.add(requests=[{"path": one.path.absolute(), "authority": one.authority} for one in requests])
        for one in sorted(requests, key=lambda one: one.authority):
            report.say(f"{one.path}  (for {one.authority})")
        report.say(
            "Save the certificate for each NAME-csr.pem as NAME.pem, then run `kdeploy up --custom-certs`."
        )


@encrypt.command("rotate-key")
def encrypt_rotate_key(
    config: ConfigPath = DEFAULT_CONFIG,
    lock_timeout: LockTimeout = 0,
    agent: AgentAuth = False,
    _yes: Yes = False,
    _any_docker: _AnyDocker = False,
    output: Output = Format.TEXT,
) -> None:
    """Encrypt every Secret with a new key."""
    with command(output) as report:
        with driving(config, agent=agent, lock_timeout=lock_timeout) as cluster:
            result = report_steps(report, cluster.rotate_encryption_key)
        report.say(f"Every Secret is encrypted with the new key ({count_done(result)}).")


@util.command("get-state-file")
def get_state_file(
    config: ConfigPath = DEFAULT_CONFIG,
    lock_timeout: LockTimeout = 0,
    agent: AgentAuth = False,
    _any_docker: _AnyDocker = False,
    output: Output = Format.TEXT,
) -> None:
    """The same as `state recover`."""
    recovery.state_recover(config=config, lock_timeout=lock_timeout, agent=agent, output=output)


@util.command("get-kubeconfig")
def get_kubeconfig(
    config: ConfigPath = DEFAULT_CONFIG,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Issue a certificate for this user.")
    ] = None,
    group: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A group of the user. May be repeated.")
    ] = None,
    ttl: Annotated[
        float | None,
        typer.Option(parser=_lifetime, metavar="DURATION", help="How long it lasts: 30m, 8h (default), 7d."),
    ] = None,
    file: Annotated[Path | None, typer.Option(help="Where to write it.")] = None,
    agent: AgentAuth = False,
    _any_docker: _AnyDocker = False,
    output: Output = Format.TEXT,
) -> None:
    """Write the administrator's kubeconfig again, or a short-lived one for a user."""
    with command(output) as report:
        with driving(config, agent=agent) as cluster:
            path = cluster.get_kubeconfig(user, groups=group or (), ttl=ttl, path=file)
        report.add(kubeconfig=path.absolute())
        report.say(f"The kubeconfig is {path}")


def _table(certificates: list[CertificateReport]) -> str:
    now = datetime.now(UTC)
    rows = [("NODE", "CERTIFICATE", "EXPIRES", "LEFT")]
    for one in certificates:
        left = (
            f"{(one.expires - now).days} days{', due' if one.due else ''}" if one.expires > now else "expired"
        )
        rows.append((one.node or "-", one.name, f"{one.expires:%Y-%m-%d}", left))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
