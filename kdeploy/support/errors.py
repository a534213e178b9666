"""Every failure that kdeploy reports. The class decides the exit code; `code` names the cause."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kdeploy.model.results import Result


class KdeployError(Exception):
    """An operation failed."""

    exit_code = 1
    default_code = "failed"
    default_remedy: str | None = None
    result: "Result | None" = None
    """What the operation had planned or done by the time it failed."""

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        node: str | None = None,
        step: str | None = None,
        remedy: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.default_code
        self.node = node
        self.step = step
        self.remedy = remedy or self.default_remedy

    def __str__(self) -> str:
        place = ": ".join(part for part in (self.node, self.step) if part)
        text = f"{place}: {self.message}" if place else self.message
        return f"{text}\n{self.remedy}" if self.remedy else text

    def to_json(self) -> dict[str, str | None]:
        """Return the error as `--output json` shows it."""
        return {
            "code": self.code,
            "message": self.message,
            "node": self.node,
            "step": self.step,
            "remedy": self.remedy,
        }


class TransientError(KdeployError):
    """A failure that can pass by itself: a timeout, a reset, a 5xx or a conflict."""

    default_code = "unavailable"


class RateLimitedError(TransientError):
    """A registry has answered with a rate limit, which may last a long time."""

    default_code = "image_pull"
    default_remedy = (
        "Add credentials for the registry under `private_registries`, use a mirror, or raise "
        "`timeouts.pull` to wait longer."
    )


class InputError(KdeployError):
    """A file, flag or name that the user gave cannot be used."""

    exit_code = 2
    default_code = "bad_input"


class RefusedError(KdeployError):
    """The operation is unsafe, and nothing was changed."""

    exit_code = 3
    default_code = "refused"


class InterruptedRunError(KdeployError):
    """A signal ended the run. Running the same command again continues it."""

    exit_code = 130
    default_code = "interrupted"


def combine(errors: Sequence[KdeployError]) -> KdeployError:
    """Return the first error, with lines added to its message for the other nodes that failed."""
    first = errors[0]
    others = [error for error in errors[1:] if error.node and error.node != first.node]
    if alike := sorted({str(error.node) for error in others if error.code == first.code}):
        first.message += f"\nThe same happened on {', '.join(alike)}."
    for error in [error for error in others if error.code != first.code][:10]:
        first.message += f"\nAlso {error.node}: {error.message.splitlines()[0]}"
    return first


def counted(number: int, noun: str) -> str:
    """Return the number with its noun, such as `1 node` or `3 nodes`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str]) -> str:
    """Join the first five names and count the rest, so that a message never lists a thousand nodes."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
