"""The comparison with RKE's hosts, and the plan, for a cluster that exists only as values."""

import json
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kdeploy.desired import layout
from kdeploy.engine import plan_input
from kdeploy.engine.host_observations import HostObservations
from kdeploy.features.takeover import comparison, import_rke, inheritance, takeover, undo
from kdeploy.features.takeover.actions import ReplaceRkeAddon
from kdeploy.features.takeover.comparison import RkeContainer, RkeHost
from kdeploy.model.observed import ContainerSeen, Facts, HostSeen, Identity, Member, peer_url
from kdeploy.observe.etcd import EtcdView
from kdeploy.plan import actions, next_state
from kdeploy.plan.membership import Listing, Membership
from kdeploy.state import rke_file
from kdeploy.support.errors import RefusedError
from tests.unit.features.takeover import files
from tests.unit.plan.world import address, config_for

ROLES = {"n1": "w", "n2": "c", "n3": "e", "n4": "ecw"}
RKE_RUNS = ContainerSeen(True, None, by_rke=True)


def config(roles=ROLES, **settings):
    return config_for(roles, **({"network": {"plugin": "flannel"}} | settings))


def rke_host(name="n4", **changes):
    server = (
        "--service-account-issuer=rke",
        "--api-audiences=unknown",
        "--encryption-provider-config=/x/encryption.yaml",
    )
    containers = {
        "etcd": RkeContainer(mounts={"/var/lib/rancher/etcd": "/var/lib/etcd"}),
        "kube-apiserver": RkeContainer(server),
        "kubelet": RkeContainer((f"--hostname-override={name}", "--root-dir=/var/lib/kubelet")),
    }
    held = {f"{name}.pem": files.authority(name).cert for name in rke_file.AUTHORITIES.values()}
    held |= {"kube-service-account-token-key.pem": files.signer()}
    held |= {"encryption.yaml": files.encryption(["one"], "identity")}
    containers = {key: found for key, found in (containers | changes.get("containers", {})).items() if found}
    return RkeHost(containers, held | changes.get("files", {}))


def seen(name, **containers):
    return HostSeen(
        Facts(address(name)),
        containers={"kubelet": RKE_RUNS, **containers},
        has_etcd_data=name in ("n3", "n4"),
    )


@pytest.fixture(scope="module")
def state():
    rke = rke_file.parse(json.dumps(files.document()).encode(), "it")
    state = import_rke._convert_state(config(), rke, {"n4": rke_host()})
    listings = [Listing(entry, seen(entry.name), None) for entry in config().nodes]
    state = next_state.with_nodes(config(), state, listings)[0]
    return state.but(nodes=tuple(record.but(joined=True) for record in state.nodes), etcd_cluster_id="1")


@pytest.fixture
def plan(state, monkeypatch):
    members = tuple(
        Member(name, f"etcd-{name}", peer_url(address(name)), healthy=True) for name in ("n3", "n4")
    )
    clients = SimpleNamespace(is_healthy=lambda *_: False, etcd_versions=lambda _: [])
    monkeypatch.setattr(HostObservations, "clients", clients)
    monkeypatch.setattr(plan_input, "_etcd", lambda *_: (EtcdView(members, {}, ""), None))
    monkeypatch.setattr(plan_input, "_etcd_damage", lambda *_: {})

    def make(hosts=None, state=state, **settings):
        hosts = {name: host for name, host in ({n: seen(n) for n in ROLES} | (hosts or {})).items() if host}
        session = SimpleNamespace(config=config(**settings), store=SimpleNamespace(state=None), bundle=None)
        observations = HostObservations(state, Membership(state.nodes), {}, hosts, {}, {})
        return takeover.plan(session, observations, plan_input.gather_plan_input(session, observations))

    return make


def titled(plan, *words):
    return [step for step in plan.steps if step.action.title.startswith(words)]


def before(step):
    found, waiting = set(), list(step.needs)
    while waiting:
        if (need := waiting.pop()) not in found:
            found.add(need)
            waiting += need.needs
    return found


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"files": {"kube-ca.pem": "other"}}, "kube-ca.pem is not the one"),
        ({"files": {"kube-service-account-token-key.pem": "other"}}, "token-key.pem is not the one"),
        ({"files": {"encryption.yaml": files.encryption(["two"], "identity")}}, "encryption keys"),
        ({"containers": {"etcd": None}}, "lacks RKE's etcd"),
        ({"containers": {"kubelet": None}}, "no RKE kubelet"),
        ({"containers": {"kubelet": RkeContainer(("--hostname-override=old",))}}, "hostname_override: old"),
        (
            {"containers": {"kubelet": RkeContainer(("--root-dir=/opt/rke/var/lib/kubelet",))}},
            "prefix_path: /opt/rke`",
        ),
        ({"containers": {"etcd": replace(rke_host().containers["etcd"], user="52034:52034")}}, "uid: 52034"),
        ({"containers": {"kubelet": RkeContainer(("--cloud-provider=external",))}}, "{name: external}"),
        ({"containers": {"kubelet": RkeContainer(("--cloud-provider=aws",))}}, "with RKE first"),
    ],
)
def test_a_host_that_differs_blocks_the_takeover(state, changes, said):
    assert not list(comparison.with_host(config(), state, state.nodes[-1], rke_host()))
    [blocker] = comparison.with_host(config(), state, state.nodes[-1], rke_host(**changes))
    assert said in str(blocker)


def test_members_and_nodes_that_the_state_left_out_block_it(state):
    members = [Member("255", f"etcd-{name}", "", healthy=name != "n3") for name in ("n3", "n9")]
    assert "etcdctl member remove ff`" in list(comparison.with_members(state, members))[1].remedy
    assert [blocker.node for blocker in comparison.with_members(state, members)] == ["n3", None, "n4"]
    versions = {"n1": "v1.32.6", "n2": "v1.31.1", "n3": "v1.32.6", "n9": "v1.32.6"}
    nodes = [
        {"metadata": {"name": n}, "status": {"nodeInfo": {"kubeletVersion": v}}} for n, v in versions.items()
    ]
    assert [blocker.node for blocker in comparison.with_nodes(state, nodes)] == ["n9", "n2", "n4"]


def test_nodes_convert_in_turn_after_every_pull_and_a_snapshot(plan):
    made = plan()
    conversions = titled(made, "convert")
    assert [step.node for step in conversions] == ["n4", "n3", "n2", "n1"]
    assert {*titled(made, "pull"), titled(made, "snapshot")[0]} <= before(conversions[0])
    assert set(conversions[:-1]) <= before(conversions[-1])


def test_kubelets_are_verified_and_holes_closed_only_after_the_last_node(plan):
    made = plan()
    first, *_, last = titled(made, "convert")
    command = first.action.spec.containers[layout.API_SERVER].command
    assert {"--service-account-issuer=rke", "--api-audiences=unknown"} <= set(command)
    assert not any("kubelet-certificate-authority" in word for word in command)
    restarts = titled(made, "replace", "start")
    assert {(s.node, s.action.container.name) for s in restarts} == {
        (n, layout.API_SERVER) for n in ("n2", "n4")
    }
    assert "kubelet-certificate-authority" in " ".join(restarts[0].action.container.command)
    [closing] = titled(made, "close")
    assert last in before(restarts[0])
    assert set(restarts) <= before(closing)
    assert all(closing in before(step) for step in titled(made, "remove RKE"))


def test_a_half_converted_node_goes_first(plan):
    made = plan({"n1": seen("n1", **{"rke-old-kube-proxy": RKE_RUNS})})
    assert titled(made, "convert")[0].node == "n1"


def test_a_node_that_is_down_stops_it(plan):
    with pytest.raises(RefusedError, match="needs every node"):
        plan({"n1": None})


def test_rkes_addons_stay_until_they_are_named(plan):
    def applied(made):
        return {step.action.addon.name for step in made.steps if isinstance(step.action, actions.ApplyAddon)}

    assert applied(plan()) == {"kubelet-access"}
    made = plan(replace_rke_addons=["dns"])
    assert applied(made) == {"kubelet-access", "coredns", "node-local-dns"}
    assert set(titled(made, "record takeover")[0].action.takeover.kept_addons) == {
        "network",
        "ingress",
        "monitoring",
    }


@pytest.mark.parametrize("keeps", [True, False])
def test_rkes_defaults_stay_unless_format_1_recorded_the_takeover(plan, state, keeps):
    manifest = "\n---\n".join(
        json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        for metadata in ({"name": "a"}, {"name": "b", "namespace": "default"})
    )
    assert state.rke.keeps_defaults
    made = plan(state=state.but(rke=state.rke.but(keeps_defaults=keeps)), addons=manifest)
    spec = titled(made, "convert")[0].action.spec
    for name in (layout.CONTROLLER_MANAGER, layout.SCHEDULER):
        assert ("--bind-address=0.0.0.0" in spec.containers[name].command) == keeps
    [users] = (
        s.action.addon
        for s in made.steps
        if isinstance(s.action, actions.ApplyAddon) and s.action.addon.is_users
    )
    assert [body["metadata"].get("namespace") for body in users.objects] == [
        "kube-system" if keeps else None,
        "default",
    ]


@pytest.mark.parametrize(
    ("version", "way"),
    [
        ("v1.28.9-rancher1-1", ": to 1.29 with the last RKE v1.6."),
        (
            "v1.24.4-rancher1-1",
            ": to 1.26 with the last RKE v1.4, then to 1.28 with the last RKE v1.5, then to 1.29",
        ),
        ("v1.20.15-rancher2-2", ": to 1.24 with the last RKE v1.3, then to 1.26"),
    ],
)
def test_an_older_cluster_is_told_its_way_up(state, version, way):
    rke = rke_file.parse(json.dumps(files.document(version)).encode(), "it")
    [blocker] = comparison.with_file(rke, config(), state.fixed)
    assert way in blocker.remedy


def test_an_edit_to_a_kept_addon_is_reported(state):
    assert not list(takeover.addon_warnings(config(), state))
    [warning] = takeover.addon_warnings(config(dns={"upstreamnameservers": ["192.0.2.53"]}), state)
    assert "`dns`" in warning


def test_files_that_extra_args_name_are_spared(plan):
    services = {"kube-api": {"extra_args": {"oidc-ca-file": "/etc/kubernetes/ssl/kube-oidc.pem"}}}
    spared = {step.node: step.action.files_in_use for step in titled(plan(services=services), "remove RKE")}
    assert (spared["n2"], spared["n1"]) == (("kube-oidc.pem",), ())


def test_only_kubectls_fields_become_ours():
    entries = [
        {"manager": "kubectl", "operation": "Update", "fieldsV1": {"f:spec": {"f:a": {}}}},
        {"manager": "kubectl-client-side-apply", "operation": "Update", "fieldsV1": {"f:spec": {"f:b": {}}}},
        {"manager": "kubectl-edit", "operation": "Update", "fieldsV1": {"f:spec": {"f:c": {}}}},
    ]
    ours = {"manager": "kdeploy", "operation": "Apply", "fieldsV1": {"f:spec": {"f:a": {}, "f:b": {}}}}
    assert inheritance._take_over_fields(entries) == [ours, entries[2]]


@pytest.mark.parametrize(
    ("image", "version"),
    [
        ("rancher/hyperkube:v1.32.6-rancher1", "v1.32.6-rancher1-1"),
        ("mirror:5000/rancher/hyperkube:v1.31.4-rancher2", "v1.31.4-rancher2"),
        ("mirror:5000/rancher/hyperkube", "v1.32.6-rancher1-1"),
    ],
)
def test_the_image_that_rke_ran_outranks_its_default_version(image, version):
    document = files.document(systemImages={"kubernetes": image})
    assert rke_file.parse(json.dumps(document).encode(), "it").version == version


def test_a_node_keeps_answering_at_the_address_that_rke_gave_its_peers():
    nodes = [{"address": "203.0.113.4", "hostnameOverride": "N4"}]
    rke = rke_file.parse(json.dumps(files.document(nodes=nodes)).encode(), "it")
    addresses = import_rke._convert_state(config(), rke, {"n4": rke_host()}).rke.addresses
    assert (addresses["n4"], addresses["n1"]) == ("203.0.113.4", address("n1"))


def test_addons_that_came_back_with_a_snapshot_are_replaced_unasked(plan, state):
    restored = state.but(rke=state.rke.but(kept_addons=state.rke.kept_addons | {"dns": ""}))
    replaced = [
        step.action.addon.name
        for step in plan(state=restored).steps
        if isinstance(step.action, ReplaceRkeAddon)
    ]
    assert replaced == ["coredns", "node-local-dns"]
    assert not list(takeover.addon_warnings(config(), restored))


def test_an_rke_clusters_nginx_goes_on_forwarding_the_ports_that_users_listed(plan):
    made = plan(replace_rke_addons=["ingress"], ingress={"provider": "nginx"})
    [step] = [step for step in made.steps if isinstance(step.action, ReplaceRkeAddon)]
    text = json.dumps(step.action.addon.objects)
    assert all(
        f"--{kind}-services-configmap=$(POD_NAMESPACE)/{kind}-services" in text for kind in ("tcp", "udp")
    )


def test_the_way_back_starts_with_a_half_converted_node_and_leaves_untouched_ones(plan, state, monkeypatch):
    ours, identity = ContainerSeen(True, "digest"), Identity(state.cluster_id, "any")
    monkeypatch.setattr(takeover, "plan", lambda _, __, given: undo._plan(given))
    whole = dict.fromkeys(("etcd", "api-proxy", "kube-proxy", "kubelet"), ours)
    hosts = {"n1": seen("n1", **whole), "n3": seen("n3", **whole), "n4": seen("n4", etcd=ours)}
    hosts = {
        name: replace(host, facts=replace(host.facts, identity=identity)) for name, host in hosts.items()
    }
    made = plan(hosts, state=state.but(rke=state.rke.but(converted=("n1", "n3"))))
    reverts = titled(made, "give back")
    assert [step.node for step in reverts] == ["n4", "n1", "n3"]
    assert [step.node for step in titled(made, "remove kdeploy")] == ["n1", "n3", "n4"]
    assert all(set(reverts) <= before(step) for step in titled(made, "remove kdeploy"))
    assert reverts[0] in before(reverts[1]) and reverts[1] in before(reverts[2])


@pytest.mark.parametrize(
    ("block", "settings", "words"),
    [
        ("ingress", {}, "Traefik, the default"),
        ("ingress", {"provider": "nginx"}, None),
        ("ingress", {"provider": "traefik"}, None),
        ("network", {"plugin": "canal", "options": {"canal_flannel_backend_port": "4789"}}, "backend_port"),
        ("network", {"plugin": "canal", "options": {"canal_flannel_backend_vni": "7"}}, "backend_vni"),
        ("network", {"plugin": "canal", "options": {"canal_flannel_backend_port": "8472"}}, None),
    ],
)
def test_a_replacement_that_would_cut_traffic_off_is_refused(state, block, settings, words):
    takeover.require_safe_replacements(config(**{block: settings}), state.rke)
    with pytest.raises(RefusedError, match=words) if words else nullcontext():
        takeover.require_safe_replacements(config(replace_rke_addons=[block], **{block: settings}), state.rke)
