"""A deletion is refused only where a misspelt key explains it."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from kdeploy.config import read_text
from kdeploy.desired.model import Addon
from kdeploy.features.converge import typo_guard
from kdeploy.model.charts import HelmRelease, Package, ReleaseSeen
from kdeploy.model.objects import AddonChange, Ref
from kdeploy.model.observed import ApiSeen
from kdeploy.plan.actions import ApplyAddon
from kdeploy.plan.chart_changes import Install
from kdeploy.plan.charts import InstallChart
from kdeploy.support.errors import RefusedError
from tests.unit.config.helpers import NODE, config_of
from tests.unit.plan.world import World, make_plan

OIDC = "{issuer_url: 'https://id.example.com', client_id: k}"
FILE = """\
nodes:
  - address: 192.0.2.1
    hostname_override: n1
    user: ops
    role: [controlplane, etcd, worker]
    taints: [{key: a, value: b, effect: PreferNoSchedule}]
network: {plugin: static}
services:
  etcd:
    backup_config:
      interval_hours: 6
      s3backupconfig: {access_key: a, secret_key: b, bucket_name: c, endpoint: s3.test}
ingress: {provider: nginx, default_backend: true}
dns:
  nodelocal: {ip_address: 169.254.20.10}
"""


def check_on_hosts(text, before=FILE):
    world, read = World(), read_text(text)
    world.converge(config_of(before))
    config = read.require("cluster.yml")
    given = world.given(config)
    typo_guard.check(config, read.problems, given, make_plan(given))


def check_with_deletion(addon, text):
    read = read_text(text)
    api = ApiSeen({}, frozenset(), {addon: AddonChange(deleted=(Ref("v1", "Secret", "a", "b"),))})
    plan = SimpleNamespace(steps=[SimpleNamespace(action=ApplyAddon(Addon(addon, ())))])
    given = SimpleNamespace(observed=SimpleNamespace(api=api))
    typo_guard.check(read.require("cluster.yml"), read.problems, given, plan)


@pytest.mark.parametrize(
    ("key", "slip", "deletion"),
    [
        ("taints", "taint", "take taints off n1"),
        ("s3backupconfig", "s3_backup_config", "stop uploading snapshots"),
        ("backup_config", "backup_cofig", "stop uploading snapshots"),
    ],
)
def test_a_slip_that_takes_something_off_a_node_is_refused(key, slip, deletion):
    with pytest.raises(RefusedError, match=f"would {deletion}, and .*{slip}` on line"):
        check_on_hosts(FILE.replace(f" {key}:", f" {slip}:"))


def test_a_slip_elsewhere_does_not_stop_a_deletion_that_is_meant():
    text = FILE.replace(" taints:", " # taints:")
    check_on_hosts(text.replace("nodelocal", "node_local"))
    with pytest.raises(RefusedError, match="stop uploading snapshots"):
        check_on_hosts(text.replace("s3backupconfig", "s3_backup_config"))


@pytest.mark.parametrize(
    ("addon", "other", "key", "slip"),
    [
        ("ingress", "node-local-dns", "ingress", "ingres"),
        ("ingress", "node-local-dns", "default_backend", "default_backed"),
        ("node-local-dns", "ingress", "nodelocal", "node_local"),
    ],
)
def test_a_slip_stops_the_deletion_of_its_own_addon_and_of_no_other(addon, other, key, slip):
    text = FILE.replace(key, slip)
    with pytest.raises(RefusedError, match=f"would delete Secret a/b, and .*{slip}` on line"):
        check_with_deletion(addon, text)
    check_with_deletion(other, text)


@pytest.mark.parametrize(
    ("setting", "slip"),
    [
        ("profile: cis", "profil: cis"),
        ("files: [{path: /a, content: x}]", "file: [{path: /a, content: x}]"),
        (f"authentication: {{oidc: {OIDC}}}", f"authentication: {{odic: {OIDC}}}"),
    ],
)
def test_a_slip_does_not_take_a_guard_a_file_or_a_login_away(setting, slip):
    with pytest.raises(RefusedError, match="looks like a typo"):
        check_on_hosts(FILE + slip, before=FILE + setting)
    check_on_hosts(FILE + slip)


@pytest.mark.parametrize(
    ("key", "text", "complaint"),
    [
        ("values_files", "\n", r"drop size from shop because .*shop\.yaml is empty"),
        ("value_files", "a: 1", "a typo"),
        ("values_files", "# none", None),
    ],
)
def test_an_emptied_or_mistyped_values_file_does_not_drop_a_releases_values(tmp_path, key, text, complaint):
    (tmp_path / "shop.yaml").write_text(text)
    read = read_text(f"{NODE}charts:\n- {{name: shop, chart: {tmp_path}, {key}: [{tmp_path}/shop.yaml]}}")
    release = HelmRelease("default", "shop", Package("shop", "1", {}), {}, (), 1)
    install = Install(release, "", ReleaseSeen("deployed", "shop", "1", {"size": 1}, "digest"))
    plan = SimpleNamespace(steps=[SimpleNamespace(action=InstallChart("helm", install))])
    given = SimpleNamespace(observed=SimpleNamespace(api=ApiSeen()))
    with pytest.raises(RefusedError, match=complaint) if complaint else nullcontext():
        typo_guard.check(read.require("cluster.yml"), read.problems, given, plan)
