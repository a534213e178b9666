"""A folder of image archives, as the lab's registry comes to serve it."""

import json
import platform
from dataclasses import replace

import pytest

from kdeploy import catalogue
from kdeploy.lab import images, supplied
from kdeploy.lab.network import REGISTRY
from kdeploy.lab.store import Repository
from kdeploy.model.bundle import digest_of
from kdeploy.support.errors import InputError
from kdeploy.support.tar_stream import Archive, Member

pytestmark = pytest.mark.skipif(platform.system() != "Linux", reason="the lab uses GNU tar and rm")

PINNED = catalogue.images(catalogue.default_version())
COREDNS_TAG = PINNED["coredns"].rpartition(":")[2]
MANIFEST = json.dumps(
    {"config": {"digest": digest_of(b"{}")}, "layers": [{"digest": digest_of(b"layer")}]}
).encode()
BLOBS = {
    f"blobs/{digest_of(blob).replace(':', '/')}": blob for blob in (b"{}", b"layer", b"kind: X", MANIFEST)
}


def docker_save(name):
    entry = {"Config": "c.json", "RepoTags": [name], "Layers": ["1/layer.tar"]}
    return {"manifest.json": json.dumps([entry]).encode(), "c.json": b"{}", "1/layer.tar": b"layer"}


def oci(name):
    entry = {"digest": digest_of(MANIFEST), "annotations": {"org.opencontainers.image.ref.name": name}}
    return {"index.json": json.dumps({"manifests": [entry]}).encode(), **BLOBS}


def bundle(name):
    contents = {"images": {name: {"root": digest_of(MANIFEST)}}, "manifests": [digest_of(b"kind: X")]}
    return {"kdeploy-bundle.json": json.dumps(contents).encode(), **BLOBS}


def packed(files):
    return b"".join(Archive(Member.of(*file) for file in files.items()).chunks())


def tag_of(store, repository, tag):
    return (
        store / f"docker/registry/v2/repositories/{repository}/_manifests/tags/{tag}/current/link"
    ).read_text()


@pytest.fixture
def supply(tmp_path, monkeypatch):
    """Call it with the content of each archive."""
    monkeypatch.setenv("KDEPLOY_LAB_CACHE", str(tmp_path))
    (folder := tmp_path / "my images").mkdir()
    (folder / "README").write_text("not an archive")
    Repository(own := tmp_path / "own", "coredns/coredns").tag(COREDNS_TAG, "the lab's own")
    build = images.Build(catalogue.default_version(), tmp_path, tmp_path, tmp_path, own, {})

    def call(*contents):
        for number, content in enumerate(contents):
            (folder / f"{number}.tar").write_bytes(content)
        return supplied.added_to(build, folder, print)

    call.own = own
    return call


@pytest.mark.parametrize("form", [docker_save, oci, bundle])
def test_each_form_takes_the_place_of_the_labs_own_image(supply, form):
    build = supply(packed(form(PINNED["coredns"])))
    assert tag_of(build.store, "coredns/coredns", COREDNS_TAG).startswith("sha256:")
    assert tag_of(supply.own, "coredns/coredns", COREDNS_TAG) == "the lab's own"
    assert digest_of(b"layer")[7:] in {path.parent.name for path in build.store.rglob("data")}
    assert (list(build.images), build.substitutes) == (["coredns"], {})
    assert [path.read_text() for path in build.manifests] == ["kind: X"] * (form is bundle)


def test_another_version_is_named_as_what_it_is_unless_it_is_of_kubernetes(supply):
    names = ("traefik:v3.10.1", "traefik:v3.9.9", "registry.k8s.io/kube-proxy:v1.1.1")
    assert supply(*map(packed, map(oci, names))).substitutes == {
        "traefik": f"{REGISTRY}/library/traefik:v3.10.1"
    }


def test_the_defaults_list_what_is_missing(supply):
    build = supply(packed(oci(PINNED["canal_node"])))
    with pytest.raises(InputError) as failure:
        supplied.require_defaults(replace(build, images=build.images | {"coredns": "", "traefik": ""}))
    missing = ("canal_cni", "canal_controllers", "canal_flannel", "metrics_server")
    assert failure.value.message.split("\n  ")[1:] == [PINNED[key] for key in missing]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (packed(docker_save("a:1"))[:1600], "cut short"),
        (packed(oci("a:1")).replace(b"layer\0", b"LAYER\0"), "checksum"),
        (packed(oci("v1")), "no image in it has a name"),
        (packed(oci("a.test/../../b:1")), "not an image's name"),
        (packed({"notes.txt": b"hello"}), "lacks index.json"),
    ],
    ids=range(5),
)
def test_a_bad_archive_is_named(supply, content, cause):
    with pytest.raises(InputError, match=rf"0\.tar is not a usable image archive: .*{cause}"):
        supply(content)
