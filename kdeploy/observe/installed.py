"""Reads what a step would replace: a container's settings, and the content of files."""

import base64
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from kdeploy.clients.host import Host
from kdeploy.clients.scripts import ask_as_root
from kdeploy.desired.setups import user_files
from kdeploy.support.script_output import ScriptOutput


@dataclass(frozen=True)
class Installed:
    """The settings of a container that exists on a host."""

    image: str
    command: tuple[str, ...]
    binds: tuple[str, ...]
    user: str
    env: tuple[str, ...]
    image_env: tuple[str, ...]
    """The part of `env` that came with the image."""


def read_container(host: Host, name: str) -> Installed:
    """Read a container's settings from the host's Docker."""

    def read(client: Any) -> Installed:
        details = client.inspect_container(name)
        config, image = details["Config"], client.inspect_image(details["Image"])
        return Installed(
            image=config["Image"],
            command=(*(config["Entrypoint"] or ()), *(config["Cmd"] or ())),
            binds=tuple(details["HostConfig"]["Binds"] or ()),
            user=config["User"],
            env=tuple(config["Env"] or ()),
            image_env=tuple((image.get("Config") or {}).get("Env") or ()),
        )

    return host.docker.call(read)


@dataclass(frozen=True)
class FileContentsOutput(ScriptOutput):
    """The contents of the files that were asked for."""

    TEMPLATE = "host/file-contents.sh.j2"

    contents: tuple[str, ...] = field(repr=False)
    """In base64, in the order in which they were asked for."""


@dataclass(frozen=True)
class FilesDriftOutput(ScriptOutput):
    """The paths of the user's `files` that no longer have the content that kdeploy wrote."""

    TEMPLATE = "host/files-drift.sh.j2"

    drifted: tuple[str, ...]


def read_files(host: Host, paths: Collection[str]) -> dict[str, str]:
    """Return each file's content, by path."""
    if not paths:
        return {}
    encoded = ask_as_root(host, FileContentsOutput, paths=paths).contents
    contents = (base64.b64decode(text).decode(errors="replace") for text in encoded)
    return dict(zip(paths, contents, strict=True))


def drifted_files(host: Host) -> tuple[str, ...]:
    """Return the paths of the user's `files` that have been changed on the host."""
    return ask_as_root(host, FilesDriftOutput, directory=user_files.DIRECTORY).drifted
