"""A cluster whose CA is an intermediate that keeps its key."""

import json
from datetime import timedelta

import pytest

from kdeploy.pki import certificates as pki
from tests.lab.rotation.api_caller import calling_from
from tests.lab.rotation.leak import Leak
from tests.lab.workloads import failed, planned, ready_nodes, refused, set_nodes, state_of, up, write_data
from tests.unit.pki.outside_authority import OutsideAuthority

PUBLISHED = ("--namespace=kube-system", "configmap", "extension-apiserver-authentication")


def statuses(lab, pair):
    """Returns what the API server, the kubelet and the controller manager answer to a client certificate."""
    script = (
        "cat >/tmp/client.pem; for place in 6443/api 10250/pods 10257/metrics; do "
        "curl -sk -o /dev/null -w '%{http_code} ' --cert /tmp/client.pem https://127.0.0.1:$place; done"
    )
    return lab.sh("n1", script, input=pair.cert + pair.key).stdout.split()


def published(lab):
    return lab.kubectl_json("get", *PUBLISHED)["data"]["client-ca-file"]


@pytest.mark.long
def test_only_the_intermediate_is_trusted_and_every_other_key_can_be_replaced(boot):
    lab, authority = boot(nodes=1, workers=1), OutsideAuthority()
    folder = lab.directory / "cluster_certs"
    authority.sign_all(folder, lab.kdeploy("cert", "generate-csr", "--output=json").json["requests"])
    up(lab, "--custom-certs")
    assert ready_nodes(lab) == ["n1", "n2"] and planned(lab) == []
    assert state_of(lab)["authorities"]["cluster"] == {"cert": authority.chain, "key": ""}
    assert "CoreDNS" in lab.kubectl("logs", "-n", "kube-system", "deployment/coredns").stdout

    request, day = pki.Request("cluster", "stranger", ("system:masters",)), timedelta(days=1)
    sibling = pki.new_authority("another intermediate", "ecdsa", day)
    under_the_root = pki.issue(request, authority.root, "ecdsa", day)
    under_a_sibling = pki.issue(request, sibling, "ecdsa", day, pki.cross_signed(sibling, authority.root))
    assert statuses(lab, pki.KeyPair(**state_of(lab)["certificates"]["admin"])) == ["200"] * 3
    assert statuses(lab, under_the_root) == statuses(lab, under_a_sibling) == ["401"] * 3

    # As 0.1.0 left it.
    patch = json.dumps({"data": {"client-ca-file": authority.chain}})
    lab.kubectl("patch", *PUBLISHED, f"--patch={patch}")
    assert [step["action"] for step in up(lab).json["steps"]] == ["publish CAs"]
    assert published(lab) == pki.split(authority.chain)[0]

    assert refused(lab, "cert", "rotate")["code"] == "outside_authority"
    write_data(lab)
    leak = Leak.of(lab)
    with calling_from(lab, "n2", longest_gap=30):  # there is one API server
        result = failed(lab, "cert", "rotate", "--all-keys", "--yes")
    assert result["error"]["code"] == "outside_authority"
    assert "renew pods' tokens" in [step["action"] for step in result["steps"]]
    assert leak.ways_in(["n1"]) == {"kubeconfig"}

    set_nodes(lab, n1="ecw")
    up(lab)
    assert ready_nodes(lab) == ["n1"]
