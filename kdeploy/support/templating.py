"""Renders the files under templates/."""

import json
import shlex
from functools import cache
from pathlib import Path

import jinja2

_PACKAGE = Path(__file__).parents[1]
# A checkout keeps templates/ beside the package; a wheel carries it inside.
TEMPLATES = _PACKAGE / "_templates" if (_PACKAGE / "_templates").is_dir() else _PACKAGE.parent / "templates"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["sh"] = lambda value: shlex.quote(str(value))
    # JSON is valid YAML, and a JSON string is a valid TOML string.
    environment.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment


def render(template: str, /, **values: object) -> str:
    """Pass users' text through the `sh` or `json` filter, so that it stays text."""
    return _environment().get_template(template).render(**values)
