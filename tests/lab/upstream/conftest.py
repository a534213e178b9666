"""The suite that runs upstream's programs, from the archives in the folder that --upstream names."""

from functools import partial

import pytest

from kdeploy import catalogue
from kdeploy.lab import archives, supplied
from kdeploy.lab.images import choose_version

NEEDED = ("etcd", "coredns", "metrics_server", "nodelocal", "ingress", "flannel", "flannel_cni")
NEEDED += ("canal_node", "canal_cni", "canal_controllers", "canal_flannel")
# The suite says nothing about etcd's upgrade path unless it runs the very patches that are pinned.
EXACT = ("3.5", "3.6")


@pytest.fixture(scope="package", autouse=True)
def folder(request):
    folder, version = request.config.getoption("--upstream").resolve(), choose_version(None)
    found = [image for path in supplied.archives_in(folder) for image in archives.unpack(path, print).images]
    names = {image.name for image in found} | set(map(str, found))
    wanted = [catalogue.images(version)[key].rpartition(":")[0] for key in NEEDED]
    wanted += [catalogue.images(version, series)["etcd"] for series in EXACT]
    missing = [name for name in dict.fromkeys(wanted) if name not in names]
    missing += [] if (folder / "crictl").is_file() else ["the program crictl"]
    if missing:
        pytest.fail(f"{folder} lacks {', '.join(missing)}", pytrace=False)
    return folder


@pytest.fixture
def boot_with_defaults(boot, folder):
    return partial(boot, image_folder=folder, defaults=True)
