"""The one order of manifests and charts."""

import random

import pytest

from kdeploy.clients.charts.records import by_ref
from kdeploy.model.charts import HelmRelease, Package, ReleaseSeen, Rendering
from kdeploy.plan.chart_changes import ChartChanges, Departures, Install, Removal
from kdeploy.plan.object_order import Wave, ordered
from tests.objects import body, config_map, crd, deployment, secret

ISSUER, CERTIFICATE = (body("certs.example.com/v1", kind, "main") for kind in ("Issuer", "Certificate"))
CERTIFICATE["spec"] = {"secretName": "tls"}
CRDS = [crd(kind, "certs.example.com") for kind in ("Issuer", "Certificate")]
READS_TLS = deployment("page", container={"envFrom": [{"secretRef": {"name": "tls"}}]})
SERVICE = body("v1", "Service", "judge")
RULE = {"apiGroups": ["networking.k8s.io"], "resources": ["ingresses"]}
WEBHOOK = body(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "judge",
    webhooks=[{"rules": [RULE], "clientConfig": {"service": {"name": "judge", "namespace": "default"}}}],
)
INGRESS = body("networking.k8s.io/v1", "Ingress", "page")


def role(*groups, resources=("issuers",)):
    rules = [{"apiGroups": list(groups), "resources": list(resources), "verbs": ["*"]}]
    return body("rbac.authorization.k8s.io/v1", "ClusterRole", "operator", rules=rules)


def objects(*bodies):
    return by_ref(None, bodies, "default")


def seen(*bodies):
    return ReleaseSeen("deployed", "c", "1", {}, "digest", objects=objects(*bodies))


def install(name, *bodies, had=(), is_network=False):
    release = HelmRelease("default", name, Package("c", "1", {}), {}, (), 1, is_network)
    after = objects(*bodies)
    deleted = tuple(ref for ref in objects(*had) if ref not in after)
    return Install(release, "", seen(*had) if had else None, Rendering(after), Departures(deleted))


def removal(name, *bodies):
    return Removal(("default", name), seen(*bodies), Departures(tuple(objects(*bodies))))


def order(*changes, applied=(), deleted=(), unserved=()):
    """Name each step: a release by its name, and a wave by its kinds, with a minus for a deletion."""
    removals = tuple(change for change in changes if isinstance(change, Removal))
    charts = ChartChanges("n1", tuple(change for change in changes if change not in removals), removals)
    return [
        " ".join([*(ref.kind for ref in step.applied), *(f"-{ref.kind}" for ref in step.deleted)])
        if isinstance(step, Wave)
        else step.place[1]
        for step in ordered(charts, objects(*applied), list(objects(*deleted)), objects(*unserved))
    ]


def test_what_needs_nothing_keeps_its_order():
    changes = (install("b", config_map("b")), install("a", config_map("a")), removal("old", config_map("c")))
    assert order(*changes, applied=[secret("s")], deleted=[SERVICE]) == ["old", "Secret -Service", "b", "a"]


def test_a_secret_that_an_operator_makes_comes_before_the_chart_that_reads_it():
    steps = order(install("page", READS_TLS), install("certs", *CRDS), applied=[CERTIFICATE, config_map("c")])
    assert steps == ["ConfigMap", "certs", "Certificate", "page"]


def test_a_namespace_comes_before_what_is_in_it_in_both_directions():
    inner = config_map("c", "inner")
    maker = install("maker", body("v1", "Namespace", "inner"))
    assert order(install("user", inner), maker, applied=[secret("s", "inner")]) == ["maker", "Secret", "user"]


def test_a_webhook_comes_after_its_service_and_before_what_it_judges():
    assert order(install("judge", SERVICE), applied=[WEBHOOK]) == ["judge", "ValidatingWebhookConfiguration"]
    steps = order(install("page", INGRESS), install("judge", SERVICE, WEBHOOK), applied=[INGRESS])
    assert steps == ["judge", "Ingress", "page"]


def test_a_kind_that_no_crd_defines_waits_for_the_operator_that_may_register_it():
    operator = install("operator", deployment("o"), role("*", resources=["customresourcedefinitions"]))
    plain = install("plain", deployment("p"))
    assert order(plain, operator, applied=[ISSUER], unserved=[ISSUER]) == ["plain", "operator", "Issuer"]
    assert order(plain, operator, applied=[ISSUER]) == ["Issuer", "plain", "operator"]


@pytest.mark.parametrize("serves", [CRDS[0], role("certs.example.com")])
def test_removal_goes_in_reverse(serves):
    changes = (
        removal("certs", serves),
        removal("page", CERTIFICATE, deployment("p", container={"envFrom": [{"secretRef": {"name": "s"}}]})),
    )
    assert order(*changes, deleted=[ISSUER, secret("s")]) == ["page", "-Issuer -Secret", "certs"]


def test_an_upgrade_lets_go_of_an_operators_object_before_the_operator_goes():
    assert order(removal("certs", *CRDS), install("page", SERVICE, had=[CERTIFICATE])) == ["page", "certs"]


def test_an_old_object_stays_until_the_new_one_is_there():
    assert order(install("certs", *CRDS), applied=[ISSUER], deleted=[SERVICE]) == ["certs", "Issuer -Service"]


def test_the_network_waits_for_no_other_chart():
    assert order(install("network", ISSUER, is_network=True), install("certs", *CRDS)) == ["network", "certs"]


def test_of_two_that_need_each_other_the_one_with_the_crds_goes_first():
    assert order(install("page", CERTIFICATE), install("certs", *CRDS, READS_TLS)) == ["certs", "page"]


def test_no_release_overtakes_one_that_waits():
    changes = (
        install("storage", INGRESS),
        install("app", config_map("a")),
        install("judge", SERVICE, WEBHOOK),
    )
    assert order(*changes) == ["judge", "storage", "app"]


def test_a_manifest_does_not_wait_for_the_namespace_of_the_release_that_needs_it():
    shop = install("shop", body("v1", "Namespace", "default"), READS_TLS)
    assert order(shop, applied=[secret("tls")]) == ["Secret", "shop"]


def test_a_mistyped_rule_is_left_for_the_api_server_to_refuse():
    mistyped = role({"a": None}, resources=[{"pods": None}]) | {
        "webhooks": [{"rules": [{"apiGroups": 1}]}, 2]
    }
    assert order(removal("old", mistyped), applied=[mistyped]) == ["old", "ClusterRole"]


@pytest.mark.parametrize("number", range(200))
def test_every_change_has_exactly_one_place(number):
    chance = random.Random(number)
    pool = [
        ISSUER,
        CERTIFICATE,
        *CRDS,
        READS_TLS,
        SERVICE,
        WEBHOOK,
        INGRESS,
        secret("tls"),
        role("certs.example.com"),
    ]

    def few():
        return chance.sample(pool, chance.randint(0, 4))

    changes = [
        *(install(name, *few(), had=few()) for name in "abc"),
        *(removal(name, *few()) for name in "de"),
    ]
    applied, deleted = few(), few()
    words = " ".join(order(*changes, applied=applied, deleted=deleted, unserved=few())).split()
    assert sorted(words) == sorted(
        [*"abcde", *(o["kind"] for o in applied), *(f"-{o['kind']}" for o in deleted)]
    )
