"""Shell completion."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kdeploy.cli.options import DEFAULT_CONFIG
from kdeploy.model.files import ClusterFiles


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"
    POWERSHELL = "powershell"


def completion(
    ctx: typer.Context,
    shell: Annotated[Shell, typer.Argument(metavar="SHELL", help="`bash`, `zsh`, `fish` or `powershell`.")],
) -> None:
    """Print the tab completion script for a shell.

    For example, add `source <(kdeploy completion bash)` to ~/.bashrc.
    """
    from typer.completion import shell_complete

    root = ctx.find_root().command
    raise typer.Exit(shell_complete(root, {}, "kdeploy", "_KDEPLOY_COMPLETE", f"source_{shell}"))


def node_names(ctx: typer.Context, incomplete: str) -> list[str]:
    """Complete a node's name from cluster.yml. If the file cannot be read, offer no names."""
    from kdeploy import config

    files = ClusterFiles(Path(ctx.params.get("config") or DEFAULT_CONFIG))
    nodes = config.read(files.config).nodes if files.has_file else ()
    return [node.name for node in nodes if node.name.startswith(incomplete)]
