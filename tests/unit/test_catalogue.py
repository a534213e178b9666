from datetime import date

import pytest

from kdeploy import catalogue
from kdeploy.config.checks.images import end_of_life
from tests.unit.config.helpers import NODE, config_of


def test_the_default_is_the_newest_minor_that_has_run():
    assert [release for release in catalogue.releases() if release.tested][-1].default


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
        ("", date(2026, 10, 28), ["Kubernetes 1.34, the default, reached its end of life on 2026-10-27"]),
    ],
)
def test_an_ended_minor_is_named_with_its_date(text, today, said):
    assert [p.message.partition(";")[0] for p in end_of_life(config_of(NODE + text), today)] == said
