"""Renders the files under templates/."""

import json
import pickle
import shlex
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import jinja2
import platformdirs

_PACKAGE = Path(__file__).parents[1]
# A checkout keeps templates/ beside the package; a wheel carries it inside.
TEMPLATES = _PACKAGE / "_templates" if (_PACKAGE / "_templates").is_dir() else _PACKAGE.parent / "templates"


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


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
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
