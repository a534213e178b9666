"""Options that several commands share."""

import re
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.cli.help_pages import COMMON


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


DEFAULT_CONFIG = Path("cluster.yml")


def seconds(value: str | float) -> float:
    """Parse a duration such as `90`, `90s`, `5m` or `1h`."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smh]?)", str(value).strip())):
        raise typer.BadParameter(f"{value!r} is not a duration such as 90, 90s or 5m")
    return float(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)


def refuse_second_file(words: list[str]) -> None:
    """Refuse a command line that names two config files or two state files. Typer would use the last."""
    for flag, remedy in (
        ("--config", "name one config file, and list the others under `include` in that file"),
        ("--state", "a cluster has only one state file"),
    ):
        named = {value for word, value in pairwise(words) if word == flag}
        named |= {word.partition("=")[2] for word in words if word.startswith(f"{flag}=")}
        if len(named) > 1:
            raise typer.BadParameter(f"this option is given more than once; {remedy}", param_hint=flag)


ConfigPath = Annotated[
    Path,
    typer.Option(
        "--config",
        envvar=["KDEPLOY_CONFIG", "RKE_CONFIG"],
        metavar="PATH",
        help="The config file. Use `-` to read it from standard input.",
        rich_help_panel=COMMON,
    ),
]
StatePath = Annotated[
    Path | None,
    typer.Option(
        "--state",
        envvar="KDEPLOY_STATE",
        metavar="PATH",
        help="The state file, which holds the cluster's keys. "
        "By default it is NAME.kdstate, next to the config file NAME.yml.",
        rich_help_panel=COMMON,
    ),
]
Output = Annotated[
    Format,
    typer.Option(
        "--output",
        "-o",
        metavar="FORMAT",
        help="The format of the result: `text`, or `json` for one JSON document.",
        rich_help_panel=COMMON,
    ),
]
Strict = Annotated[
    bool,
    typer.Option(
        "--strict",
        help="Treat unknown and duplicate keys in cluster.yml as errors, not warnings.",
        rich_help_panel=COMMON,
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
UnusedYes = Annotated[
    bool,
    typer.Option("--yes", "-y", hidden=True, help="Ignored, because these commands ask for no confirmation."),
]
LockTimeout = Annotated[
    float,
    typer.Option(
        "--lock-timeout",
        parser=seconds,
        metavar="DURATION",
        help="How long to wait if another kdeploy run has locked the cluster, such as 90s or 5m.",
        rich_help_panel=COMMON,
    ),
]
AgentAuth = Annotated[
    bool,
    typer.Option(
        "--ssh-agent-auth",
        help="Log in to the hosts with the keys in your SSH agent.",
        rich_help_panel=COMMON,
    ),
]
SkipChecks = Annotated[
    list[str] | None,
    typer.Option(
        "--skip-check",
        metavar="NAME",
        help="Skip the preflight check with this name, or `all`. Can be repeated.",
    ),
]
BundlePath = Annotated[
    Path | None,
    typer.Option(
        "--bundle",
        metavar="FILE",
        help="Load images from this bundle, written by `kdeploy images save`, for an air-gapped install.",
    ),
]
Limit = Annotated[
    list[str] | None,
    typer.Option("--limit", metavar="NODE[,NODE]", help="Act only on these nodes or pools. Can be repeated."),
]
DrainTimeout = Annotated[
    float | None,
    typer.Option(
        "--drain-timeout",
        parser=seconds,
        metavar="DURATION",
        help="How long to wait for a node's pods to be evicted, such as 90s or 5m. "
        "The default is `timeouts.drain` for a node that is being removed, and otherwise "
        "`upgrade_strategy.node_drain_input.timeout`.",
    ),
]
CertDir = Annotated[
    Path | None,
    typer.Option(
        "--cert-dir",
        metavar="DIR",
        help="The directory of the CSRs, keys and certificates for an external CA. "
        "By default it is NAME_certs, next to the config file NAME.yml.",
    ),
]
CustomCerts = Annotated[
    bool,
    typer.Option(
        "--custom-certs", help="Use certificates signed by an external CA. They are read from --cert-dir."
    ),
]
# RKE's scripts pass it everywhere, also to commands that do not look at Docker's version.
AnyDocker = Annotated[
    bool,
    typer.Option(
        "--ignore-docker-version",
        hidden=True,
        help="Ignored, because these commands do not check Docker's version.",
    ),
]


@dataclass
class Waivers:
    """The flags that skip preflight checks."""

    skip: SkipChecks = None
    any_docker: Annotated[
        bool,
        typer.Option(
            "--ignore-docker-version", hidden=True, help="The same as `--skip-check docker-version`."
        ),
    ] = False

    def checks(self) -> list[str]:
        return [*(self.skip or ()), *["docker-version"] * self.any_docker]
