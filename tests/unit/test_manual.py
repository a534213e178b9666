"""What can be checked of the manual without hosts."""

import json
import re
import shutil
from datetime import timedelta

import pytest
from ruamel.yaml import YAML

from kdeploy.config import read_text
from kdeploy.pki import certificates as pki
from tests import CHECKOUT
from tests.pages import DOCS, Reader, blocks, shows

PAGES = sorted(str(path.relative_to(DOCS).with_suffix("")) for path in DOCS.rglob("*.md"))
# Their commands start labs, tests or benchmarks of their own.
FOR_CONTRIBUTORS = {"internals/contributing", "internals/faults", "internals/lab", "reference/speed"}
NODE = {"address": "192.0.2.1", "role": ["controlplane", "etcd", "worker"]}


def anchors(path):
    headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in (CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *DOCS.rglob("*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_readme_names_every_page():
    assert [page for page in PAGES if f"docs/{page}.md" not in (CHECKOUT / "README.md").read_text()] == []


@pytest.mark.parametrize("page", PAGES)
def test_the_settings_that_a_page_shows_are_valid(page, monkeypatch, tmp_path):
    for name in ("registry-ca.pem", "calico.yaml"):
        (tmp_path / name).touch()
    (tmp_path / "audit-webhook.yaml").touch()
    (tmp_path / "id-ca.pem").write_text(pki.new_authority("id", "ecdsa", timedelta(days=1)).cert)
    (tmp_path / "manifests").mkdir()
    monkeypatch.chdir(tmp_path)
    for block in (block for block in blocks(page) if block.language == "yaml" and not block.path):
        settings = YAML(typ="safe").load(block.text)
        settings["nodes"] = [NODE, *settings.get("nodes", ())]
        reading = read_text(json.dumps(settings), strict=True).tolerating_absent_secrets()
        assert [problem.describe(page) for problem in reading.errors] == []


def test_a_test_follows_every_guide():
    tests = "".join(path.read_text() for path in (CHECKOUT / "tests/lab/manual").glob("*.py"))
    guides = {page for page in PAGES if Reader(page, DOCS).left} - FOR_CONTRIBUTORS
    assert {page for page in guides if f'"{page}"' not in tests} == {"getting-started/cluster-file"}


def test_the_guide_to_cluster_files(tmp_path):
    (tmp_path / "inventory/prod").mkdir(parents=True)
    shutil.copy(CHECKOUT / "inventories/ansible/kubespray.ini", tmp_path / "inventory/prod/hosts.ini")
    reader = Reader("getting-started/cluster-file", tmp_path)
    reader.follow()
    assert reader.unseen == [] and sorted(path.name for path in tmp_path.glob("*.yml")) == [
        "cluster.yml",
        "prod.yml",
    ]


def test_shown_output_allows_only_for_dots_numbers_and_spaces():
    assert shows("n1  start hello    12 steps (new)", "n1 start ... 3 steps (new)")
    assert not shows("n2  start hello", "n1 start hello")
    assert not shows("n1 start\nhello", "n1 start ... hello")
