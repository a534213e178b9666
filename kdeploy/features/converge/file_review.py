"""What a change of the user's `files` does on one host."""

from collections.abc import Iterator, Sequence

from kdeploy.clients.host import Host
from kdeploy.config.host_files import HostFile
from kdeploy.desired.model import File
from kdeploy.desired.setups.user_files import LIST, copy_of
from kdeploy.model.observed import HostSeen
from kdeploy.model.results import Difference
from kdeploy.observe.installed import drifted_files, read_files
from kdeploy.plan.differences import Differ, masked


def differences(
    host: Host, seen: HostSeen, wanted: Sequence[HostFile], differ: Differ
) -> Iterator[Difference]:
    """Yield the changes to one host's files. Old content comes from kdeploy's copy, never from the file itself."""
    rows = read_files(host, [LIST])[LIST].splitlines() if LIST in seen.files else []
    listed = {fields[-1]: fields[1:-1] for fields in (row.split(" ", 4) for row in rows) if len(fields) == 5}
    drifted = drifted_files(host) if listed else ()
    for file in wanted:
        copy = copy_of(file.path)
        mode, owner, secrecy = listed.pop(file.path, (None, None, None))
        if (mode, owner) != (file.mode, file.owner):
            yield Difference(
                f"{file.path} mode and owner", mode and f"{mode} {owner}", f"{file.mode} {file.owner}"
            )
        if (old := seen.files.get(copy)) == File(copy, file.content).fingerprint:
            if file.path in drifted:
                yield Difference(file.path, "changed on the host", "as configured")
        elif file.secret or (old and secrecy != "public"):
            yield masked(file.path, old, file.content)
        else:
            yield from differ.compare(file.path, old and read_files(host, [copy])[copy], file.content)
    yield from (Difference(path, "present", None) for path in listed)
