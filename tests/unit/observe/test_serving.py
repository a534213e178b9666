from types import SimpleNamespace

import pytest

from kdeploy.config.addons import Monitoring
from kdeploy.observe import serving

SERVICE = {"spec": {"group": "metrics.k8s.io", "version": "v1beta1"}}


@pytest.mark.parametrize(
    ("status", "freshness", "problem"),
    [(200, "Current", None), (200, "Stale", "does not list"), (404, "Current", "answered 404")],
)
def test_an_api_counts_once_kubectl_would_find_it(status, freshness, problem):
    group = {
        "metadata": {"name": "metrics.k8s.io"},
        "versions": [{"version": "v1beta1", "freshness": freshness}],
    }
    reply = SimpleNamespace(status=status, text="", json=lambda: {"items": [group]})
    found = serving.not_served(SimpleNamespace(request=lambda *_, **__: reply), SERVICE)
    assert problem in found if problem else found is None


@pytest.mark.parametrize(
    ("nodes", "pods", "options", "problem"),
    [
        (["n1", "n2"], ["dns"], {}, None),
        (["n1"], ["dns"], {}, "no metrics for n2"),
        (["n1"], ["dns"], {"node-selector": "a=b"}, None),
        (["n1", "n2"], [], {}, "no pod"),
    ],
)
def test_every_node_needs_metrics(nodes, pods, options, problem):
    def get(path):
        return {
            "items": [{"metadata": {"name": name}} for name in (nodes if path.endswith("/nodes") else pods)]
        }

    found = serving.missing_metrics(SimpleNamespace(get=get), Monitoring(options=options), ["n1", "n2"])
    assert problem in found if problem else found is None
