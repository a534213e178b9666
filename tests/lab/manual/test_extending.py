"""Follows the contributor's guide in a copy of the checkout."""

import shutil

import pytest

from tests import CHECKOUT
from tests.lab.workloads import up
from tests.pages import blocks, edit_as_shown

IMAGE = "library/busybox:1.36.1"


@pytest.mark.long
def test_one_file_and_one_line_add_a_component(boot, read, tmp_path):
    new_file, edit = (
        block for block in blocks("internals/extending") if block.path and "component" in block.heading
    )
    assert new_file.language == "python" and edit.text.count("\n+") == 1
    for folder in ("kdeploy", "templates"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    edit_as_shown("internals/extending", tmp_path)
    extended = {"PYTHONPATH": str(tmp_path)}

    lab = boot(nodes=1)
    up(lab)
    lab.sh("n1", f"docker tag {lab.busybox} {lab.registry}/{IMAGE}")
    before = lab.containers("n1")
    read("internals/extending", lab, **extended).follow()
    greeting = lab.sh("n1", "docker exec hello wget -qO- http://127.0.0.1:8099/").stdout
    assert greeting == "Hello from n1\n"
    assert lab.containers("n1").items() > before.items()
    assert lab.kdeploy("plan", "--output=json", env=extended).json["steps"] == []

    def hello_in_status():
        status = lab.kdeploy("status", "--output=json", env=extended, check=False).json
        return status["nodes"][0]["components"]["hello"]

    assert hello_in_status() == "healthy"
    lab.sh("n1", "docker kill hello")
    assert hello_in_status() == "is not running"

    # Its probe is awaited: while the port is taken, `up` fails.
    lab.sh("n1", f"docker run -d --name squatter --network host {lab.busybox} httpd -f -p 8099 -h /proc")
    error = lab.kdeploy("up", "--output=json", env=extended, check=False).json["error"]
    assert (error["node"], error["code"]) == ("n1", "crash_loop") and "hello" in error["message"]
    lab.sh("n1", "docker rm -f squatter")

    lab.kdeploy("remove", "--yes", env=extended)
    assert lab.containers("n1") == {}
    lab.sh("n1", "test ! -e /etc/kdeploy/hello")
