"""A pod that writes through the API all the time, as a program with Kubernetes' client library would.

It reads the CA once, and its token once a minute. It borrows its host's curl, as the lab's images have none.
"""

from contextlib import contextmanager
from itertools import pairwise

from tests.lab import workloads
from tests.lab.harness import eventually

SCRIPT = r"""
account=/var/run/secrets/kubernetes.io/serviceaccount
cp $account/ca.crt /host/tmp/caller-ca.crt
read_at=0 number=0
while sleep 0.5; do
  now=$(date +%s) number=$((number + 1))
  if [ $((now - read_at)) -ge 58 ]; then token=$(cat $account/token) read_at=$now; fi
  echo $now write-$number $(chroot /host curl -s -m 2 -o /dev/null -w '%{http_code}' --cacert /tmp/caller-ca.crt \
    -H "Authorization: Bearer $token" -H Content-Type:application/json \
    -d "{\"metadata\": {\"name\": \"write-$number\"}}" \
    https://$KUBERNETES_SERVICE_HOST/api/v1/namespaces/caller/configmaps)
done >/host/tmp/caller.log
"""


@contextmanager
def calling_from(lab, node, longest_gap=10):
    """Fails if the pod is ever refused, goes unanswered for too long, or loses a write."""
    lab.kubectl("create", "namespace", "caller")
    lab.kubectl("create", "serviceaccount", "caller")
    binding = ("caller", "--clusterrole=edit", "--serviceaccount=default:caller")
    lab.kubectl("create", "rolebinding", "--namespace=caller", *binding)
    pod = workloads.pod(
        lab,
        "caller",
        node,
        script=SCRIPT,
        mounts=[{"name": "host", "mountPath": "/host"}],
        volumes=[{"name": "host", "hostPath": {"path": "/"}}],
        serviceAccountName="caller",
        restartPolicy="Never",
    )
    pod["spec"]["containers"][0]["securityContext"] = {"privileged": True}
    workloads.apply(lab, pod)

    def calls():
        return [line.split() for line in lab.sh(node, "cat /tmp/caller.log").stdout.splitlines()]

    def wait_for_a_write(after):
        eventually(lambda: "201" in [status for _, _, status in calls()[after:]], "a write of the pod", 60)

    wait_for_a_write(0)
    start = len(calls())
    yield
    wait_for_a_write(len(calls()))
    made = calls()[start:]
    acknowledged = {name: int(moment) for moment, name, status in made if status == "201"}
    gap = max(later - earlier for earlier, later in pairwise(acknowledged.values()))
    print(f"{len(acknowledged)} of {len(made)} writes acknowledged; the longest gap was {gap} s")
    assert [call for call in made if call[2] in ("401", "403")] == [] and gap <= longest_gap
    stored = lab.kubectl_json("get", "configmaps", "--namespace=caller")["items"]
    assert acknowledged.keys() <= {item["metadata"]["name"] for item in stored}
    lab.kubectl("delete", "pod", "caller")
