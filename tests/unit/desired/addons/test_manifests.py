import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kdeploy.desired.objects import manifests
from kdeploy.desired.objects.parsing import parse
from kdeploy.support.errors import InputError, KdeployError
from tests.unit.config.helpers import NODE, config_of
from tests.unit.desired.addons.helpers import STATIC

HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
SUM = hashlib.sha256(HEAD.encode()).hexdigest()


def included(entry):
    return manifests.user_objects(config_of(NODE + f"addons_include: [{entry}]"))


@pytest.fixture
def server():
    """Answers with each of `statuses` in turn, then with 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.end_headers()
            self.wfile.write(HEAD.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.statuses, server.requests = [], 0
        server.url = f"http://me:hunter2@127.0.0.1:{server.server_port}/a.yml?token=hunter3"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_values_have_the_types_that_kubectl_gives_them():
    text = (
        "x: [0644, yes, 'yes', 2024-01-01, 1:30, =, ~, !!str 5, 1.5]\ny: &y {a: 1, 80: b}\nz: {<<: *y, a: 2}"
    )
    [body] = parse(HEAD + text, "f")
    assert body["x"] == [420, True, "yes", "2024-01-01", "1:30", "=", None, "5", 1.5]
    assert body["z"] == {"a": 2, "80": "b"}


def test_lists_blank_documents_and_exported_objects_are_read():
    item = "{apiVersion: v1, kind: Pod, metadata: {name: b, uid: c, resourceVersion: '7', labels: null}}"
    objects = parse(f"---\n# nothing\n---\napiVersion: v1\nkind: List\nitems: [{item}]\n---\n", "f")
    assert objects == [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "b"}}]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEAD + "data: {password: hunter2\nb: c", "line 5: it is not valid YAML"),
        (HEAD + "---\nkind: Pod\nmetadata: {name: hunter2}", "line 5: the object needs `apiVersion`"),
        ("<html>hunter2</html>", "line 1: this is not a Kubernetes object"),
        (HEAD + "data: {a: {{ hunter2 }}}", "render the template first"),
        (HEAD.replace("ConfigMap", "Secret") + "stringData: {hunter2: 5}", "must be text"),
        (HEAD.replace("ConfigMap", "CustomResourceDefinition") + "spec: {names: }", "needs `spec.names`"),
        (HEAD + "a: &a [*a]", "an alias without an anchor"),
        (HEAD + "a: " + "[" * 300, "nested more than 200 levels"),
    ],
)
def test_a_bad_manifest_is_named_by_its_line_and_not_quoted(text, words):
    with pytest.raises(InputError) as caught:
        parse(text, "mine.yml")
    assert "mine.yml" in str(caught.value) and words in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path, codec):
    text = HEAD + "data:\n  a: |\n    é\n    b\n"
    (tmp_path / "a.yml").write_bytes(text.replace("\n", "\r\n").encode(codec))
    assert included("a.yml") == parse(text, "clean")


def test_a_folder_is_read_in_order_without_hidden_and_other_files(tmp_path):
    for name in ("b.yaml", "a.yml", "c/d.json", ".e.yml", ".git/f.yml", "README.md"):
        (tmp_path / "all" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "all" / name).write_text(HEAD.replace("name: a", f"name: {name}"))
    assert [body["metadata"]["name"] for body in included("all")] == ["a.yml", "b.yaml", "c/d.json"]


def test_a_pinned_url_is_downloaded_once_and_again_if_the_cache_is_damaged(server, tmp_path):
    entry = f"{{url: '{server.url}', sha256: {SUM}}}"
    assert included(entry) == included(entry) == parse(HEAD, "f")
    assert server.requests == 1
    (tmp_path / "cache" / SUM).write_text("damaged")
    assert manifests.needed(config_of(NODE + STATIC + f"addons_include: [{entry}]")) == {SUM: HEAD.encode()}
    assert server.requests == 2


def test_remembered_content_needs_no_download(server):
    manifests.remember(HEAD.encode())
    assert included(f"{{url: '{server.url}', sha256: {SUM}}}")
    assert server.requests == 0


def test_a_wrong_checksum_is_refused(server):
    with pytest.raises(InputError, match=f"has the SHA-256 {SUM}") as caught:
        included(f"{{url: '{server.url}', sha256: '{'0' * 64}'}}")
    assert "hunter" not in str(caught.value)


def test_a_5xx_is_retried_and_a_404_is_not(server):
    server.statuses = [503, 200, 404]
    assert included(f"'{server.url}'")
    with pytest.raises(KdeployError, match="answered 404") as caught:
        included(f"'{server.url}'")
    assert server.requests == 3
    assert "hunter" not in str(caught.value)
