"""`images save` against small registries on loopback, and what a bundle gives the two stores."""

import hashlib
import io
import json
import tarfile
from contextlib import ExitStack

import pytest

from kdeploy import Cluster, InputError, KdeployError
from kdeploy.model.bundle import Bundle, digest_of, runtime_name
from tests.unit.features.airgap.servers import basic, forbidden, new_authority, proxy_to, serving

AUTHORITY = new_authority()
LOGIN = {"user": "puller", "password": "hunter2"}


class Registry:
    """Has one image, for two platforms, under every name. It gives tokens, and sends blobs from elsewhere."""

    def __init__(self):
        self.blobs, self.busy, self.storage_saw = {}, 0, set()
        manifests = []
        for architecture in ("amd64", "arm64"):
            platform = {"os": "linux", "architecture": architecture}
            body = {"config": self.add(json.dumps(platform)), "layers": [self.add(f"{architecture} layer")]}
            manifests.append(self.add(json.dumps(body)) | {"platform": platform})
        self.index = self.add(json.dumps({"manifests": manifests}))["digest"]

    def add(self, text):
        self.blobs[digest_of(text.encode())] = text.encode()
        return {"digest": digest_of(text.encode()), "size": len(text)}

    def storage(self, request):
        self.storage_saw.add(request.headers.get("Authorization"))
        return 200, {}, self.blobs[request.path[1:]]

    def __call__(self, request):
        given, name = request.headers.get("Authorization"), request.path.rpartition("/")[2]
        if request.path.startswith("/token"):
            return (200, {}, b'{"token": "t"}') if given == basic(*LOGIN.values()) else (401, {}, b"")
        if given != "Bearer t":
            return 401, {"WWW-Authenticate": f'Bearer realm="https://{self.place}/token",service="s"'}, b""
        if self.busy:
            self.busy -= 1
            return 503, {}, b""
        if "/blobs/" in request.path:
            return 307, {"Location": f"https://{self.storage_place}/{name}"}, b""
        return 200, {}, self.blobs.get(name) or self.blobs[self.index]


@pytest.fixture
def serve(monkeypatch):
    for name in ("https_proxy", "no_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with ExitStack() as stack:
        yield lambda respond, authority=AUTHORITY: stack.enter_context(
            serving("127.0.0.1", respond, authority)
        )


@pytest.fixture
def registry(serve):
    registry = Registry()
    registry.place, registry.storage_place = serve(registry).place, serve(registry.storage).place
    return registry


@pytest.fixture
def save(tmp_path, registry):
    def save(entry=LOGIN, mirrors=(), on_event=None, **options):
        trusted = {"ca_cert": AUTHORITY.cert}
        settings = {
            "nodes": [{"address": "192.0.2.1", "role": ["etcd", "controlplane", "worker"]}],
            "private_registries": [
                {"url": registry.place, "is_default": True} | trusted | entry,
                *({"url": mirror} | trusted for mirror in mirrors),
            ],
            "registry_mirrors": {registry.place: list(mirrors)},
            "network": {"plugin": "static"},
        }
        (tmp_path / "cluster.yml").write_text(json.dumps(settings))
        return Cluster(tmp_path / "cluster.yml", on_event=on_event).save_images(
            tmp_path / "images.tar", **options
        )

    return save


def unpacked(archive):
    content = b"".join(archive.chunks())
    assert len(content) == archive.size
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        return {info.name: tar.extractfile(info).read() for info in tar}


def test_a_bundle_holds_every_listed_image_and_gives_a_host_its_own_platform(save, registry, tmp_path):
    registry.busy = 1
    saved = save(platforms=["linux/amd64", "linux/arm64"])
    assert saved.sha256 == hashlib.sha256(saved.path.read_bytes()).hexdigest()
    assert registry.storage_saw == {None}
    bundle, listed = Bundle(saved.path), Cluster(tmp_path / "cluster.yml").list_images()
    assert list(bundle.catalogue.images) == listed
    upstream = Cluster(tmp_path / "cluster.yml").list_images(upstream=True)
    assert [f"{registry.place}/{reference.partition('/')[2]}" for reference in upstream] == listed != upstream
    assert any("metrics-server" in reference for reference in bundle.pod_images)

    files = unpacked(bundle.for_docker(listed[:2], "arm64"))
    entries = json.loads(files["manifest.json"])
    assert [entry["RepoTags"] for entry in entries] == [[listed[0]], [listed[1]]]
    assert files[entries[0]["Layers"][0]] == b"arm64 layer" and b"amd64 layer" not in files.values()
    [root] = json.loads(unpacked(bundle.for_containerd(listed[:1], "amd64"))["index.json"])["manifests"]
    assert root["digest"] == registry.index


def test_a_bundle_for_the_default_version_says_so(save):
    events = []
    save(on_event=events.append)
    assert any("is for a new cluster" in getattr(event, "message", "") for event in events)


def test_the_default_platform_is_amd64_alone(save):
    bundle = Bundle(save().path)
    with pytest.raises(InputError, match="--platform linux/arm64"):
        bundle.for_docker(bundle.pod_images, "arm64")


@pytest.mark.parametrize("mirror_says", [forbidden, lambda _: (200, {}, b"<html>Please log in</html>")])
def test_a_failing_mirror_is_asked_once_for_an_image(save, serve, mirror_says):
    mirror = serve(mirror_says)
    images = Bundle(save(mirrors=[mirror.place]).path).catalogue.images
    assert len(mirror.requests) == len(set(mirror.requests)) == len(images)


def test_downloads_take_the_operators_proxy(save, serve, registry, monkeypatch):
    proxy = serve(proxy_to("127.0.0.1"), None)
    monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy.place}")
    save()
    assert {path for _, _, path in proxy.requests} == {registry.place, registry.storage_place}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"entry": LOGIN | {"password": "hunter3"}}, "HTTP 401"),
        ({"entry": LOGIN | {"ca_cert": new_authority().cert}}, "ca_cert"),
        ({"platforms": ["linux/s390x"]}, "not built for linux/s390x"),
        ({"platforms": ["windows/amd64"]}, "not a platform"),
        ({"extra_images": ["a b"]}, "not an image"),
    ],
)
def test_a_failed_save_says_why_and_leaves_no_file(save, tmp_path, options, said):
    with pytest.raises(KdeployError, match=said) as failure:
        save(**options)
    assert "hunter" not in str(failure.value)
    assert [path.name for path in tmp_path.iterdir()] == ["cluster.yml"]


def test_a_blob_that_arrives_damaged_is_refused(save, registry, monkeypatch):
    monkeypatch.setattr("kdeploy.steps.control.TRIES", 1)
    registry.blobs[digest_of(b"amd64 layer")] = b"amd64 LAYER"
    with pytest.raises(KdeployError, match="arrived damaged"):
        save()


def test_only_a_bundle_is_overwritten(save, tmp_path):
    assert save().sha256 == save().sha256
    (tmp_path / "images.tar").write_text("my notes")
    with pytest.raises(InputError, match="is not an image bundle"):
        save()
    assert (tmp_path / "images.tar").read_text() == "my notes"


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content.replace(b"amd64 layer", b"amd64 LAYER"),
        lambda content: content.replace(b"busybox", b"busyfox"),
        lambda content: content[: len(content) // 2],
        lambda content: content[:-2048],
        lambda content: b"",
    ],
)
def test_damage_is_found_before_anything_is_sent(save, damage):
    path = save().path
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError) as failure:
        bundle = Bundle(path)
        bundle.for_containerd(bundle.catalogue.images, "amd64")
    assert failure.value.code == "bad_bundle"


def test_the_runtime_knows_a_pinned_image_without_its_tag():
    assert runtime_name("example.com:5000/a/b:1@sha256:00") == "example.com:5000/a/b@sha256:00"
    assert runtime_name("example.com:5000/a/b:1") == "example.com:5000/a/b:1"
