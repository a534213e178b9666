"""Which tokens on a host count as old."""

import base64
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from kdeploy.observe import tokens
from kdeploy.pki.tokens import claims_of
from tests.unit.observe.mutants import runs

NOW = 1000
STATE = SimpleNamespace(retired_token_keys=("old",))


def token(key, pod=None, expires=NOW + 1, subject="system:serviceaccount:net:plugin"):
    claims = {"sub": subject, "exp": expires, "kubernetes.io": {"pod": {"uid": pod}} if pod else {}}
    parts = (json.dumps(part).encode() for part in ({"alg": "ES256", "kid": key}, claims))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts) + ".c2lnbmF0dXJl"


def api_with(*names):
    pods = [
        {"metadata": {"uid": n, "name": n, "namespace": "shop"}, "status": {"phase": "Running"}}
        for n in names
    ]
    return SimpleNamespace(items=lambda _: pods, server_time=datetime.fromtimestamp(NOW, UTC))


@runs("host/tokens")
def test_only_a_live_pods_own_token_and_the_networks_count(host):
    held = {
        "stale": token("old", "stale"),
        "renewed": token("new", "renewed"),
        "expired": token("old", "expired", expires=NOW - 1),
        "deleted": token("old", "deleted"),
        "with-a-copy": token("old", "renewed"),
    }
    files = [
        host.write(f"/var/lib/my kubelet/pods/{pod}/volumes/kubernetes.io~projected/api/..1/token", text)
        for pod, text in held.items()
    ]
    volumes = (str(file.parent.parent).replace(" ", r"\040") for file in files)
    host.write("/proc/mounts", "".join(f"tmpfs {volume} tmpfs rw 0 0\n" for volume in volumes))
    host.write("/etc/cni/net.d/current", f"token: {token('new')}\n")
    host.write("/etc/cni/net.d/multus.d/a: b", f'    token: "{token("old", expires=None)}"\n')
    found = tokens.old_tokens(host, api_with("stale", "renewed", "expired", "with-a-copy"), "n1", STATE)
    assert found.pods == ("shop/stale",)
    assert [(path.rpartition("net.d/")[2], space) for path, space in found.network_files.items()] == [
        ("multus.d/a: b", "net")
    ]


@pytest.mark.parametrize(
    "text", ["", "eyJ.eyJ", "W10.W10.x", token("old", subject="ada"), token("old", subject="a:b:c:d")]
)
def test_other_text_is_no_service_accounts_token(text):
    assert claims_of(text) is None
