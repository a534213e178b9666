"""Writes containerd's config.toml: kdeploy's own settings, over those that others' drop-ins bring.

kdeploy merges the drop-ins itself, for every containerd. An import would override our settings, and
containerd refuses some imports whose format is newer than that of the importing file.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import tomli_w

from kdeploy.catalogue import Version
from kdeploy.config.pools import RUNC_SHIM, RuntimeHandler
from kdeploy.desired import layout
from kdeploy.desired.model import merged
from kdeploy.model.observed import Facts, Json

# containerd 1 has all Kubernetes settings in the first of these plugins. containerd 2 spreads them over all three.
_CRI = "io.containerd.grpc.v1.cri"
_CRI_RUNTIME = "io.containerd.cri.v1.runtime"
_CRI_IMAGES = "io.containerd.cri.v1.images"
_SERVER_KEYS = (
    *("disable_tcp_service", "stream_server_address", "stream_server_port", "stream_idle_timeout"),
    *("enable_tls_streaming", "x509_key_pair_streaming"),
)
_IMAGE_KEYS = (
    *("registry", "image_decryption", "max_concurrent_downloads", "image_pull_progress_timeout"),
    *("image_pull_with_sync_fs", "stats_collect_period"),
)
# containerd 1 has these in the plugin's `containerd` table.
_SNAPSHOT_KEYS = ("snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers")
# From format 4 a daemon's sockets are plugins, and a copy of the defaults names those of Docker's containerd.
_SOCKET_PLUGINS = "io.containerd.server."
_SECTIONS = ("proxy_plugins", "stream_processors")


@dataclass(frozen=True)
class Settings:
    """containerd's settings, grouped as containerd 2 groups them."""

    runtime: Json = field(default_factory=dict)
    images: Json = field(default_factory=dict)
    rest: Json = field(default_factory=dict)
    """The top level of the file, with the other plugins."""

    def overridden_by(self, other: "Settings") -> "Settings":
        """Return these settings merged with `other`, which wins."""
        return Settings(
            merged(self.runtime, other.runtime),
            merged(self.images, other.images),
            merged(self.rest, other.rest),
        )

    @property
    def has_registry_secrets(self) -> bool:
        return any(_table(self.images, "registry").get(key) for key in ("configs", "auths", "headers"))

    def as_toml(self, containerd: Version) -> str:
        """Return the text of config.toml, in the format of that containerd version."""
        if containerd.major >= 2:
            version, plugins = 3, {_CRI_RUNTIME: self.runtime, _CRI_IMAGES: self.images}
        else:
            images = _only(self.images, _IMAGE_KEYS) | {
                "sandbox_image": self.images["pinned_images"]["sandbox"],
                "containerd": _only(self.images, _SNAPSHOT_KEYS),
            }
            version, plugins = 2, {_CRI: merged(self.runtime, images)}
        return tomli_w.dumps({"version": version} | merged(self.rest, {"plugins": plugins}))


def own_settings(
    facts: Facts,
    *,
    root: str,
    pause_image: str,
    registries_dir: str,
    logins: Mapping[str, tuple[str, str]],
    handlers: Sequence[RuntimeHandler],
) -> Settings:
    """Return the settings that kdeploy decides. `logins` has the user and the password by registry."""
    has_bin_dirs = facts.containerd_version >= (2, 1, 0)
    runtime = {
        "restrict_oom_score_adj": not facts.may_raise_limits,
        # containerd 2's defaults, so that a pod behaves alike on containerd 1.
        "enable_unprivileged_ports": True,
        "enable_unprivileged_icmp": True,
        **({"enable_cdi": True} if facts.containerd_version.major < 2 else {}),
        "containerd": {
            "runtimes": {
                "runc": {"runtime_type": RUNC_SHIM, "options": {"SystemdCgroup": True}},
                **{handler.name: _handler_table(handler) for handler in handlers},
            }
        },
        "cni": {
            **({"bin_dirs": ["/opt/cni/bin"]} if has_bin_dirs else {"bin_dir": "/opt/cni/bin"}),
            "conf_dir": "/etc/cni/net.d",
        },
    }
    registry: Json = {"config_path": registries_dir}
    if logins:
        registry["configs"] = {
            host: {"auth": {"username": user, "password": password}}
            for host, (user, password) in logins.items()
        }
    rest = {
        "root": root,
        "state": f"{layout.RUN_DIR}/containerd",
        "imports": [],
        "grpc": {"address": layout.RUNTIME_SOCKET},
        "plugins": {
            "io.containerd.internal.v1.opt": {"path": f"{root}/opt"},
            "io.containerd.nri.v1.nri": {"socket_path": f"{layout.RUN_DIR}/nri.sock"},
        },
    }
    return Settings(runtime, {"pinned_images": {"sandbox": pause_image}, "registry": registry}, rest)


def from_drop_ins(drop_ins: Mapping[str, Json | str]) -> Settings:
    """Merge the drop-ins in the order of their names. Planning refuses those that are not TOML."""
    readable = (content for _, content in sorted(drop_ins.items()) if not isinstance(content, str))
    settings = reduce(Settings.overridden_by, map(_read_drop_in, readable), Settings())
    return replace(settings, runtime=_with_systemd_cgroups(settings.runtime))


def _handler_table(handler: RuntimeHandler) -> Json:
    """Return a runtime handler's table in config.toml."""
    binary = {"BinaryName": handler.binary} if handler.binary else {}
    like_runc = {"SystemdCgroup": True} if handler.type == RUNC_SHIM else {}
    user_options = {key: value for key, value in handler.options.items() if value is not None}
    return {"runtime_type": handler.type, "options": binary | like_runc | user_options}


def _read_drop_in(drop_in: Json) -> Settings:
    """Read a drop-in of any format, less what would contradict kdeploy's settings.

    Installers often copy every default of Docker's containerd beside the handler that they add.
    """
    plugins = _table(drop_in, "plugins")
    cri = merged(_table(plugins, "cri"), _table(plugins, _CRI))  # format 1 has short names
    containerd = _table(cri, "containerd")
    runtime = _without(cri, (*_SERVER_KEYS, *_IMAGE_KEYS, "sandbox_image"))
    runtime = merged(
        runtime | {"containerd": _without(containerd, _SNAPSHOT_KEYS)}, _table(plugins, _CRI_RUNTIME)
    )
    images = merged(_only(cri, _IMAGE_KEYS) | _only(containerd, _SNAPSHOT_KEYS), _table(plugins, _CRI_IMAGES))
    others = {
        name: table
        for name, table in _without(plugins, (_CRI_RUNTIME, _CRI_IMAGES)).items()
        if "." in name and not name.startswith(_SOCKET_PLUGINS)
    }
    return Settings(
        # containerd refuses `bin_dir` beside `bin_dirs`, and `mirrors` beside `config_path`.
        runtime | {"cni": _without(_table(runtime, "cni"), ("bin_dir", "bin_dirs"))},
        images | {"registry": _without(_table(images, "registry"), ("mirrors",))},
        _only(drop_in, _SECTIONS) | {"plugins": others | {_CRI: _only(cri, _SERVER_KEYS)}},
    )


def _with_systemd_cgroups(runtime: Json) -> Json:
    """Give every runc handler the systemd driver. The kubelet takes its own from the default handler."""
    handlers = _table(_table(runtime, "containerd"), "runtimes")
    changes = {
        name: {"options": {"SystemdCgroup": True}}
        for name in handlers
        if _table(handlers, name).get("runtime_type") == RUNC_SHIM
    }
    changed: Json = merged(runtime, {"containerd": {"runtimes": changes}})
    return changed


def _table(parent: Json, key: str) -> Json:
    """Return a TOML table by its key, or an empty one if the key is missing or holds something else."""
    found = parent.get(key)
    return found if isinstance(found, dict) else {}


def _only(table: Json, keys: Iterable[str]) -> Json:
    return {key: table[key] for key in keys if key in table}


def _without(table: Json, keys: Sequence[str]) -> Json:
    return {key: value for key, value in table.items() if key not in keys}
