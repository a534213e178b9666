"""These tests need only Canal's archives, and one of them metrics-server's."""

import pytest

from kdeploy import catalogue
from kdeploy.lab import archives, supplied
from kdeploy.lab.images import choose_version


@pytest.fixture(scope="package", autouse=True)
def folder(request):
    folder, images = request.config.getoption("--upstream").resolve(), catalogue.images(choose_version(None))
    names = {
        image.name for path in supplied.archives_in(folder) for image in archives.unpack(path, print).images
    }
    wanted = [images[key].rpartition(":")[0] for key in images if key.startswith("canal_")]
    if missing := [name for name in wanted if name not in names]:
        pytest.fail(f"{folder} lacks {', '.join(missing)}", pytrace=False)
    return folder
