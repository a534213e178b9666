"""The `files` list: the user's own files on the hosts."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ModelWrapValidatorHandler,
    ValidationInfo,
    model_validator,
)

from kdeploy.config.fields import (
    REFERENCE_SCHEMA,
    AbsentSecretError,
    Block,
    Choice,
    Items,
    Text,
    local_path,
    note_reference,
    reference_key,
    referenced_text,
    setting,
    spelled,
)
from kdeploy.config.nodes import Node, PoolName, RoleName
from kdeploy.config.problems import shown

_MAX_FILE_BYTES = 2**20
_MANAGED_BY_KDEPLOY = "kdeploy manages that path"
# Each also stands for everything below it, and holds under any `prefix_path`.
_REFUSED_PATHS = {
    **dict.fromkeys(
        ("/etc/kdeploy", "/opt/kdeploy", "/opt/cni/bin", "/etc/crictl.yaml"), _MANAGED_BY_KDEPLOY
    ),
    **dict.fromkeys(("*/var/lib/kdeploy", "*/var/lib/etcd", "*/var/lib/etcd-snapshots"), _MANAGED_BY_KDEPLOY),
    **dict.fromkeys(
        ("/etc/systemd/system/kdeploy-*", "/etc/*/kdeploy.*", "/etc/*/*-kdeploy.*"), _MANAGED_BY_KDEPLOY
    ),
    "*/var/lib/kubelet": "the kubelet manages that folder; only seccomp/ and config.json in it are allowed",
    "/etc/containerd/conf.d": "to add a container runtime, use `runtime_handlers` in a pool",
    **dict.fromkeys(("/run", "/var/run", "/proc", "/sys", "/dev"), "files there do not survive a reboot"),
}
_ALLOWED_PATHS = ("*/var/lib/kubelet/seccomp/*", "*/var/lib/kubelet/config.json")
Reader = Choice[
    Literal["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"]
]


def _path(text: str) -> str:
    """Validate a file's path on the hosts, and refuse the places that kdeploy or the system manages."""
    parts = text.split("/")
    if parts[0] or any(part in ("", ".", "..") or len(part.encode()) > 200 for part in parts[1:]):
        raise ValueError(f"{shown(text)} must be a file's absolute path, without . or .. in it")
    if not text.isprintable() or "\\" in text or text != text.strip():
        raise ValueError(
            f"{shown(text)} must not contain a line break, a tab or a backslash, or end in a space"
        )
    for pattern, cause in (
        () if any(fnmatchcase(text, allowed) for allowed in _ALLOWED_PATHS) else _REFUSED_PATHS.items()
    ):
        if fnmatchcase(f"{text}/", f"{pattern}/*"):
            raise ValueError(f"you cannot put a file at {shown(text)}: {cause}")
    return text


def file_content(value: Any, info: ValidationInfo) -> str:
    """Return a file's content, given in place or by reference.

    Unlike a password, a file keeps its line ends.
    """
    if isinstance(value, dict) and value.keys() == {"file"}:
        path = local_path(value["file"], info)
        try:
            with path.open("rb") as source:
                text = source.read(_MAX_FILE_BYTES + 4).decode()
        except OSError as error:
            kind = AbsentSecretError if isinstance(error, FileNotFoundError) else ValueError
            raise kind(f"{path} cannot be read: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 text of at most 1 MiB") from None
        note_reference(info, reference_key(value, exact=True), text)
    else:
        text = referenced_text(value, info)
    if len(text.encode()) > _MAX_FILE_BYTES:
        raise ValueError("is larger than 1 MiB")
    return text


def _mode(text: str) -> str:
    if not (digits := re.fullmatch(r"(?:0o?)?([0-7]{3})", text)):
        raise ValueError(f'{shown(text)} is not a mode such as "0644"')
    return f"0{digits[1]}"


def _owner(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,31}(:\w[\w.-]{0,31})?", text, re.ASCII):
        raise ValueError(f"{shown(text)} is not USER or USER:GROUP, by name or number")
    return text


class HostFile(Block):
    MAY_BE_EMPTY_TEXT = ("content",)

    path: Annotated[Text, AfterValidator(_path)] = setting(..., "The absolute path of the file on the hosts.")
    content: Annotated[str, BeforeValidator(file_content), REFERENCE_SCHEMA] = setting(
        ...,
        "The content of the file: inline text, `{file: PATH}` for a file on your machine, or `{env: "
        "NAME}`. At most 1 MiB of UTF-8 text.",
        repr=False,
    )
    mode: Annotated[str, spelled(_mode)] = setting(
        "", "The file's permissions, in octal. If unset, 0600 for a `secret` file and 0644 for any other."
    )
    owner: Annotated[str, spelled(_owner)] = setting(
        "root:root", "The file's owner, as `USER` or `USER:GROUP`, by name or numeric ID."
    )
    secret: bool | None = setting(
        None,
        "Hide the content in plans and logs. If unset, a file is secret if `content` comes from `{file: "
        "PATH}` or `{env: NAME}`, if it holds a private key, or if `mode` is not world-readable.",
    )
    roles: Items[RoleName] = setting(
        (), "Write the file only to nodes that have one of these roles. If unset, the role does not matter."
    )
    pools: Items[PoolName] = setting(
        (), "Write the file only to nodes in one of these pools. If unset, the pool does not matter."
    )
    restarts: Items[Reader] = setting(
        (),
        "Components to restart when the file changes. A component whose flags, settings or environment "
        "name the file or its folder restarts without being listed.",
    )

    @model_validator(mode="wrap")
    @classmethod
    def _resolve(cls, data: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        """Work out `secret` and `mode` where the user left them unset."""
        file = build(data)
        if file.secret is None:
            is_private = bool(file.mode) and not int(file.mode, 8) & 0o004
            file._settle(
                secret=is_private or isinstance(data["content"], dict) or "PRIVATE KEY" in file.content
            )
        file._settle(mode=file.mode or ("0600" if file.secret else "0644"))
        return file

    def goes_to(self, node: Node) -> bool:
        """Return whether a node gets this file, going by its roles and its pool."""
        has_role = not self.roles or bool(node.roles.intersection(self.roles))
        return has_role and (not self.pools or node.pool in self.pools)
