"""Options that several commands share."""

import re
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer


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
    """Refuse a command line that names two cluster files or two states, of which typer would take the last."""
    for flag, remedy in (
        ("--config", "list the others under `include` in it"),
        ("--state", "a cluster has one"),
    ):
        named = {value for word, value in pairwise(words) if word == flag}
        named |= {word.partition("=")[2] for word in words if word.startswith(f"{flag}=")}
        if len(named) > 1:
            raise typer.BadParameter(f"it is given more than once; name one file: {remedy}", param_hint=flag)


ConfigPath = Annotated[
    Path,
    typer.Option(
        "--config", envvar=["KDEPLOY_CONFIG", "RKE_CONFIG"], help="The cluster file, or - for a pipe."
    ),
]
StatePath = Annotated[
    Path | None,
    typer.Option("--state", envvar="KDEPLOY_STATE", help="The state file; NAME.kdstate for NAME.yml."),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="With json, print one JSON document.")]
Strict = Annotated[bool, typer.Option("--strict", help="Treat unknown and duplicate keys as errors.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Answer yes to every question.")]
LockTimeout = Annotated[
    float,
    typer.Option(
        "--lock-timeout",
        parser=seconds,
        metavar="SECONDS",
        help="How long to wait while another run holds the lock.",
    ),
]
AgentAuth = Annotated[bool, typer.Option("--ssh-agent-auth", help="Log in with the SSH agent.")]
SkipChecks = Annotated[
    list[str] | None,
    typer.Option("--skip-check", metavar="NAME", help="Waive a check of the hosts, or `all`; repeat it."),
]
BundlePath = Annotated[
    Path | None, typer.Option("--bundle", metavar="FILE", help="Take images from a file of `images save`.")
]
Limit = Annotated[
    list[str] | None, typer.Option("--limit", metavar="NODE[,NODE]", help="Touch only these nodes or pools.")
]
DrainTimeout = Annotated[
    float | None,
    typer.Option(
        "--drain-timeout", parser=seconds, metavar="SECONDS", help="How long pods may take to leave."
    ),
]
CertDir = Annotated[
    Path | None,
    typer.Option("--cert-dir", help="The folder of requests and certificates; NAME_certs for NAME.yml."),
]
CustomCerts = Annotated[
    bool,
    typer.Option("--custom-certs", help="Use the certificates of an outside authority, from --cert-dir."),
]
# RKE's scripts pass it everywhere, also to commands that do not look at Docker's version.
AnyDocker = Annotated[bool, typer.Option("--ignore-docker-version", hidden=True)]


@dataclass
class Waivers:
    skip: SkipChecks = None
    any_docker: Annotated[
        bool, typer.Option("--ignore-docker-version", help="The same as --skip-check docker-version.")
    ] = False

    def checks(self) -> list[str]:
        return [*(self.skip or ()), *["docker-version"] * self.any_docker]
