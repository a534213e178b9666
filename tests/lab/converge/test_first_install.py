"""A first install that fails in one way after another, and then finishes."""

import time

import pytest

from tests.lab import workloads as w
from tests.lab.converge.test_split_cluster import blank_hosts, untouched


@pytest.mark.long
def test_each_failure_of_a_first_install_is_named_and_the_next_run_goes_on(boot):
    lab = blank_hosts(boot)
    an_unreachable_host_stops_a_first_install(lab)
    a_missing_image_stops_it_before_anything_starts(lab)
    a_wrong_api_server_flag_is_named(lab)
    a_crashing_controller_manager_is_named_and_not_its_symptom(lab)
    up_waits_for_the_default_service_account_itself(lab)


def an_unreachable_host_stops_a_first_install(lab):
    lab.cut("n1")
    try:
        error = w.failed(lab, "up")["error"]
    finally:
        lab.heal("n1")
    assert (error["node"], error["code"]) == ("n1", "ssh_unreachable")
    assert error["remedy"]
    assert untouched(lab)


def a_missing_image_stops_it_before_anything_starts(lab):
    image = f"{lab.registry}/kube-scheduler:no-such-tag"
    with lab.edit() as config:
        config["system_images"]["kube_scheduler"] = image
    error = w.failed(lab, "up")["error"]
    with lab.edit() as config:
        del config["system_images"]["kube_scheduler"]
    assert (error["node"], error["code"]) == ("n2", "image_pull")
    assert image in error["message"]
    assert error["remedy"]
    assert untouched(lab)


def a_wrong_api_server_flag_is_named(lab):
    with lab.edit() as config:
        config["services"]["kube-api"] = {"extra_args": {"no-such-flag": "1"}}
    error = w.failed(lab, "up")["error"]
    with lab.edit() as config:
        del config["services"]["kube-api"]
    assert (error["node"], error["code"]) == ("n2", "crash_loop")
    assert "unknown flag: --no-such-flag" in error["message"]
    assert "services.kube-api" in error["remedy"]


def a_crashing_controller_manager_is_named_and_not_its_symptom(lab):
    """Founding case D."""
    with lab.edit() as config:
        config["services"]["kube-controller"] = {"extra_args": {"cloud-provider": "nimbus"}}
    error = w.failed(lab, "up")["error"]
    assert (error["node"], error["code"]) == ("n2", "crash_loop")
    assert error["message"].startswith("kube-controller-manager keeps crashing")
    assert "nimbus" in error["message"].splitlines()[0]


def up_waits_for_the_default_service_account_itself(lab):
    """Founding case C: here the accounts come only when the test makes them."""
    with lab.edit() as config:
        config["services"]["kube-controller"] = {"extra_args": {"controllers": "*,-serviceaccount"}}
    process = lab.spawn("up")
    w.read_until(process, "waiting for the default ServiceAccount")
    lab.sh("n2", "cat >/root/admin.pem", input="".join(w.state_of(lab)["certificates"]["admin"].values()))
    create = """curl -sfk --cert /root/admin.pem --json '{"metadata": {"name": "default"}}'"""
    for namespace in ("default", "kube-system"):
        time.sleep(3)  # as a slow controller manager would, so that no test pod may come between them
        lab.sh("n2", f"{create} https://127.0.0.1:6443/api/v1/namespaces/{namespace}/serviceaccounts")
    _, errors = process.communicate()
    assert process.returncode == 0, errors
