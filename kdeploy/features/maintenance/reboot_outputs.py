"""What the scripts print that follow a host through a reboot."""

from dataclasses import dataclass

from kdeploy.support.script_output import ScriptOutput


@dataclass(frozen=True)
class CommandOutput(ScriptOutput):
    TEMPLATE = "host/command-outcome.sh.j2"

    running: bool
    status: int | None
    """None if the command has not ended by itself."""
    last_lines: tuple[str, ...]


@dataclass(frozen=True)
class RebootRequiredOutput(ScriptOutput):
    TEMPLATE = "host/reboot-required.sh.j2"

    required: bool


@dataclass(frozen=True)
class RebootPendingOutput(ScriptOutput):
    TEMPLATE = "host/reboot-pending.sh.j2"

    pending: bool


@dataclass(frozen=True)
class BootOutput(ScriptOutput):
    TEMPLATE = "host/boot-id.sh.j2"

    boot: str
    """Differs after every reboot."""
