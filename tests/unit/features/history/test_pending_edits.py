"""Commands other than `up` work from the applied configuration."""

import pytest

from kdeploy import Cluster, InputError, RefusedError
from kdeploy.engine import plan_input, revisions
from kdeploy.engine.host_observations import observe_recorded
from kdeploy.features.backups import restore_config
from kdeploy.model.observed import Unseen
from kdeploy.plan.inputs import Desired
from kdeploy.plan.scope import MEMBERSHIP, Scope
from tests.unit.features.history.operator import THREE, entry, settings, titles

MANIFEST = "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"


def applied(**changes):
    return (
        settings(
            addons_include=["shop.yaml"],
            authentication={"oidc": {"issuer_url": "https://id.example.com", "client_id": "k"}},
            files=[{"path": "/etc/kubernetes/tokens", "content": {"file": "tokens"}}],
            services={"kube-api": {"extra_args": {"token-auth-file": "/etc/kubernetes/tokens"}}},
        )
        | changes
    )


def misspelt(data, key, typo):
    return {typo if name == key else name: value for name, value in data.items()}


@pytest.fixture
def live(operator):
    (operator.folder / "shop.yaml").write_text(MANIFEST)
    (operator.folder / "tokens").write_text("first\r\n")
    operator.up(applied())
    return operator


EDITS = {
    "typo": misspelt(applied(), "authentication", "authentcation"),
    "new key": applied(profile="cis"),
    "invalid value": applied(dns={"provider": "bind"}, concurrency="many"),
    "new node": applied(nodes=settings(THREE | {"n4": "w"})["nodes"]),
    "deleted node": applied(nodes=settings({"n1": "ecw"})["nodes"]),
    "other roles and labels": applied(
        nodes=[entry("n1", "ec"), entry("n2", labels={"a": "b"}), entry("n3", "ecw")]
    ),
    "invalid node": applied(nodes=[entry("n1", "ecw"), entry("n2", role=["wroker"]), entry("n3", port="x")]),
    "immutable setting": applied(network={"plugin": "calico"}, prefix_path="/opt"),
    "version": applied(kubernetes_version="1.20"),
    "no encryption": applied(services={"kube-api": {"secrets_encryption_config": {"enabled": False}}}),
    "not YAML": "nodes: [",
    "empty": "",
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_pending_edit_changes_no_plan_of_another_command(live, edit):
    live.write(EDITS[edit])
    change = live.plan_other()
    assert titles(change) == [] and change.plan.held == () and set(change.plan_input.specs) == set(THREE)
    assert not change.observations.unlisted


def test_errors_are_warnings_unless_strict(live):
    live.write(EDITS["invalid value"])
    live.session()
    assert (
        "dns.provider" in live.notices[0] and "continuing with the applied configuration" in live.notices[-1]
    )
    live.write(EDITS["typo"])
    live.cluster = Cluster(live.files.config, strict=True)
    with pytest.raises(InputError, match="authentcation"):
        live.session()


@pytest.mark.parametrize("source", ["second", "", None])
def test_an_edited_source_restarts_nothing_and_is_not_written(live, source):
    path = live.folder / "tokens"
    path.unlink() if source is None else path.write_text(source)
    change = live.plan_other()
    assert titles(change) == [] and change.plan_input.specs["n1"].left_alone == {"files"}
    if source:
        assert ("n1", "replace kube-apiserver") in live.up()


def addons_of_a_removal(operator, monkeypatch):
    monkeypatch.setattr(plan_input, "_unseen", lambda *_: Unseen())
    session = operator.session("remove-node")
    observations = observe_recorded(session, ["n3"])
    without = Desired(observations.membership, {}, observations.state)
    desired = plan_input._with_addons(without, session, observations, MEMBERSHIP, bool)
    assert desired.charts is None
    return {addon.name for addon in desired.addons}


def test_add_ons_follow_a_removal_only_while_the_manifests_are_as_applied(live, monkeypatch):
    live.write(misspelt(applied(), "addons_include", "addon_include"))
    assert "coredns" in addons_of_a_removal(live, monkeypatch)
    (live.folder / "shop.yaml").write_text("")
    assert addons_of_a_removal(live, monkeypatch) == {"kubelet-access"}


def test_the_file_says_how_to_log_in_and_how_to_run(live):
    s3 = {"backup_config": {"s3backupconfig": {"bucket_name": "other"}}}
    nodes = [entry("n1", "ecw", user="me", port=2222), entry("n2", address="192.0.2.7"), entry("n3")]
    live.write(applied(nodes=nodes, concurrency=2, pki={"key_algorithm": "rsa"}, services={"etcd": s3}))
    config = live.session().config
    logins = [(node.name, node.address, node.port, node.user) for node in config.nodes[:2]]
    assert logins == [("n1", "192.0.2.1", 2222, "me"), ("n2", "192.0.2.7", None, "u")]
    assert (config.concurrency, config.pki.key_algorithm) == (2, "rsa")
    assert config.services.etcd.backup_config.s3backupconfig.bucket_name == "other"
    assert config.services.kube_api.extra_args


def test_a_mistyped_login_key_leaves_the_applied_login(live):
    live.write(applied(nodes=[misspelt(entry("n1", "ecw"), "user", "usr"), entry("n2"), entry("n3")]))
    assert live.session().config.nodes[0].user == "u"


def test_a_registrys_new_password_is_used_for_pulls_and_reaches_no_host(operator, monkeypatch):
    monkeypatch.setenv("PASSWORD", "first")
    operator.up(
        settings(private_registries=[{"url": "r.example.com", "user": "u", "password": {"env": "PASSWORD"}}])
    )
    monkeypatch.setenv("PASSWORD", "second")
    change = operator.plan_other()
    assert change.session.config.private_registries[0].password.get_secret_value() == "second"
    assert titles(change) == [] and change.plan_input.specs["n2"].left_alone == {"runtime"}
    monkeypatch.delenv("PASSWORD")
    assert operator.session().config.private_registries[0].password is None


def with_webhook():
    return settings(authentication={"strategy": "x509|webhook", "webhook": {"config_file": {"env": "HOOK"}}})


def test_a_container_whose_secret_is_gone_is_not_started(operator, monkeypatch):
    monkeypatch.setenv("HOOK", "token: first")
    operator.up(with_webhook())
    monkeypatch.setenv("HOOK", "token: second")
    with pytest.raises(RefusedError, match=r"authentication\.webhook\.config_file") as refusal:
        operator.plan_other().refuse_unintended()
    assert (refusal.value.code, refusal.value.node) == ("applied_value_missing", "n1")

    session = operator.session("remove-node")
    operator.change(session, observe_recorded(session, ["n3"]), MEMBERSHIP).refuse_unintended()
    monkeypatch.setenv("HOOK", "token: first")
    assert titles(operator.plan_other()) == []


def test_a_limited_up_leaves_each_node_on_its_own_revision(live):
    flags = applied()["services"] | {"kubelet": {"extra_args": {"v": "3"}}}
    data = applied(services=flags, cluster_name="new")
    data["nodes"][1]["labels"] = data["nodes"][2]["labels"] = {"a": "b"}
    live.up(data, Scope(only=frozenset({"n2"})))
    assert [(r.finished, r.nodes) for r in live.cluster.history()] == [(True, ("n1", "n3")), (False, ("n2",))]
    change = live.plan_other()
    assert titles(change) == [] and change.session.config.cluster_name == "local"
    assert [spec.containers["kubelet"].revision for spec in change.plan_input.specs.values()] == [1, 2, 1]
    live.up()
    assert [(r.finished, r.nodes) for r in live.cluster.history()] == [(True, ()), (True, ("n1", "n2", "n3"))]


def test_a_killed_up_leaves_each_part_on_its_own_revision(live):
    verbose = {"extra_args": {"v": "3"}}
    flags = applied()["services"] | {"scheduler": verbose, "kubelet": verbose}
    live.up(applied(services=flags), killed_after=("n1", "replace kube-scheduler"))
    change = live.plan_other()
    containers = change.plan_input.specs["n1"].containers
    assert (containers["kube-scheduler"].revision, containers["kubelet"].revision) == (2, 1)
    assert [title for _, title in titles(change) if title != "commit"] == []


def test_a_component_that_an_unfinished_up_drops_is_not_started_without_its_certificate(operator):
    operator.up(settings(api_vip={"address": "192.0.2.100"}))
    operator.up(settings(), killed_after=(None, "save state"))
    with pytest.raises(RefusedError, match="`up` has not finished"):
        operator.plan_other().refuse_unintended()


def test_a_removal_records_a_revision_that_up_agrees_with(live):
    live.write(EDITS["typo"])
    session = live.session("remove-node")
    for step in live.change(session, observe_recorded(session, ["n3"]), MEMBERSHIP).plan.steps:
        live.world.perform(step)
    live.world.state = revisions.without_removed_nodes(session, live.world.state, ["n3"])
    session.store.save(live.world.state, "remove-node")
    assert {change.path.rsplit(".", 1)[0] for change in live.cluster.diff_revisions(1)} == {"nodes.n3"}
    assert live.cluster.history()[-1].finished
    live.write(applied(nodes=settings({"n1": "ecw", "n2": "w"})["nodes"]))
    assert titles(live.plan_up()) == []


def restoring(operator):
    session = restore_config.following_state(operator.session("etcd snapshot-restore", files_nodes=True))
    change = operator.change(session, restore_config.observe(session, None))
    restore_config.check_values(session, change.observations, change.plan_input)
    return change


def test_a_restore_takes_only_the_nodes_from_the_file(live):
    live.write(EDITS["typo"])
    assert titles(restoring(live)) == []

    nodes = [entry("n1", "ecw", labels={"a": "b"}), entry("n2"), entry("n3"), entry("n4", pool="new")]
    live.write(EDITS["typo"] | {"nodes": nodes, "pools": {"new": {"labels": {"c": "d"}}}})
    (live.folder / "tokens").write_text("second")
    change = restoring(live)
    specs = change.plan_input.specs
    assert not [step for step in titles(change) if step[1].startswith("replace")]
    assert "a" not in specs["n1"].node_object.labels and specs["n4"].node_object.labels["c"] == "d"
    assert specs["n1"].left_alone == {"files"} and not specs["n4"].left_alone
    assert "second" in [file.content for file in specs["n4"].setups["files"].files]
    assert "files.0.content" in live.notices[-1]
    assert [revision.number for revision in change.observations.state.history] == [1, 2]


def test_a_restore_starts_a_container_with_the_present_value_or_refuses(operator, monkeypatch):
    monkeypatch.setenv("HOOK", "token: first")
    operator.up(with_webhook())
    monkeypatch.setenv("HOOK", "token: second")
    server = restoring(operator).plan_input.specs["n1"].containers["kube-apiserver"]
    assert "token: second" in [file.content for file in server.files]
    monkeypatch.delenv("HOOK")
    with pytest.raises(RefusedError, match="config_file"):
        restoring(operator)


def test_a_restore_refuses_a_file_that_has_lost_a_node_to_an_error(live):
    live.write(EDITS["invalid node"])
    with pytest.raises(InputError, match="wroker"):
        live.cluster.restore_snapshot("any")


def test_without_a_revision_the_file_and_ups_guards_apply(live):
    store = live.store
    store.save(store.state.but(history=()), "up")
    live.write(EDITS["typo"])
    change = live.plan_other()
    with pytest.raises(RefusedError, match="authentcation"):
        change.refuse_unintended()
    live.write(EDITS["invalid value"])
    with pytest.raises(InputError):
        live.session()


def test_an_earlier_releases_cluster_follows_the_file_until_an_up_has_finished(live):
    state = live.store.state
    live.world.state = state.but(history=(), nodes=tuple(record.but(revision=0) for record in state.nodes))
    live.store.save(live.world.state, "up")
    live.up(applied(profile="cis"), killed_after=(None, "save state"))
    assert live.session().applied is None
    assert live.up(applied()) == [(None, "save state")]
    assert live.session().applied.config.profile == "none"


def test_a_command_that_waited_for_the_lock_takes_the_newer_revision(live):
    options = live.cluster._applied_options()
    live.up(applied(cluster_name="new"))
    assert options.following(live.store).config.cluster_name == "new"
