"""Renders the files under templates/."""

import json
import pickle
import re
import shlex
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import jinja2
import platformdirs

_PACKAGE = Path(__file__).parents[1]
# A checkout keeps templates/ beside the package; a wheel carries it inside.
TEMPLATES = _PACKAGE / "_templates" if (_PACKAGE / "_templates").is_dir() else _PACKAGE.parent / "templates"


_COMMENT_LINE = re.compile(r"^[ \t]*#(?!!).*\n", re.MULTILINE)
_compile_lock = threading.Lock()


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """A cache of compiled templates on disk, whose failures are ignored.

    Compiling takes a tenth of a second. An entry holds its source's checksum, so none goes stale.
    """

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):  # a home that cannot be written costs only time
            Path(self.directory).mkdir(mode=0o700, parents=True, exist_ok=True)
            super().dump_bytecode(bucket)

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().load_bytecode(bucket)


class _WithoutComments(jinja2.FileSystemLoader):
    """Drops a template's comment lines before it is compiled, so that users' text keeps its own."""

    def get_source(
        self, environment: jinja2.Environment, template: str
    ) -> tuple[str, str, Callable[[], bool]]:
        source, path, is_current = super().get_source(environment, template)
        # The path is the key of the compiled template, which must differ from that of the whole one.
        return _COMMENT_LINE.sub("", source), f"{path} (without comments)", is_current


@cache
def _environment(loader: type[jinja2.FileSystemLoader] = jinja2.FileSystemLoader) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=loader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        bytecode_cache=_CompiledTemplates(str(platformdirs.user_cache_path("kdeploy") / "templates")),
    )
    environment.filters["sh"] = lambda value: shlex.quote(str(value))
    # JSON is valid YAML, and a JSON string is a valid TOML string.
    environment.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
    return environment


def render(template: str, /, **values: object) -> str:
    """Render a template with these values.

    Templates must pass users' text through the `sh` or `json` filter, so that it stays text.
    """
    with _compile_lock:  # or each host's thread would compile it
        compiled = _environment().get_template(template)
    return compiled.render(**values)


def render_for_digest(template: str, /, **values: object) -> str:
    """Render a container's or a set-up's file without its comments, so that a new comment restarts nothing."""
    with _compile_lock:
        compiled = _environment(_WithoutComments).get_template(template)
    return compiled.render(**values)
