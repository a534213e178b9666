"""Clusters that exist only as a state file, and kubeconfigs as people have them."""

import json
from datetime import timedelta

import yaml

from kdeploy.pki import certificates as pki
from tests.unit.features.history.operator import Operator, settings

OTHERS = """\
# Mine
apiVersion: v1
kind: Config
current-context: local
preferences: {colors: true}
clusters:
- name: local  # the old one
  cluster:
    server: https://old.example:6443
    insecure-skip-tls-verify: yes
contexts:
- name: local
  context: {cluster: local, user: "no", namespace: "007"}
users:
- name: "no"
  user:
    exec:
      apiVersion: client.authentication.k8s.io/v1
      command: /opt/Zoë/login
      args: ["1.10", 'y']
      interactiveMode: Never
"""
SAVED_AS = {
    "plain": OTHERS.encode(),
    "crlf": OTHERS.replace("\n", "\r\n").encode(),
    "bom": OTHERS.encode("utf-8-sig"),
    "powershell": OTHERS.replace("\n", "\r\n").encode("utf-16"),
    "no last newline": OTHERS.rstrip().encode(),
    "markers": f"---\n{OTHERS}...\n".encode(),
    "json": json.dumps(yaml.safe_load(OTHERS), indent="\t").encode(),
    "anchors": OTHERS.replace("name: local ", "name: &c local ")
    .replace("{cluster: local", "{cluster: *c")
    .encode(),
}


def cluster_in(folder, endpoint="api.example", **keys):
    """With `api_endpoint`, a kubeconfig needs no host."""
    operator = Operator(folder)
    operator.up(settings({"n1": "ecw"}, api_endpoint=endpoint, **keys))
    return operator


def replace_ca(operator):
    """Leave the state as a finished rotation does: no former CA is trusted."""
    store, authority = operator.store, pki.new_authority("new", "ecdsa", timedelta(days=9))
    state = store.state
    admin = pki.new_authority("admin", "ecdsa", timedelta(days=9))
    store.save(
        state.but(
            authorities=state.authorities | {"cluster": authority},
            certificates=state.certificates | {"admin": admin},
        ),
        "cert rotate",
    )


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(0o600)
    return path


def loaded(path):
    content = path.read_bytes()
    return json.loads(content) if content.startswith(b"{") else yaml.safe_load(content)


def without(config, name):
    """A kubeconfig without the entries whose names end in `name`."""
    return {
        key: [entry for entry in value if not entry["name"].endswith(name)]
        if isinstance(value, list)
        else value
        for key, value in config.items()
    }
