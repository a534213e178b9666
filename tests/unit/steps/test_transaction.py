"""Rollback copies: the real scripts in a scratch root, and the order of Docker calls around them."""

import subprocess
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from kdeploy.config.host_files import HostFile
from kdeploy.desired import layout
from kdeploy.desired.setups import user_files
from kdeploy.plan import actions
from kdeploy.steps import components, setups, transaction
from kdeploy.steps.behaviours.registry import BEHAVIOURS
from kdeploy.support.errors import KdeployError, TransientError
from kdeploy.support.templating import render, render_for_digest
from tests.unit.plan.world import World, config_for


@pytest.fixture(scope="module")
def spec():
    return World().given(config_for({"n1": "ecw", "n2": "ecw", "n3": "ecw"})).specs["n1"]


class Docker:
    """Stands in for `steps.containers` and `steps.health`, and notes what changes a container."""

    def __init__(self, *names):
        self.names, self.calls, self.unhealthy = set(names), [], set()

    def inspect(self, _, name):
        return {"Image": "old"} if name in self.names else None

    is_running = staticmethod(bool)

    def wait_healthy(self, _, node, container):
        self.calls.append(f"await {container.name} on {node}")

    def wait_working(self, _, node, container, **__):
        if container.name in self.unhealthy:
            self.unhealthy.remove(container.name)
            raise KdeployError(f"{container.name} keeps crashing")

    def stop(self, _, name, seconds=0):
        self.calls.append(f"stop {name}")

    def start(self, _, name):
        self.calls.append(f"start {name}")

    def remove(self, _, name, seconds=0):
        self.names.discard(name)

    def rename(self, _, name, new_name, restart):
        self.names = self.names - {name} | {new_name}

    def set_restart(self, _, name, policy):
        assert name in self.names

    def launch(self, _, node, container):
        self.names.add(container.name)


@pytest.fixture
def docker(monkeypatch, spec):
    docker = Docker(*spec.containers)
    for module in (components, transaction):
        monkeypatch.setattr(module, "containers", docker)
        monkeypatch.setattr(module, "health", docker)
    return docker


@pytest.fixture
def context():
    behaviours = {name: MagicMock(overlaps=False, adjusted=lambda _, __, c: c) for name in BEHAVIOURS}
    for behaviour in behaviours.values():
        behaviour.why_no_rollback.return_value = None
        behaviour.nodes_with_copies.return_value = ["n1", "n2"]
    return MagicMock(behaviours=behaviours, hosts={"n1", "n2"})


def replace_in_transaction(context, spec, name, **more):
    action = actions.RunContainer(spec.containers[name], True, transaction=spec, **more)
    components.run_container(context, "n1", action)


def test_a_running_container_waits_for_its_peers_and_stays_as_the_rollback_copy(docker, context, spec):
    replace_in_transaction(context, spec, layout.ETCD, peers=("n2",))
    assert docker.calls == ["await etcd on n2", "stop etcd-previous"]
    assert {"etcd", "etcd-previous"} <= docker.names


def test_a_kill_while_the_old_container_stops_loses_no_rollback(docker, context, spec):
    docker.stop = MagicMock(side_effect=[KeyboardInterrupt, None])
    with pytest.raises(KeyboardInterrupt):
        replace_in_transaction(context, spec, layout.ETCD)
    assert "etcd-previous" in docker.names
    docker.unhealthy = {layout.ETCD}
    with pytest.raises(KdeployError, match="previous container is back"):
        replace_in_transaction(context, spec, layout.ETCD)


def test_a_failure_rolls_back_the_parts_that_had_worked_too(docker, context, spec):
    docker.unhealthy = {layout.API_SERVER}
    replace_in_transaction(context, spec, layout.ETCD)
    with pytest.raises(KdeployError, match="back and healthy: etcd, kube-apiserver"):
        replace_in_transaction(context, spec, layout.API_SERVER)
    assert docker.calls[-2:] == ["start etcd", "start kube-apiserver"]
    assert docker.names == set(spec.containers)


@pytest.mark.parametrize("peer_answers", [True, False])
def test_a_working_member_and_its_files_stay_while_its_peer_is_down(docker, context, spec, peer_answers):
    reader = replace(spec.containers[layout.ETCD], reads=("a file",))
    spec = replace(spec, containers={layout.ETCD: reader})
    replace_in_transaction(context, spec, layout.ETCD)
    context.hosts = {"n1", "n2"} if peer_answers else {"n1"}
    context.clients.is_healthy = lambda node, _: node == "n1" or not peer_answers
    assert "the one on n2 does not" in transaction.roll_back(context, "n1", spec).problems[0]
    assert "etcd-previous" in docker.names
    assert f"!= {layout.rollback_script(layout.FILES)} ]" in context.host("n1").root.run.call_args.args[0]


@pytest.mark.parametrize(("error", "is_rolled_back"), [(KdeployError, True), (TransientError, False)])
def test_a_failed_pod_trial_rolls_back_and_a_passing_fault_does_not(
    monkeypatch, docker, context, spec, error, is_rolled_back
):
    trial = MagicMock(run=MagicMock(side_effect=error("it fails")))
    monkeypatch.setattr(components.PodTrial, "before_change", lambda *_: trial)
    with pytest.raises(error):
        replace_in_transaction(context, spec, layout.KUBE_PROXY, trial=True)
    assert ("kube-proxy-previous" not in docker.names) == trial.blame.called == is_rolled_back


@pytest.fixture
def host(tmp_path):
    """Runs root's scripts as this user, with /etc/kdeploy and /etc/mine in a scratch folder."""
    owner = subprocess.check_output("echo $(id -u):$(id -g)", shell=True, text=True).strip()

    def run(script, **_):
        moved = script.replace("/etc/", f"{tmp_path}/etc/").replace("chown 0:0", f"chown {owner}")
        done = subprocess.run(["sh", "-e"], input=moved, capture_output=True, text=True)
        if done.returncode:
            raise KdeployError(done.stderr)
        return done.stdout

    root = SimpleNamespace(run=run)
    context = MagicMock(host=lambda _: SimpleNamespace(root=root))

    def place(spec, **contents):
        files = [
            HostFile(path=f"/etc/mine/{name}", content=text, owner=owner) for name, text in contents.items()
        ]
        setup = user_files.setup(files) if files else None
        setups.place_files(context, "n1", actions.PlaceFiles(setup, transaction=spec))

    def contents():
        return {path.name: path.read_text() for path in tmp_path.glob("etc/mine/*") if path.is_file()}

    return SimpleNamespace(context=context, place=place, contents=contents, etc=tmp_path / "etc")


@pytest.mark.parametrize("before", [{}, {"a": "old", "b": "old"}])
@pytest.mark.parametrize("after", [{}, {"a": "new", "c": "new"}])
def test_any_later_run_can_roll_the_users_files_back(host, spec, before, after):
    bare = replace(spec, containers={})
    host.etc.mkdir()
    host.place(None, **before) if before else (host.etc / "kdeploy").mkdir()
    host.place(bare, **after)
    host.place(bare, **after)  # as the run after a kill does
    assert host.contents() == after

    assert transaction.roll_back(host.context, "n1", bare).lines == ["The previous settings are back."]
    assert host.contents() == before
    assert not list(host.etc.glob("kdeploy/*-previous"))


def test_a_commit_leaves_nothing_to_roll_back(host, spec):
    bare = replace(spec, containers={})
    host.place(None, a="old")
    host.place(bare, a="new")
    transaction.commit(host.context, "n1", actions.Commit(bare, (layout.FILES,)))
    assert transaction.roll_back(host.context, "n1", bare).lines == []
    assert host.contents() == {"a": "new"}


def test_files_that_cannot_all_be_written_are_all_rolled_back(host, spec):
    host.place(None, a="old")
    (host.etc / "mine/b").mkdir()
    with pytest.raises(KdeployError, match="previous settings are back"):
        host.place(replace(spec, containers={}), a="new", b="new")
    assert host.contents() == {"a": "old"}


def test_a_comment_in_a_script_is_in_no_digest():
    template, values = "host/files-install.sh.j2", {"directory": "# mine\n# too", "displaced": "/kept"}
    assert "# Puts the listed files" in render(template, **values)
    assert "# Puts the listed files" not in render_for_digest(template, **values)
    assert "\n# too" in render_for_digest(template, **values)
