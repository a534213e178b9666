"""Commands that work without a cluster: validate, schema and versions."""

import json
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.api.cluster import Cluster
from kdeploy.cli.options import DEFAULT_CONFIG, ConfigPath, Strict
from kdeploy.cli.reporting import Report
from kdeploy.support.errors import InputError, counted


def validate(
    report: Report,
    config: ConfigPath = DEFAULT_CONFIG,
    strict: Strict = False,
    print_merged: Annotated[
        bool,
        typer.Option(
            "--print",
            help="Print the configuration after merging included files and machine lists. Secrets are masked.",
        ),
    ] = False,
    _: Annotated[
        Path | None,
        typer.Option("--state", hidden=True, help="Ignored, so that a script can pass it to every command."),
    ] = None,
) -> None:
    """Check cluster.yml for errors, without connecting to hosts.

    The files that cluster.yml refers to are checked too, and all problems are reported at once.
    """
    from kdeploy.config import reader

    cluster = Cluster(config, strict=strict)
    reading, label = cluster.validate().tolerating_absent_secrets(), cluster.files.label
    report.add(
        nodes=[
            {"name": node.name, "address": node.address, "roles": sorted(node.roles)}
            for node in reading.nodes
        ],
        problems=[problem.to_json(label) for problem in reading.problems],
    )
    if cluster.files.has_file:
        reader.require_file(config)
    warnings = [problem for problem in reading.problems if problem.level == "warning"]
    for problem in warnings:
        report.note(f"Warning: {problem.describe(label)}")
    if reading.errors:
        raise InputError("\n".join(problem.describe(label) for problem in reading.errors), code="bad_config")
    if print_merged:
        report.add(text=(text := reading.merged_text()))
        report.say(text.removesuffix("\n"))
    else:
        report.say(
            f"{label} is valid: {counted(len(reading.nodes), 'node')}, {counted(len(warnings), 'warning')}."
        )


def schema(report: Report) -> None:
    """Print the JSON Schema of cluster.yml, for editors."""
    from kdeploy.config.schema import json_schema

    document = json_schema()
    report.add(schema=document)
    report.say(json.dumps(document, indent=2))


def versions(report: Report) -> None:
    """List the Kubernetes versions that kdeploy can install."""
    from kdeploy import catalogue

    releases, warning = catalogue.releases(), catalogue.default_expiry_warning(date.today())
    report.add(versions=[asdict(release) for release in releases], warnings=[warning] if warning else [])
    report.say(f"{'MINOR':<16}{'INSTALLS':<10}{'END OF LIFE':<20}TESTED")
    for release in releases:
        minor = release.minor + (" (default)" if release.default else "")
        end = release.end_of_life + (" (ended)" if release.has_ended(date.today()) else "")
        report.say(f"{minor:<16}{release.version:<10}{end:<20}{', '.join(release.tested) or 'no'}")
    if warning:
        report.note(f"Warning: {warning}")
