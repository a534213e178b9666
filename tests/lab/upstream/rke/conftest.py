"""Clusters that RKE builds, with the program `rke` and the images in the folder that --upstream names."""

from functools import partial

import pytest

from tests.lab.harness import run


@pytest.fixture(scope="package", autouse=True)
def folder(request):
    folder = request.config.getoption("--upstream").resolve()
    if not (folder / "rke").is_file():
        pytest.fail(f"{folder} lacks the program rke", pytrace=False)
    return folder


@pytest.fixture
def boot_for_rke(boot, folder):
    """The lab names each image that it lacks."""

    def boot_it(**options):
        lab = boot(rke=folder / "rke", image_folder=folder, **options)
        lab.rke = partial(_rke, lab, folder / "rke")
        return lab

    return boot_it


def _rke(lab, program, *args):
    return run([program, *args], cwd=lab.directory)
