"""These tests need other archives than the rest of the suite."""

import pytest

from kdeploy.lab import archives, supplied

NEEDED = [
    f"quay.io/jetstack/cert-manager-{part}"
    for part in ("controller", "webhook", "cainjector", "startupapicheck")
]


@pytest.fixture(scope="package", autouse=True)
def folder(request):
    folder = request.config.getoption("--upstream").resolve()
    names = {
        image.name for path in supplied.archives_in(folder) for image in archives.unpack(path, print).images
    }
    if missing := [name for name in NEEDED if name not in names]:
        pytest.fail(f"{folder} lacks {', '.join(missing)}", pytrace=False)
    return folder
