"""Keeps the placeholder of a value that this machine cannot find from ever reaching a host."""

import base64
from collections.abc import Iterable, Iterator

from kdeploy.config.placeholders import fingerprints_in, placeholder
from kdeploy.desired.model import Container, Setup
from kdeploy.engine.applied_config import AppliedConfig
from kdeploy.plan import actions
from kdeploy.plan.graph import Plan
from kdeploy.support.errors import RefusedError

Part = Container | Setup
NO_CERTIFICATE = placeholder("0" * 16)
"""Stands in for a certificate or a key that the state no longer has."""
_IN_A_KUBECONFIG = base64.b64encode(NO_CERTIFICATE.encode()).decode()


def placeholders_in(part: Part) -> list[str]:
    """List the fingerprints of the missing values that a container or a set-up would be made with."""
    texts = (*part.command, *part.env, *part.binds) if isinstance(part, Container) else (part.apply,)
    contents = [file.content for file in part.files]
    lacks_certificate = any(_IN_A_KUBECONFIG in content for content in contents)
    return fingerprints_in(*texts, *contents, NO_CERTIFICATE if lacks_certificate else "")


def parts_written_by(plan: Plan) -> Iterator[tuple[str | None, Part]]:
    """Yield each container that a plan starts and each set-up that it applies, with its node."""
    for step in plan.steps:
        match step.action:
            case actions.StartsContainer(container=container):
                yield step.node, container
            case actions.ApplySetup(setup=setup) | actions.PlaceFiles(setup=Setup() as setup):
                yield step.node, setup


def require_values(applied: AppliedConfig | None, parts: Iterable[tuple[str | None, Part]]) -> None:
    """Refuse to put any of these parts on its node if it holds a placeholder."""
    for node, part in parts if applied else ():
        if applied and (marks := placeholders_in(part)):
            raise missing_value(
                applied.missing_keys(marks), f"{part.name} has to be set up again on this node", node
            )


def missing_value(keys: list[str], need: str, node: str | None = None) -> RefusedError:
    """Return the error for values of these keys that are gone. Without keys, it is a certificate that is."""
    named = ", ".join(f"`{key}`" for key in keys)
    cause = (
        f"the value that was last applied for {named} is not available on this machine"
        if keys
        else "the last `up` has not finished"
    )
    remedy = (
        "Restore that value in cluster.yml, or in the file or variable that it refers to. Or run"
        if keys
        else "Run"
    )
    return RefusedError(
        f"{need}, and {cause}",
        code="applied_value_missing",
        node=node,
        remedy=f"{remedy} `kdeploy up` first. Nothing was changed.",
    )
