"""Builds the manual into a static site with Zensical, in site/.

Zensical reads one folder, and CHANGELOG.md is outside docs/. So the site is built from a temporary copy of both.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parent.parent
CONFIG, CHANGELOG = "zensical.toml", "CHANGELOG.md"


class SiteError(Exception):
    """The manual cannot be built. The message lists every problem."""


def build(checkout: Path, site: Path) -> None:
    """Build a checkout's manual, and replace the folder `site` with the result. A failure leaves `site` alone."""
    with tempfile.TemporaryDirectory() as temporary:
        project = Path(temporary)
        _copy_manual(checkout, project)
        problems = list(_navigation_problems(project))
        command = [sys.executable, "-m", "zensical", "build", "--strict"]
        done = subprocess.run(command, cwd=project, capture_output=True, encoding="utf-8")
        if done.returncode:
            problems.append(_readable(done.stdout + done.stderr))
        if problems:
            raise SiteError("\n".join(problems))
        shutil.rmtree(site, ignore_errors=True)
        shutil.move(project / "site", site)


def _copy_manual(checkout: Path, project: Path) -> None:
    """Copy the configuration and the pages, with CHANGELOG.md as one of them. Every line keeps its number."""
    shutil.copy(checkout / CONFIG, project)
    docs = shutil.copytree(checkout / "docs", project / "docs")
    changelog = (checkout / CHANGELOG).read_text("utf-8")
    (docs / CHANGELOG).write_text(changelog.replace("](docs/", "]("), "utf-8")
    for page in docs.rglob("*.md"):
        text = page.read_text("utf-8").replace(f"../{CHANGELOG}", CHANGELOG)
        page.write_text(_unescape_pipes(text), "utf-8")


def _unescape_pipes(text: str) -> str:
    """Unescape the pipes in the code spans of tables. GitHub needs the backslash, and Zensical would show it."""

    def row(found: re.Match[str]) -> str:
        return re.sub(r"`[^`]*`", lambda span: span[0].replace("\\|", "|"), found[0])

    return re.sub(r"^ *\|.*", row, text, flags=re.MULTILINE)


def _navigation_problems(project: Path) -> Iterator[str]:
    """Yield a message for each page that the navigation lacks, and for each of its entries that has no page."""
    listed = set(_pages_in(tomllib.loads((project / CONFIG).read_text("utf-8"))["project"]["nav"]))
    docs = project / "docs"
    pages = {page.relative_to(docs).as_posix() for page in docs.rglob("*.md")}
    yield from (f"docs/{page} is missing from `nav` in {CONFIG}." for page in sorted(pages - listed))
    yield from (f"`nav` in {CONFIG} lists {page}, which does not exist." for page in sorted(listed - pages))


def _pages_in(navigation: Any) -> Iterator[str]:
    if isinstance(navigation, str):
        yield navigation
    else:
        for entry in navigation.values() if isinstance(navigation, dict) else navigation:
            yield from _pages_in(entry)


def _readable(output: str) -> str:
    """Remove the colours from Zensical's output, and the traceback with which it ends after warnings."""
    output = re.sub(r"\x1b\[[0-9;]*m", "", output)
    return (
        output.partition("Traceback (most recent call last)")[0]
        if "Aborted because --strict" in output
        else output
    )


if __name__ == "__main__":
    try:
        build(CHECKOUT, CHECKOUT / "site")
    except SiteError as error:
        sys.exit(f"{error}\nThe site was not built.")
    print("The site is in site/. To read it, run: python3 -m http.server --bind 127.0.0.1 --directory site")
