"""Operations under random faults, with a client writing throughout. The seed fixes what is tried."""

import json
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from random import Random

import pytest

from kdeploy.engine.host_lock import EXPIRY
from tests.lab import faults, workloads
from tests.lab.fault_operations import HOSTS, NEW, OLD, Subject, dealt, furnish
from tests.lab.harness import eventually
from tests.lab.outside_writer import writing
from tests.lab.workloads import up, verified

pytestmark = pytest.mark.faults
TIMEOUTS = {"ssh": 10, "docker": 20, "component": 75, "node": 90, "addons": 120, "drain": 120, "trial": 30}
MOST_TRIES, MOST_IN_A_TRY = 3, 4


def say(text):
    print(time.strftime("%X"), text, flush=True)


def has_ended(process, within):
    with suppress(subprocess.TimeoutExpired):
        process.wait(within)
    return process.returncode is not None


def hurt(subject, process, random):
    """A fault counts only if kdeploy is still running when it strikes."""
    lab, tally, hosts = subject.lab, subject.tally, [name for name in HOSTS if name not in subject.off]
    for _ in range(MOST_IN_A_TRY):
        if has_ended(process, random.uniform(0.5, 5)):
            return None
        fault, name = random.choice([*faults.ON_HOSTS, None]), random.choice(hosts)
        is_long, seconds = random.random() < 0.08, random.uniform(1, 5)
        if fault:
            say(
                f"{fault.__name__} on {name} for {'as long as kdeploy runs' if is_long else f'{seconds:.1f} s'}"
            )
            with fault(lab, name):
                if is_long and fault is not faults.dropped_ssh:
                    assert has_ended(process, 600), "kdeploy outlasts all of its timeouts"
                    tally["outages that lasted until kdeploy ended"] += 1
                elif fault is not faults.dropped_ssh:
                    time.sleep(seconds)
            tally[f"fault: {fault.__name__}"] += 1
            if fault is faults.full_disk and has_ended(process, 0):
                return "a disk was still full"
        else:
            say(f"kdeploy is suspended{' past its lease' * is_long}")
            process.send_signal(signal.SIGSTOP)
            time.sleep(EXPIRY if is_long else seconds)
            process.send_signal(signal.SIGCONT)
            tally["fault: suspended"] += 1
            tally["suspensions past the lease"] += is_long
    if random.random() < 0.7 and not has_ended(process, random.uniform(0.5, 8)):
        say("kdeploy is killed")
        process.kill()
        tally["fault: killed"] += 1
    return None


def attempt(lab, command, harm):
    """Returns the exit code, what kdeploy said, and any fault that went on doing harm after it had ended."""
    path = lab.directory / "attempt.log"
    with path.open("w") as log, lab.spawn(*command, stdout=log, stderr=log) as process:
        try:
            at_its_end = harm(process)
            process.wait(900)
        finally:
            process.kill()
    said = path.read_text()
    say(f"{said}exit {process.returncode}")
    assert "Traceback" not in said and "a fault in kdeploy" not in said
    return process.returncode, said, at_its_end


def carry_out(subject, command, seed):
    lab, tally = subject.lab, subject.tally
    for number in range(MOST_TRIES):
        # Its own dice, so that timing does not change the later rounds.
        random = Random(f"{seed} {subject.round} {number}")
        code, said, at_its_end = attempt(
            lab, command, lambda process, random=random: hurt(subject, process, random)
        )
        tally["runs under faults"] += 1
        if not code:
            tally["runs under faults that exited 0"] += 1
            break
    else:
        code, said, at_its_end = attempt(lab, command, lambda _: None)
        assert code == 0, "with every fault healed, the same command did not finish"
    # No further run comes first. A host that has just booted gets time to start what it runs.
    eventually(lambda: "pods" in verified(lab), "`verify` to pass after exit 0", 120)
    if at_its_end:
        # Docker does not restart what dies on a full disk.
        tally[f"runs that ended while {at_its_end}"] += 1
        up(lab)
    elif "left as it is" in said:
        assert command != ("up",)
        tally["runs that left a host that was down for `up`"] += 1
        up(lab)
    members = [f"etcd-{name}" for name in sorted(subject.roles) if "e" in subject.roles[name]]

    def has_converged():
        status = lab.kdeploy("status", "--output=json").json
        assert status["drift"] == []
        return workloads.etcd_members(lab, members[0].removeprefix("etcd-")) == members

    eventually(has_converged, "a healthy cluster with nothing planned", 60)
    pods = [pod for name in HOSTS if name not in subject.off for pod in workloads.running_pods(lab, name)]
    assert len(pods) == len(set(pods)) > 0, "a pod runs twice"


@contextmanager
def showing_hosts_on_failure(subject):
    lab = subject.lab
    script = """
        docker ps -a --format '{{.Names}} {{.Status}}'
        for name in $(docker ps -a --format '{{.Names}}'); do
          docker inspect --format '== {{.Name}} {{.State.Status}} {{.State.Error}}' $name
          docker logs --tail 6 $name 2>&1 | cut -c-300
        done
        journalctl -u docker -u kdeploy-containerd -n 20 -o cat | cut -c-300
    """
    try:
        yield
    except AssertionError:
        print(lab.kubectl("get", "nodes,pods", "-A", "-owide", "--request-timeout=5s", check=False).stdout)
        for name in sorted(set(HOSTS) - subject.off):
            print(f"=== {name}\n{lab.sh(name, script, check=False).stdout}")
        raise


def faults_in(tally):
    return sum(count for name, count in tally.items() if name.startswith("fault: "))


def test_the_cluster_converges_after_faults(boot, pytestconfig, seed):
    wanted, folder = pytestconfig.getoption("--faults"), pytestconfig.getoption("--fault-records")
    record = folder and folder / f"seed-{seed}.json"
    if record and record.exists() and faults_in(json.loads(record.read_text())) >= wanted:
        pytest.skip(f"it has passed: see {record}")
    lab = boot(nodes=3, spare=1, kubernetes=OLD, preload=False)
    lab.build(NEW)
    subject = Subject(lab, Random(seed))
    tally = subject.tally
    furnish(subject)
    with lab.edit() as config:
        config["timeouts"] = TIMEOUTS
        # Otherwise a disk that was full for a moment keeps pods off its node for five minutes.
        config["services"]["kubelet"]["extra_args"]["eviction-pressure-transition-period"] = "5s"
    with faults.own_disks(lab), showing_hosts_on_failure(subject):
        up(lab)
        workloads.write_data(lab)
        with writing(lab, HOSTS, follow=True) as subject.writer:
            for subject.round, kind in enumerate(dealt(seed), start=1):
                with kind(subject) as command:
                    say(f"round {subject.round}: {kind.__name__}: {' '.join(command)}, with {subject.roles}")
                    carry_out(subject, command, seed)
                tally[f"operation: {kind.__name__}"] += 1
                say(f"so far {faults_in(tally)} faults")
                if faults_in(tally) >= wanted:
                    break
        assert workloads.has_data(lab)
    tally["writes acknowledged"] = len(subject.writer.acknowledged)
    say(json.dumps(tally, sort_keys=True))
    if record:
        folder.mkdir(exist_ok=True)
        record.write_text(json.dumps(tally, indent=2, sort_keys=True))
