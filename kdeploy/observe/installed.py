"""Reads what a step would replace: a container's settings, and the content of files."""

import base64
from collections.abc import Collection
from dataclasses import dataclass
from shlex import quote
from typing import Any

from kdeploy.clients.host import Host


@dataclass(frozen=True)
class Installed:
    image: str
    command: tuple[str, ...]
    binds: tuple[str, ...]
    user: str
    env: tuple[str, ...]
    image_env: tuple[str, ...]
    """The part of `env` that came with the image."""


def read_container(host: Host, name: str) -> Installed:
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


def read_files(host: Host, paths: Collection[str]) -> dict[str, str]:
    if not paths:
        return {}
    lines = host.root.run("".join(f"base64 -w 0 <{quote(path)}; echo\n" for path in paths)).splitlines()
    contents = (base64.b64decode(line).decode(errors="replace") for line in lines)
    return dict(zip(paths, contents, strict=True))
