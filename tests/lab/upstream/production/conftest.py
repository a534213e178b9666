"""These tests need other archives than the rest of the suite."""

import pytest

from kdeploy import catalogue
from kdeploy.lab import archives, supplied

NEEDED = (*supplied.DEFAULT_ADDONS[:-1], "kube_vip", "metallb_controller", "metallb_speaker", "local_path")


@pytest.fixture(scope="package", autouse=True)
def folder(request):
    folder, pinned = (
        request.config.getoption("--upstream").resolve(),
        catalogue.images(catalogue.default_version()),
    )
    names = {
        image.name for path in supplied.archives_in(folder) for image in archives.unpack(path, print).images
    }
    if missing := [pinned[key] for key in NEEDED if pinned[key].rpartition(":")[0] not in names]:
        pytest.fail(f"{folder} lacks {', '.join(missing)}", pytrace=False)
    return folder
