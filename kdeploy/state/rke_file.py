"""Reads RKE's state."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm

from kdeploy.pki import certificates as pki
from kdeploy.state.model import EncryptionKey
from kdeploy.support import text_files
from kdeploy.support.errors import InputError
from kdeploy.support.yaml_reader import tree, values

AUTHORITIES = {"cluster": "kube-ca", "front-proxy": "kube-apiserver-requestheader-ca"}
_SIGNER = "kube-service-account-token"
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Encryption:
    """The `resources` of an EncryptionConfiguration; none where Secrets are plain."""

    resources: tuple[dict[str, Any], ...] = field(default=(), repr=False)

    @classmethod
    def parse(cls, text: str) -> "Encryption":
        try:
            settings: Any = next(map(values.as_kubectl_reads, tree.documents(text, values.GENEROUS)), {})
            found = cls(tuple(settings.get("resources") or ()))
            _ = found.keys, found.mode
        except _MALFORMED:
            raise ValueError("its encryption settings cannot be read") from None
        return found

    @property
    def keys(self) -> tuple[EncryptionKey, ...]:
        return tuple(
            EncryptionKey(name=key["name"], secret=key["secret"], provider=kind)
            for resource in self.resources
            for provider in resource["providers"]
            for kind in ("aescbc", "secretbox")
            for key in (provider.get(kind) or {}).get("keys", ())
        )

    @property
    def mode(self) -> str:
        """The encryption mode in the state's words.

        RKE may have stopped while rotating the key or turning encryption off.
        """
        if not self.resources:
            return "off"
        kinds = [kind for provider in self.resources[0]["providers"] for kind in provider]
        if [resource["resources"] for resource in self.resources] != [["secrets"]] or not self.keys:
            return "custom"
        if kinds == ["aescbc", "identity"]:
            return "on" if len(self.keys) == 1 else "writing"
        return "reading" if kinds == ["identity", "aescbc"] else "custom"


@dataclass(frozen=True)
class RkeState:
    name: str
    version: str
    """As RKE writes it, such as v1.32.6-rancher1-1."""
    settings: Mapping[str, str]
    """What a live cluster cannot change, by cluster.yml key."""
    providers: Mapping[str, str]
    """By add-on block of cluster.yml."""
    authorities: Mapping[str, pki.KeyPair]
    service_account_key: str = field(repr=False)
    encryption: Encryption
    has_run: bool
    addresses: Mapping[str, str] = field(default_factory=dict)
    """By node, what RKE tells the others to reach it at."""

    @property
    def addon_blocks(self) -> tuple[str, ...]:
        return tuple(block for block, provider in self.providers.items() if provider != "none")

    def unusable_keys(self) -> list[str]:
        names = [
            entry
            for name, entry in AUTHORITIES.items()
            if not _is_key(self.authorities[name].key, self.authorities[name].cert)
        ]
        names += [] if _is_key(self.service_account_key) else [_SIGNER]
        return names + [f"encryption key {key.name}" for key in self.encryption.keys if not _is_aes(key)]


def parse(content: bytes, label: str) -> RkeState:
    try:
        document = json.loads(text_files.decode(content))
        current = document.get("currentState") or {}
        has_run = bool(current.get("certificatesBundle"))
        return _of(current if has_run else document["desiredState"], has_run)
    except json.JSONDecodeError as error:
        problem = f"it is not valid JSON at line {error.lineno}"
    except text_files.UnreadableError as error:
        problem = f"it {error}"
    except KeyError as error:
        problem = f"it has no {error.args[0]}"
    except _MALFORMED:
        problem = "it does not have the structure of an .rkestate file"
    raise InputError(
        f"{label} is not an RKE state: {problem}",
        code="bad_rke_state",
        remedy=(
            "Use --from to give another copy of RKE's state: an .rkestate file, an RKE snapshot, or "
            "`cluster` to read it from the running cluster."
        ),
    )


def _of(state: dict[str, Any], has_run: bool) -> RkeState:
    bundle = state["certificatesBundle"]

    def text(path: str, default: str = "") -> str:
        value: Any = state.get("rkeConfig")
        for key in path.split("."):
            value = (value or {}).get(key)
        return str(value or default)

    def pair(name: str) -> pki.KeyPair:
        entry = bundle.get(name) or {}
        return pki.KeyPair(entry.get("certificatePEM", "").strip() + "\n", str(entry.get("keyPEM", "")))

    plugin = text("network.plugin", "canal")
    return RkeState(
        name=text("clusterName", "local"),
        version=_deployed_version(text("kubernetesVersion"), text("systemImages.kubernetes")),
        settings={
            "network.plugin": plugin,
            "services.etcd.external_urls": "set" if text("services.etcd.externalUrls") else "not set",
            "services.etcd.path": text("services.etcd.path", "/registry"),
            "services.kube-api.service_cluster_ip_range": text(
                "services.kubeApi.serviceClusterIpRange", "10.43.0.0/16"
            ),
            "services.kube-controller.cluster_cidr": text(
                "services.kubeController.clusterCidr", "10.42.0.0/16"
            ),
            "services.kubelet.cluster_dns_server": text("services.kubelet.clusterDnsServer", "10.43.0.10"),
            "services.kubelet.cluster_domain": text("services.kubelet.clusterDomain", "cluster.local"),
        },
        providers={
            "network": plugin,
            "dns": text("dns.provider", "coredns"),
            "ingress": text("ingress.provider", "nginx"),
            "monitoring": text("monitoring.provider", "metrics-server"),
        },
        authorities={name: pair(entry) for name, entry in AUTHORITIES.items()},
        # Very old clusters sign their tokens with the API server's key.
        service_account_key=pair(_SIGNER if _SIGNER in bundle else "kube-apiserver").key,
        encryption=Encryption.parse(str(state.get("encryptionConfig") or "")),
        has_run=has_run,
        addresses={
            str(node.get("hostnameOverride") or node["address"]).lower(): str(
                node.get("internalAddress") or node["address"]
            )
            for node in (state.get("rkeConfig") or {}).get("nodes") or ()
        },
    )


def _deployed_version(named: str, image: str) -> str:
    """Return the version that RKE runs, which its image decides. The state's own may merely be RKE's default."""
    tagged = re.search(r":(v\d+\.\d+\.\d+)(-rancher\d+)?[^/]*$", image.partition("@")[0])
    return tagged[1] + (tagged[2] or "") if tagged and not named.startswith(f"{tagged[1]}-") else named


def _is_key(key: str, certificate: str | None = None) -> bool:
    try:
        pki.load_key(key)
        return certificate is None or pki.is_key_of(key, certificate)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return False


def _is_aes(key: EncryptionKey) -> bool:
    try:
        return len(base64.b64decode(key.secret, validate=True)) in (16, 24, 32)
    except ValueError:
        return False
