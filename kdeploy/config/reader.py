"""Reads a cluster file and gathers all of its problems, each with its line."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

from kdeploy.config import composition, unresolved
from kdeploy.config.checks import check
from kdeploy.config.checks.files import check_files
from kdeploy.config.checks.images import end_of_life
from kdeploy.config.model import ClusterConfig
from kdeploy.config.nodes import Node
from kdeploy.config.problems import Kind, Problem, UnreadableConfigError, with_parents
from kdeploy.config.recording import masked
from kdeploy.config.sources import Sources
from kdeploy.config.validation import salvage, without
from kdeploy.config.written import Settings, Written
from kdeploy.config.yaml_writer import as_yaml
from kdeploy.support.errors import InputError
from kdeploy.support.text_files import UnreadableError, read_text_file
from kdeploy.support.yaml_reader.tree import Unquoted

MOST_PROBLEMS = 100
_LOGIN = re.compile(r"(private_registries|charts|load_balancer\.peers)\.\d+\.(user|password|values)")
Check = Callable[[ClusterConfig], Iterable[Problem]]


@dataclass(frozen=True)
class Reading:
    config: ClusterConfig | None
    """None when there is any error."""
    nodes: tuple[Node, ...]
    problems: list[Problem]
    salvaged: ClusterConfig | None = field(default=None, repr=False)
    """Whatever was valid."""
    written: Written = field(default_factory=lambda: Written({}), repr=False)
    """The settings that `salvaged` was built from."""
    sources: Sources | None = field(default=None, repr=False)
    """The files that it came from. None for a model, and if one of them cannot be read."""
    known_settings: Settings = field(default_factory=dict, repr=False)
    """The merged settings without unknown keys. Unlike `written`, they keep what this machine cannot resolve."""

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.level == "error"]

    def merged_text(self) -> str:
        """Return the configuration as one cluster file, with its secrets masked."""
        return as_yaml(masked(self.known_settings))

    def tolerating_absent_secrets(self) -> "Reading":
        """Turn errors about absent secrets into warnings, to check a file on a machine that lacks them."""
        problems = [replace(p, level="warning") if p.kind is Kind.ABSENT else p for p in self.problems]
        return replace(self, problems=problems)

    def without_absent_logins(self) -> "Reading":
        """Accept the file if all that this machine lacks is registries' logins and charts' secrets."""
        if self.config or not all(p.kind is Kind.ABSENT and _LOGIN.fullmatch(p.key) for p in self.errors):
            return self
        return replace(self.tolerating_absent_secrets(), config=self.salvaged)

    def noting_end_of_life(self) -> "Reading":
        """Add a warning if the file's Kubernetes version is no longer supported upstream."""
        notes = end_of_life(self.config, date.today()) if self.config else []
        return replace(self, problems=[*self.problems, *notes])

    def require_nodes(self, file: object, *more_keys: str) -> None:
        """Raise the errors that leave the list of nodes, or one of `more_keys`, in doubt."""
        needed = {"", "nodes", *composition.KEYS, *more_keys}
        errors = [p for p in self.errors if not self.salvaged or needed & {p.key.partition(".")[0], *p.meant}]
        if errors:
            replace(self, config=None, problems=errors).require(file)

    def require(self, file: object) -> ClusterConfig:
        """Return the configuration, or raise an InputError that lists every error."""
        if self.config is None:
            raise InputError(
                "\n".join(problem.describe(file) for problem in self.errors),
                code="bad_config",
                remedy="Fix the config file. `kdeploy validate` checks it without connecting to any host.",
            )
        return self.config


def load(
    path: Path | str, *, strict: bool = False, ssh_agent_auth: bool = False
) -> tuple[ClusterConfig, list[Problem]]:
    """Return the configuration and its warnings, or raise an InputError that lists every error."""
    require_file(Path(path))
    reading = read(path, strict=strict, ssh_agent_auth=ssh_agent_auth)
    return reading.require(path), reading.problems


def require_file(path: Path) -> None:
    """Raise an InputError if there is no cluster file at `path`."""
    try:
        path.stat()
    except OSError as failure:
        raise InputError(
            f"{path}: {failure.strerror}",
            code="bad_config",
            remedy="Give the path of your cluster.yml with --config, or create one with `kdeploy init`.",
        ) from None


def read(
    path: Path | str, *, strict: bool = False, ssh_agent_auth: bool = False, also: Check | None = None
) -> Reading:
    """Read a cluster file. `strict` makes unknown and duplicate keys errors, and `also` adds a check."""
    path = Path(path)
    try:
        text = read_text_file(path)
    except UnreadableError as failure:
        return unreadable(failure)
    return read_text(
        text, folder=path.parent, path=path, strict=strict, ssh_agent_auth=ssh_agent_auth, also=also
    )


def read_text(
    text: str,
    *,
    folder: Path = Path(),
    path: Path | None = None,
    strict: bool = False,
    ssh_agent_auth: bool = False,
    also: Check | None = None,
) -> Reading:
    """The same as `read`, for the text of a file in `folder`."""
    try:
        sources = Sources.read(text, folder, path)
    except UnreadableConfigError as failure:
        return Reading(None, (), _capped(failure.problems))
    data = sources.settings | ({"ssh_agent_auth": Unquoted("true")} if ssh_agent_auth else {})

    result = salvage(data, folder, sources.anchored)
    early = [*sources.problems, *map(sources.locate, unresolved.problems(data))]
    mistyped = {problem.key for problem in early if problem.level == "error"}
    found = [problem for problem in result.problems if problem.key not in mistyped]
    if result.config:
        checked = check(result.config, rejected=result.rejected) + check_files(result.config)
        for problem in (*checked, *(also(result.config) if also else ())):
            key = result.written_key(problem.key)
            if not _is_under(key, result.rejected) and not _is_under(key, mistyped):
                found.append(replace(problem, key=key))

    problems = _each_once([*early, *map(sources.locate, found)])
    if strict:
        problems = [
            replace(problem, level="error") if problem.kind in (Kind.UNKNOWN, Kind.DUPLICATE) else problem
            for problem in problems
        ]
    problems = _capped(problems)
    problems.sort(key=lambda problem: (problem.line is None, str(problem.file or ""), problem.line))
    usable = result.config if all(problem.level == "warning" for problem in problems) else None
    nodes = result.config.nodes if result.config else ()
    known = without(data, result.unknown)
    return Reading(usable, nodes, problems, result.config, result.written, sources, known)


def read_given(
    given: ClusterConfig | Mapping[str, Any],
    folder: Path,
    *,
    strict: bool,
    ssh_agent_auth: bool,
    also: Check | None = None,
) -> Reading:
    """Check a script's mapping or model as a file would be checked."""
    if isinstance(given, ClusterConfig):
        if ssh_agent_auth and not given.ssh_agent_auth:
            raise InputError(
                "`ssh_agent_auth` cannot be passed together with a ClusterConfig object",
                remedy="Set `ssh_agent_auth` in the ClusterConfig instead.",
            )
        problems = [*check(given), *check_files(given), *(also(given) if also else ())]
        usable = all(problem.level == "warning" for problem in problems)
        written = Written.of_model(given)
        return Reading(
            given if usable else None, given.nodes, problems, given, written, None, written.settings
        )
    try:
        text = json.dumps(dict(given), default=os.fspath, ensure_ascii=False)
    except (TypeError, ValueError) as failure:
        return unreadable(UnreadableError(f"holds a value that cannot be written in cluster.yml: {failure}"))
    reading = read_text(text, folder=folder, strict=strict, ssh_agent_auth=ssh_agent_auth, also=also)
    return replace(reading, problems=[p if p.file else replace(p, line=None) for p in reading.problems])


def _each_once(problems: list[Problem]) -> list[Problem]:
    """Keep one of the problems that several nodes have with the same key of `node_defaults`."""
    first: dict[object, Problem] = {}
    for problem in problems:
        first.setdefault((problem.describe(""), problem.level), problem)
    return list(first.values())


def _capped(problems: list[Problem]) -> list[Problem]:
    """Shorten a long list of problems. Errors are kept first, then the typos that may explain a deletion."""
    if len(problems) <= MOST_PROBLEMS:
        return problems
    ranked = sorted(problems, key=lambda p: (p.level != "error", p.kind is Kind.ABSENT, not p.meant))
    rest = ranked[MOST_PROBLEMS:]
    summary = Problem(rest[0].level, "", None, f"and {len(rest):,} more problems", rest[0].kind)
    return [*ranked[:MOST_PROBLEMS], summary]


def _is_under(key: str, parents: set[str]) -> bool:
    return not parents.isdisjoint(with_parents(key))


def unreadable(failure: UnreadableError) -> Reading:
    """Return the reading of a cluster file that cannot be read at all."""
    return Reading(None, (), UnreadableConfigError.of(failure).problems)
