"""Reads a cluster file and gathers all of its problems, each with its line."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

from kdeploy.config import document
from kdeploy.config.checks import check
from kdeploy.config.checks.files import check_files
from kdeploy.config.checks.images import end_of_life
from kdeploy.config.model import ClusterConfig
from kdeploy.config.nodes import MAX_NODES, Node
from kdeploy.config.placeholders import fingerprints_in
from kdeploy.config.problems import Kind, Problem, error
from kdeploy.config.secret_keys import slots
from kdeploy.config.validation import salvage
from kdeploy.config.written import Written
from kdeploy.support.errors import InputError
from kdeploy.support.text_files import UnreadableError, read_text_file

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

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.level == "error"]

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

    def require(self, file: object) -> ClusterConfig:
        """Return the configuration, or raise an InputError that lists every error."""
        if self.config is None:
            raise InputError(
                "\n".join(problem.describe(file) for problem in self.errors),
                code="bad_config",
                remedy=f"Correct {file}; `kdeploy validate` checks it without connecting to any host.",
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
            remedy="Name the cluster file with --config, or write one with `kdeploy init`.",
        ) from None


def read(
    path: Path | str, *, strict: bool = False, ssh_agent_auth: bool = False, also: Check | None = None
) -> Reading:
    """Read a cluster file. `strict` makes unknown and duplicate keys errors, and `also` adds a check."""
    try:
        text = read_text_file(Path(path))
    except UnreadableError as failure:
        return _unreadable(failure)
    return read_text(text, folder=Path(path).parent, strict=strict, ssh_agent_auth=ssh_agent_auth, also=also)


def read_text(
    text: str,
    *,
    folder: Path = Path(),
    strict: bool = False,
    ssh_agent_auth: bool = False,
    also: Check | None = None,
) -> Reading:
    """The same as `read`, for the text of a file in `folder`."""
    try:
        parsed = _parse(text)
    except UnreadableError as failure:
        return _unreadable(failure)
    holders = parsed.anchor_holders() - ClusterConfig.attributes().keys()
    data = {key: value for key, value in parsed.data.items() if key not in holders and key[:2] != "x-"}
    if ssh_agent_auth:
        data["ssh_agent_auth"] = True

    result = salvage(data, folder)
    mistyped = {problem.key for problem in parsed.problems if problem.level == "error"}
    problems = parsed.problems + [problem for problem in result.problems if problem.key not in mistyped]
    if result.config:
        found = check(result.config, rejected=result.rejected) + check_files(result.config)
        found += _placeholder_problems(result.written) if fingerprints_in(text) else []
        for problem in (*found, *(also(result.config) if also else ())):
            key = result.written_key(problem.key)
            if not _is_under(key, result.rejected | mistyped):
                problems.append(replace(problem, key=key))

    problems = [replace(problem, line=problem.line or parsed.line_of(problem.key)) for problem in problems]
    if strict:
        problems = [
            replace(problem, level="error") if problem.kind in (Kind.UNKNOWN, Kind.DUPLICATE) else problem
            for problem in problems
        ]
    problems = _capped(problems)
    problems.sort(key=lambda problem: (problem.line is None, problem.line))
    usable = all(problem.level == "warning" for problem in problems)
    nodes = result.config.nodes if result.config else ()
    return Reading(result.config if usable else None, nodes, problems, result.config, result.written)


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
            raise InputError("a model has its own `ssh_agent_auth`", remedy="Set it there.")
        problems = [*check(given), *check_files(given), *(also(given) if also else ())]
        usable = all(problem.level == "warning" for problem in problems)
        return Reading(given if usable else None, given.nodes, problems, given, Written.of_model(given))
    try:
        text = json.dumps(dict(given), default=os.fspath, ensure_ascii=False)
    except (TypeError, ValueError) as failure:
        return _unreadable(UnreadableError(f"holds a value that a cluster file cannot: {failure}"))
    reading = read_text(text, folder=folder, strict=strict, ssh_agent_auth=ssh_agent_auth, also=also)
    return replace(reading, problems=[replace(problem, line=None) for problem in reading.problems])


def _placeholder_problems(written: Written) -> list[Problem]:
    """Refuse the placeholders that `history show` leaves for secrets, so that none is applied as a value."""
    return [
        error(slot.key, "holds a placeholder from `kdeploy history show`; put the real value in its place")
        for slot in slots(written.settings)
        if isinstance(slot.value, str) and fingerprints_in(slot.value)
    ]


def _parse(text: str) -> document.Document:
    """Parse the text, and refuse one that is plainly not a cluster file."""
    # Counting keys is instant, where parsing that many nodes takes seconds.
    counts = (len(re.findall(rf"(?m)^[^#\n]*?\b{key}[\"']?:", text)) for key in ("address", "role"))
    if all(count > MAX_NODES + 1 for count in counts):
        raise UnreadableError(f"has more than {MAX_NODES:,} nodes, the most that Kubernetes supports")
    inventory_advice = "if it is an Ansible inventory, convert it with `kdeploy init --from-inventory`"
    if re.match(r"(?:[ \t]*(?:[#;].*)?\r?\n)*\[[\w:-]+\][ \t]*\r?\n", text):
        raise UnreadableError(f"is an INI file, not YAML; {inventory_advice}")
    parsed = document.parse(text)
    if parsed.data is None:
        raise UnreadableError("is empty; `kdeploy init` writes a file to start from")
    if not isinstance(parsed.data, dict) or ("all" in parsed.data and "nodes" not in parsed.data):
        raise UnreadableError(f"is not a cluster file, which has a `nodes:` list; {inventory_advice}", 1)
    return parsed


def _capped(problems: list[Problem]) -> list[Problem]:
    """Shorten a long list of problems. Errors are kept first, then the typos that may explain a deletion."""
    if len(problems) <= MOST_PROBLEMS:
        return problems
    ranked = sorted(problems, key=lambda p: (p.level != "error", p.kind is Kind.ABSENT, not p.meant))
    rest = ranked[MOST_PROBLEMS:]
    summary = Problem(rest[0].level, "", None, f"and {len(rest):,} more problems", rest[0].kind)
    return [*ranked[:MOST_PROBLEMS], summary]


def _is_under(key: str, parents: set[str]) -> bool:
    return any(key.rsplit(".", cut)[0] in parents for cut in range(key.count(".") + 1))


def _unreadable(failure: UnreadableError) -> Reading:
    return Reading(None, (), [Problem("error", "", failure.line, str(failure), Kind.SYNTAX)])
