"""Writes the pages of docs/reference that are generated from the code."""

import argparse
import sys
from pathlib import Path

from reference import commands, configuration, errors

FOLDER = Path(__file__).resolve().parent.parent / "docs/reference"
PAGES = {"commands": commands.page, "configuration": configuration.page, "errors": errors.page}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", metavar="PAGE", help=f"{', '.join(PAGES)}; by default all")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page is stale")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.pages if name not in PAGES]:
        parser.error(f"no such page: {', '.join(unknown)}")

    texts = {FOLDER / f"{name}.md": PAGES[name]() for name in arguments.pages or PAGES}
    stale = [path for path, text in texts.items() if not path.exists() or path.read_text("utf-8") != text]
    if arguments.check and stale:
        names = ", ".join(path.name for path in stale)
        sys.exit(f"Out of date: {names}. Run `python scripts/generate_reference.py`.")
    for path in stale:
        path.write_text(texts[path], encoding="utf-8")
        print(f"Wrote docs/reference/{path.name}")


if __name__ == "__main__":
    main()
