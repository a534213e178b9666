"""The manual builds into a site, and its generated pages are up to date."""

import re
import subprocess
import sys

import pytest

from scripts.build_site import SiteError, build
from tests import CHECKOUT

GUIDE = """\
# Guide

## Use `--limit`, and don't wait

<!-- not run: it is only a sample -->
```yaml title="sample.yml"
key: value
```

| Key | Meaning |
|---|---|
| `a: \\|` | A block |

See [what changed](../../CHANGELOG.md#100).
"""


@pytest.mark.parametrize("page", ["commands", "configuration", "errors"])
def test_a_generated_page_is_up_to_date(page):
    command = [sys.executable, CHECKOUT / "scripts/generate_reference.py", "--check", page]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def foreign_resources(site):
    """Return the tags of a site's pages that would make a browser fetch something from another server."""
    html = "".join(page.read_text() for page in site.rglob("*.html"))
    remote = re.findall(
        r"""<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)=["']?(?:https?:)?//[^>]*>""", html
    )
    # For elements of these classes, the theme's script loads a library from a CDN.
    return remote + re.findall(r'<\w+ [^>]*class="(?:mermaid|glightbox|pyodide)\b[^>]*>', html)


def test_the_manual_builds_and_needs_no_network(tmp_path):
    build(CHECKOUT, site := tmp_path / "site")
    assert "ssh_unreachable" in (site / "search.json").read_text()
    assert foreign_resources(site) == []


@pytest.fixture
def sample(tmp_path):
    """A checkout with the real configuration, and a manual of three pages."""
    navigation = 'nav = ["index.md", { "Guides" = ["guides/a.md"] }, "CHANGELOG.md"]'
    config = (CHECKOUT / "zensical.toml").read_text()
    (tmp_path / "zensical.toml").write_text(re.sub(r"(?ms)^nav = \[.*?^\]", navigation, config))
    (tmp_path / "docs/guides").mkdir(parents=True)
    (tmp_path / "docs/index.md").write_text("# Home\n\n[Limit](guides/a.md#use---limit-and-dont-wait)\n")
    (tmp_path / "docs/guides/a.md").write_text(GUIDE)
    (tmp_path / "CHANGELOG.md").write_text("# Changes\n\n## 1.0.0\n\nSee [the guide](docs/guides/a.md).\n")
    return tmp_path


def test_githubs_markdown_works_on_the_site(sample):
    build(sample, sample / "site")
    html = (sample / "site/guides/a/index.html").read_text()
    assert '<span class="filename">sample.yml</span>' in html and "<code>a: |</code>" in html
    assert 'href="../../CHANGELOG/#100"' in html
    assert foreign_resources(sample / "site") == []


@pytest.mark.parametrize(
    ("page", "text", "named"),
    [
        ("docs/index.md", "[x](guides/absent.md)", "absent.md"),
        ("docs/index.md", "[x](guides/a.md#absent)", "absent"),
        ("docs/index.md", "[x](../README.md)", "README.md"),
        ("CHANGELOG.md", "[x](docs/guides/a.md#absent)", "absent"),
        ("docs/guides/b.md", "# Unlisted", "guides/b.md is missing from `nav`"),
    ],
)
def test_a_broken_link_or_an_unlisted_page_fails_the_build(sample, page, text, named):
    with (sample / page).open("a") as file:
        file.write(f"\n{text}\n")
    with pytest.raises(SiteError, match=named):
        build(sample, sample / "site")
    assert not (sample / "site").exists()
