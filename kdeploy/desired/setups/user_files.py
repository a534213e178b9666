"""The user's `files`. A host keeps a copy and a list of them, from which one script puts them in place."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kdeploy.config.host_files import HostFile
from kdeploy.config.placeholders import fingerprint
from kdeploy.desired import layout
from kdeploy.desired.model import Container, File, Setup, digest
from kdeploy.support.templating import render_for_digest

DIRECTORY = layout.directory(layout.FILES)
LIST = f"{DIRECTORY}/list"
INSTALL = f"sh -e {DIRECTORY}/install\n"
_DISPLACED = layout.directory("displaced-files")


def copy_of(path: str) -> str:
    """Return where a host keeps kdeploy's copy of the user's file at `path`."""
    return f"{DIRECTORY}/{digest(path)}"


def setup(files: Sequence[HostFile]) -> Setup:
    """Describe the set-up that puts these files in place on a host."""
    places = {"directory": DIRECTORY, "displaced": _DISPLACED}
    rows = (
        f"{digest(file.path)} {file.mode} {file.owner} {'secret' if file.secret else 'public'} {file.path}\n"
        for file in files
    )
    return Setup(
        name=layout.FILES,
        purpose="your files",
        apply=INSTALL,
        has_own_phase=True,
        check=render_for_digest("host/files-check.sh.j2", **places),
        contents=(
            File(LIST, "".join(rows)),
            File(f"{DIRECTORY}/install", render_for_digest("host/files-install.sh.j2", **places)),
            *(File(copy_of(file.path), file.content, secret=bool(file.secret)) for file in files),
        ),
        remedy="Correct that entry of `files`.",
        undo=f": >{LIST}\n{INSTALL}rm -rf {_DISPLACED}\n",
    )


def with_reads(container: Container, files: Sequence[HostFile], cluster_id: str) -> Container:
    """Make a container's digest depend on the files that its flags, settings or environment name.

    It uses their fingerprints, which a revision records, so the digest is known even if a file's source is gone.
    """
    if not files:
        return container
    settings = (file.content for file in container.files if file.path.endswith((".json", ".yaml")))
    variables = (entry for entry in container.env if not entry.startswith("PATH="))
    text = "\n".join((*container.command, *variables, *settings))

    def is_read(file: HostFile) -> bool:
        names = (name for path in _seen_at(container, file.path) for name in (path, path.rpartition("/")[0]))
        patterns = (rf"(?<![\w./-]){re.escape(name)}/?(?![\w./-])" for name in names if name)
        return container.name in file.restarts or any(re.search(pattern, text) for pattern in patterns)

    reads = tuple(
        digest(file.path, fingerprint(file.content, cluster_id), file.mode, file.owner)
        for file in files
        if is_read(file)
    )
    return replace(container, reads=reads)


def _seen_at(container: Container, path: str) -> Iterator[str]:
    """Yield each path at which a container sees a file of its host."""
    if container.host_namespaces:
        yield path
    for source, target, *_ in (bind.split(":") for bind in container.binds):
        if f"{path}/".startswith(f"{source.rstrip('/')}/"):
            yield target.rstrip("/") + path.removeprefix(source.rstrip("/"))
