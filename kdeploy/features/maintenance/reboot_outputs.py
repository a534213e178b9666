"""What the scripts print that follow a host through a reboot."""

from dataclasses import dataclass

from kdeploy.support.script_output import ScriptOutput


@dataclass(frozen=True)
class CommandOutput(ScriptOutput):
    """How far the user's command has come on a host."""

    TEMPLATE = "host/command-outcome.sh.j2"

    running: bool
    status: int | None
    """None if the command has not ended by itself."""
    last_lines: tuple[str, ...]


@dataclass(frozen=True)
class RebootRequiredOutput(ScriptOutput):
    """Whether a host's updates need a reboot."""

    TEMPLATE = "host/reboot-required.sh.j2"

    required: bool


@dataclass(frozen=True)
class RebootPendingOutput(ScriptOutput):
    """Whether a host has been told to reboot, and has yet to go down."""

    TEMPLATE = "host/reboot-pending.sh.j2"

    pending: bool


@dataclass(frozen=True)
class BootOutput(ScriptOutput):
    """A host's boot ID."""

    TEMPLATE = "host/boot-id.sh.j2"

    boot: str
    """Differs after every reboot."""
