"""Reads the manual's examples, and follows them as a reader would."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from tests import CHECKOUT
from tests.lab.harness import run

DOCS = CHECKOUT / "docs"
_PART = re.compile(
    r"^#+ (?P<heading>[^\n]+)$"
    r"|^(?P<exempt><!-- not run: [^\n]+ -->\n)?"
    r'```(?P<language>\w*)(?: title="(?P<path>[^"]+)")?\n(?P<text>.*?)^```$'
    r"(?:\n\n```text\n(?P<shown>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    heading: str
    language: str
    text: str
    path: str | None
    shown: str
    """What the page says that the reader will see."""
    is_exempt: bool


def blocks(page):
    heading = ""
    for part in _PART.finditer((DOCS / f"{page}.md").read_text()):
        heading = part["heading"] or heading
        if part["text"]:
            yield Block(
                heading,
                part["language"],
                part["text"],
                part["path"],
                part["shown"] or "",
                bool(part["exempt"]),
            )


def shows(output, line):
    """`...` stands for any text, a number for any number, and spaces for any number of them."""
    pattern = re.escape(" ".join(line.split())).replace(r"\.\.\.", ".*").replace(r"\ ", " +")
    return bool(re.search(re.sub(r"\b\d+\b", r"\\d+", pattern), output))


class Reader:
    """Pastes one page's commands into a shell, which keeps its exported variables."""

    def __init__(self, page, folder, **variables):
        self._page, self._folder = page, folder
        self.left = [block for block in blocks(page) if block.language == "sh" and not block.is_exempt]
        self.unseen = []
        path = os.pathsep.join([str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
        self.variables = {"PATH": path, "HOME": str(folder), "LANG": "C.UTF-8", **variables}
        self.variables.setdefault("PYTHONPATH", str(CHECKOUT))

    def paste_next(self):
        block, dump = self.left.pop(0), self._folder / ".variables"
        script = f"exec 2>&1\n{block.text}env -0 >{dump}"
        output = run(["bash", "-ec", script], cwd=self._folder, env=self.variables).stdout
        print(f"{self._page}: {block.heading}\n{block.text}{output}")
        self.variables = dict(pair.split("=", 1) for pair in dump.read_text().split("\0") if pair)
        self.unseen += [line for line in block.shown.splitlines() if not shows(output, line)]

    def follow(self, until=None):
        """Up to a heading, or else to the end of the page."""
        assert not until or any(block.heading == until for block in self.left), f"no commands under {until}"
        while self.left and self.left[0].heading != until:
            self.paste_next()


def edit_as_shown(page, checkout):
    """Writes the page's files into a checkout, and makes its edits there."""
    for block in (block for block in blocks(page) if block.path):
        file = checkout / block.path
        if block.language == "diff":
            lines = block.text.splitlines(keepends=True)
            before = "".join(line[1:] for line in lines if line[0] != "+")
            assert file.read_text().count(before) == 1, f"{block.path} does not have the lines shown"
            file.write_text(file.read_text().replace(before, "".join(line[1:] for line in lines)))
        else:
            assert not file.exists()
            file.write_text(block.text)
