"""Which of the user's images the lab gives to RKE."""

import pytest

from kdeploy.lab.rke import program
from kdeploy.support.errors import InputError
from kdeploy.support.image_reference import ImageReference

NAMED = dict.fromkeys(program.REPOSITORIES, "v1.0.0") | {"rancher/hyperkube": "v1.31.1-rancher1"}


@pytest.fixture
def choose(tmp_path):
    rke, listed = tmp_path / "rke", " ".join(f"{name}:{tag}" for name, tag in NAMED.items())
    rke.write_text(
        f'#!/bin/sh\ncase "$*" in *--list-version*) echo v1.31.1-rancher1-1 ;; *) echo {listed} ;; esac\n'
    )
    rke.chmod(0o755)

    def with_tags(kubernetes=None, addons=True, **tags):
        offered = {
            name: tags.get(name.partition("/")[2].replace("-", "_"), [tag]) for name, tag in NAMED.items()
        }
        images = [ImageReference.parse(f"lab:5000/{name}:{tag}") for name in offered for tag in offered[name]]
        return program.choose(rke, images, kubernetes, addons=addons)

    return with_tags


def test_rkes_own_tag_wins_and_otherwise_the_newest(choose):
    release = choose(calico_cni=["v2.0.0", "v1.0.0"], mirrored_pause=["v3.10.0", "v3.9.0"])
    assert (release.name, release.kubernetes) == ("v1.31.1-rancher1-1", "1.31.1")
    assert release.images["canal_cni"] == "lab:5000/rancher/calico-cni:v1.0.0"
    assert release.images["pod_infra_container"] == "lab:5000/rancher/mirrored-pause:v3.10.0"


def test_another_patch_of_the_minor_is_named_by_its_image(choose):
    release = choose(hyperkube=["v1.31.4-rancher1", "v1.32.0-rancher1"])
    assert (release.name, release.kubernetes) == (None, "1.31.4")


def test_what_is_missing_is_listed(choose):
    with pytest.raises(InputError) as caught:
        choose(calico_cni=[], rke_tools=["v2.0.0"], hyperkube=["v1.30.0-rancher1"])
    assert [line.strip().rpartition("/")[2] for line in caught.value.message.splitlines()[1:]] == [
        "hyperkube:v1.31.1-rancher1",
        "rke-tools:v1.0.0",
        "calico-cni:v1.0.0",
    ]


def test_a_cluster_without_add_ons_needs_none_of_their_images(choose):
    release = choose(addons=False, calico_cni=[])
    assert "kubernetes" in release.images
    assert "canal_node" not in release.images


def test_a_minor_that_rke_lacks_and_a_missing_program_are_named(choose, tmp_path):
    with pytest.raises(InputError, match=r"does not deploy Kubernetes 1\.34"):
        choose("1.34")
    with pytest.raises(InputError, match="nothing cannot be run"):
        program.choose(tmp_path / "nothing", [], None)
