import gzip
import io
import platform
import tarfile

import pytest

from kdeploy.lab import Lab, Layout, cache, debian, images
from kdeploy.lab.layers import Layer, digest
from kdeploy.support.errors import InputError, KdeployError


@pytest.mark.skipif(platform.system() != "Linux", reason="the cache deletes with GNU rm")
def test_the_cache_keeps_only_finished_builds_and_follows_the_recipe(tmp_path, monkeypatch):
    monkeypatch.setenv("KDEPLOY_LAB_CACHE", str(tmp_path))

    def interrupted(target):
        (target / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.cached("thing", 1, interrupted)
    entry = cache.cached("thing", 1, lambda target: (target / "whole").touch())
    assert [path.name for path in entry.iterdir()] == ["whole"]
    assert cache.cached("thing", 1, lambda _: pytest.fail("built twice")) == entry
    assert list(cache.cached("thing", 2, lambda _: None).iterdir()) == []


def test_a_layer_holds_parents_modes_and_capabilities(tmp_path):
    (tmp_path / "program").write_bytes(b"code")
    layer = Layer({"/usr/bin/a": tmp_path / "program"}, {"/b": "usr/bin/a"}, may_bind_low_ports=True)
    packed, plain_digest = layer.pack()
    assert digest(gzip.decompress(packed)) == plain_digest
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        assert archive.getnames() == ["usr", "usr/bin", "usr/bin/a", "b"]
        program = archive.getmember("usr/bin/a")
    assert program.mode == 0o755
    capability = program.pax_headers["SCHILY.xattr.security.capability"]
    assert capability.encode().hex() == "0100000200040000" + "00" * 12


@pytest.mark.parametrize(
    ("packaged", "own"),
    [("1:1.37.0-6+b3", "1.37.0"), ("1.1.1+ds1-3", "1.1.1"), ("3.0.11-1+deb13u5", "3.0.11")],
)
def test_a_tag_is_the_programs_own_version(tmp_path, packaged, own):
    (tmp_path / "control").mkdir()
    (tmp_path / "control/tool").write_text(f"Package: tool\nVersion: {packaged}\n")
    assert debian.package_version(tmp_path, "tool") == own


@pytest.mark.parametrize(("text", "version"), [("1.32", "1.32.3"), ("v1.33", "1.33.4"), ("1.34.1", "1.34.1")])
def test_a_minor_means_its_tested_patch(text, version):
    assert str(images.choose_version(text)) == version


@pytest.mark.parametrize("text", ["1.35", "1.2", "latest"])
def test_a_version_that_the_lab_lacks_is_bad_input(text):
    with pytest.raises(InputError):
        images.choose_version(text)


@pytest.mark.parametrize("counts", [{"nodes": 0}, {"workers": -1}, {"spare": 500}])
def test_an_impossible_layout_is_bad_input(counts):
    with pytest.raises(InputError, match="at least one node"):
        Layout(**counts)


@pytest.mark.parametrize(("system", "reason"), [("Darwin", "needs Linux"), ("Linux", "needs root")])
def test_the_lab_says_why_it_cannot_run(monkeypatch, system, reason):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    with pytest.raises(KdeployError, match=reason):
        Lab("lab")
