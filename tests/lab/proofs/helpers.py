"""What the tests of proofs and drift share."""

from contextlib import contextmanager

from tests.lab import workloads
from tests.lab.harness import eventually


@contextmanager
def filtering(lab, node, rule):
    """Drops the packets that arrive at a host and match an iptables rule."""
    lab.sh(node, f"iptables -w -t raw -I PREROUTING {rule} -j DROP")
    try:
        yield
    finally:
        lab.sh(node, f"iptables -w -t raw -D PREROUTING {rule} -j DROP")


def problems(lab):
    """Runs a `status` that must fail, and returns its problems as one text."""
    return "\n".join(
        f"{' '.join(p['nodes'])}: {p['message']}" for p in workloads.failed(lab, "status")["problems"]
    )


def a_deployment_gets_its_pod(lab, name="canary"):
    workloads.apply(lab, workloads.deployment(lab, name, "n1"))
    try:
        return bool(workloads.running_pod(lab, name))
    finally:
        lab.kubectl("delete", "deployment", name)


def wait_healthy(lab):
    eventually(lambda: lab.kdeploy("status", "--output=json").json["healthy"], "a healthy cluster")
