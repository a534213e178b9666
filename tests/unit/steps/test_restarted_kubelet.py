import json
from types import SimpleNamespace

import pytest

from kdeploy.clients.https import Response
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.steps.health import unadopted_pods
from kdeploy.support.errors import TransientError


def listing(**phases):
    pods = [
        {"metadata": {"namespace": "shop", "name": name}, "status": {"phase": phase}}
        for name, phase in phases.items()
    ]
    return Response(200, json.dumps({"items": pods or None}).encode())


@pytest.mark.parametrize(
    ("kubelet", "expected"),
    [
        (listing(), "2 of 2 running pods are not listed yet"),
        (listing(web="Pending"), "1 of 2 running pods are not listed yet"),
        (listing(web="Pending", db="Running"), None),
        (Response(503, b"no route to the kubelet"), None),
        (TransientError("timed out"), None),
    ],
)
def test_a_kubelet_that_can_be_asked_must_know_the_running_pods(kubelet, expected):
    def request(_method, path, **_):
        if path != "/api/v1/nodes/n1/proxy/pods":
            return listing(web="Running", db="Running", job="Succeeded")
        if isinstance(kubelet, Exception):
            raise kubelet
        return kubelet

    assert unadopted_pods(KubernetesClient({"n2": SimpleNamespace(request=request)}), "n1") == expected
