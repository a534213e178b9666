"""Costs that are paid again for every host."""

import copy
import json
import socket
import threading
import time
from typing import Any
from unittest.mock import MagicMock, Mock

import pytest

from kdeploy.clients.cluster import ClusterClients
from kdeploy.clients.https import HttpClient, Response
from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.clients.ssh.wire import Wire
from kdeploy.config import ClusterConfig, Role
from kdeploy.desired.model import Container, Probe
from kdeploy.model.observed import Json
from kdeploy.observe.api import NODES, read_api
from kdeploy.plan.membership import recorded
from kdeploy.state.model import Login, NodeRecord
from kdeploy.steps import health, state_writer
from kdeploy.steps.control import Control
from kdeploy.support import parallel

_OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


def test_the_default_number_of_threads_keep_their_connections_to_a_server() -> None:
    threads = ClusterConfig.model_fields["concurrency"].default
    together = threading.Barrier(threads)

    def reply(_: int) -> bytes:
        together.wait(20)
        return _OK

    dialled: list[Mock] = []

    def dial(*_: object) -> Mock:
        dialled.append(stream := Mock(idle=True, recv=reply))
        return stream

    client = HttpClient(Mock(relaying=False, is_one_of_many=False, dial=dial), "127.0.0.1", 6443, None)
    for _ in range(2):
        replies = parallel.each(lambda _: client.request("GET", "/", timeout=20), range(threads), threads)
        assert {reply.status for reply in replies} == {200}
    assert len(dialled) == threads


def test_a_wire_waits_with_a_small_buffer_and_still_passes_everything() -> None:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        pipe, wire, sent = Mock(wraps=ours), Wire(20), bytes(range(256)) * 1024
        wire.attach(pipe)
        threading.Thread(target=theirs.sendall, args=(sent,), daemon=True).start()
        received = b""
        while len(received) < len(sent):
            received += wire.recv(50_000)
    assert received == sent
    assert max(call.args[0] for call in pipe.recv.call_args_list) <= 32 * 1024


def test_an_entry_is_read_once_however_many_records_there_are() -> None:
    reads: list[str] = []

    class Entry:
        def __getattr__(self, key: str) -> object:
            reads.append(key)
            return {"name": "renamed", "address": "192.0.2.0", "port": None}[key]

    worker = frozenset({Role.WORKER})
    records = [
        NodeRecord(name=f"n{n}", host_id=str(n), login=Login(address=f"192.0.2.{n}"), ip="", roles=worker)
        for n in range(50)
    ]
    entry: Any = Entry()
    assert recorded(entry, records) is records[0]
    assert sorted(reads) == ["address", "name", "port"]


def test_a_run_keeps_of_each_node_only_what_a_plan_may_read() -> None:
    labels = {"metadata": "a", "spec": "b", "status": "c", "images": "d"}
    slim: Json = {"metadata": {"name": "n1", "labels": labels}, "spec": {}, "status": {"conditions": []}}
    whole = copy.deepcopy(slim)
    whole["metadata"]["managedFields"] = [{"manager": "kubelet"}]
    whole["status"]["images"] = [{"names": ["busybox"]}]
    unreported: Json = {"metadata": {"name": "n2"}, "spec": {}}

    def request(_: str, path: str, **__: object) -> Response:
        return Response(200, json.dumps({"items": [whole, unreported] if path == NODES else []}).encode())

    api = KubernetesClient({"n1": Mock(request=request)})
    assert read_api(api, ()).nodes == {"n1": slim, "n2": unreported}
    assert api.named(NODES, {"n1", "n2"}, 2) == {"n1": slim, "n2": unreported}


def test_the_hosts_that_keep_the_state_share_one_script(monkeypatch: pytest.MonkeyPatch) -> None:
    def slowly(_: object) -> str:
        time.sleep(0.05)  # so that the hosts' threads meet
        return "write"

    monkeypatch.setattr(state_writer, "write_script", write := Mock(side_effect=slowly))
    header = Mock(revisions=["r"], model_dump_json=lambda: "{}")
    hosts = {name: Mock(root=Mock(run=Mock(return_value=""))) for name in ("n1", "n2", "n3")}
    state_writer.StateWriter(Mock(content=b"{}", header=header), "up", hosts, Mock()).note_change()
    assert write.call_count == 1
    assert all(host.root.run.call_args.args[0].endswith("write") for host in hosts.values())


@pytest.mark.parametrize(("is_proxied", "closes"), [(True, 2), (False, 0)])
def test_no_connection_stays_open_through_a_healthy_api_proxy(is_proxied: bool, closes: int) -> None:
    stream = Mock(idle=True, recv=lambda _: _OK)
    client = HttpClient(
        Mock(relaying=False, is_one_of_many=False, dial=lambda *_: stream), "127.0.0.1", 6443, None
    )
    clients = ClusterClients({"n1": Mock(http=lambda *_: client)}, MagicMock(rke=None), (), ())
    context = Mock(clients=clients, control=Control(Mock(timeouts=Mock(component=20)), Mock()))
    for _ in range(2):
        health.wait_healthy(
            context, "n1", Container("c", "", (), Probe(6443, "/readyz", is_proxied=is_proxied))
        )
    assert (stream.sendall.call_count, stream.close.call_count) == (2, closes)
