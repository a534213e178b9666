"""An image that a host has is never pulled, however its name is written."""

import pytest

from kdeploy.model.observed import Facts, HostSeen
from kdeploy.observe.host import image_names
from kdeploy.plan import images
from kdeploy.plan.graph import Graph

DIGEST, OTHER_DIGEST = "sha256:" + "a" * 64, "sha256:" + "b" * 64
# Docker lists a name from Docker Hub in its short form.
LISTED = [{"RepoTags": ["busybox:1.37.0"], "RepoDigests": [f"busybox@{DIGEST}"]}]


@pytest.mark.parametrize(
    ("reference", "is_pulled"),
    [
        ("docker.io/library/busybox:1.37.0", False),
        (f"docker.io/library/busybox@{DIGEST}", False),
        (f"docker.io/library/busybox:1.37.0@{DIGEST}", False),
        (f"docker.io/library/busybox:1.37.0@{OTHER_DIGEST}", True),
        ("docker.io/library/busybox:1.38.0", True),
        ("example.com/library/busybox:1.37.0", True),
    ],
)
def test_only_an_image_that_the_host_lacks_is_pulled(reference, is_pulled):
    host = HostSeen(Facts("192.0.2.1"), images=image_names(LISTED))
    assert bool(images.pull(Graph(), "n1", host, [reference])) == is_pulled
