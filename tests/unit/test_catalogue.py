from datetime import date

import pytest

from kdeploy import catalogue
from kdeploy.config.checks.images import end_of_life
from tests.unit.config.helpers import NODE, config_of

# The oldest release of each image that has no known serious advisory.
ADVISORY_FLOORS = {
    "traefik": "3.7.18",  # CVE-2026-88008 and CVE-2026-88009 until 3.7.13, and five more advisories after it
    "coredns": "1.14.3",  # CVE-2026-26018 in `loop` until 1.14.2, then CVE-2026-32936 and others
    "nodelocal": "1.27.1",  # 1.26 is built from CoreDNS 1.13
    "api_proxy": "3.2.6",  # CVE-2025-11230
    "helm": "4.1.4",  # CVE-2026-35204 and CVE-2026-35205
}


@pytest.mark.parametrize("release", catalogue.releases(), ids=lambda release: release.minor)
def test_no_minor_gets_an_image_with_a_known_serious_advisory(release):
    images = catalogue.images(catalogue.resolve(release.minor))
    affected = [
        images[key]
        for key, floor in ADVISORY_FLOORS.items()
        if catalogue.version_in(images[key]) < catalogue.version_in(floor)
    ]
    assert affected == []


@pytest.mark.parametrize(
    ("minor", "etcd", "metrics", "nginx"),
    [
        ("1.29", "3.5", "0.7", "1.13"),
        ("1.30", "3.5", "0.7", "1.14"),
        ("1.33", "3.5", "0.8", "1.15"),
        ("1.34", "3.6", "0.9", "1.15"),
    ],
)
def test_each_minor_gets_releases_that_support_it(minor, etcd, metrics, nginx):
    images = catalogue.images(catalogue.resolve(minor))
    found = [catalogue.version_in(images[key]).series for key in ("etcd", "metrics_server", "ingress")]
    assert found == [etcd, metrics, nginx]


@pytest.mark.parametrize(
    ("text", "today", "said"),
    [
        ("kubernetes_version: v1.34.3", date(2026, 10, 27), []),
        (
            "kubernetes_version: v1.34.3",
            date(2026, 10, 28),
            ["Kubernetes 1.34 reached its end of life on 2026-10-27"],
        ),
        ("kubernetes_version: '1.37'", date(2026, 10, 28), []),
        ("", date(2027, 6, 28), []),
        ("", date(2027, 6, 29), ["Kubernetes 1.36, the default, reached its end of life on 2027-06-28"]),
    ],
)
def test_an_ended_minor_is_named_with_its_date(text, today, said):
    assert [p.message.partition(";")[0] for p in end_of_life(config_of(NODE + text), today)] == said
