"""What someone finds who can read the bucket, and what its owner gets out of it without kdeploy."""

import base64
import gzip
import os
import re
import shlex
import tarfile
from contextlib import suppress

from kdeploy.engine.secrets_in_use import keys_of
from kdeploy.lab import debian
from kdeploy.lab.layers import with_loader
from kdeploy.state import codec
from tests import CHECKOUT
from tests.lab.harness import run
from tests.lab.workloads import SECRET_TEXT

PLANTED = "a-configmap-that-no-bucket-may-read"


def require_unreadable(lab, s3, snapshots, environment, folder):
    """Searches every object. The same search has to succeed in each snapshot once the manual's commands opened it."""
    [passphrase] = environment.values()
    state = codec.decode((lab.directory / "cluster.kdstate").read_bytes(), "it", passphrase)[1]
    keys = [max(key.splitlines(), key=len) for key in keys_of(state)]
    needles = [PLANTED, SECRET_TEXT, base64.b64encode(SECRET_TEXT.encode()).decode(), "/registry/", *keys]

    def found_in(content):
        with suppress(gzip.BadGzipFile):
            content = gzip.decompress(content)
        return [needle for needle in needles if needle.encode() in content]

    assert set(snapshots) <= set(s3.files())
    assert {name: found for name in s3.files() if (found := found_in(s3.read(name)))} == {}
    for name in snapshots:
        opened = _open_as_the_manual_says(s3.read(name), environment, folder / name)
        assert found_in(opened.read_bytes()) == [PLANTED, "/registry/"]
        with tarfile.open(opened) as archive:
            assert "etcd.db" in archive.getnames()


def _open_as_the_manual_says(content, environment, folder):
    page = (
        (CHECKOUT / "docs/guides/backups.md").read_text().partition("## Open a snapshot without kdeploy")[2]
    )
    tree = debian.unpacked("rclone", "rclone", "rclone", print)
    rclone = shlex.join(map(str, with_loader(tree, tree / "usr/bin/rclone")))
    folder.mkdir()
    (folder / "NAME.tar.gz.enc").write_bytes(content)
    script = f'rclone() {{ {rclone} "$@"; }}\n' + re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
    run(["sh", "-ec", script], cwd=folder, env=os.environ | environment | {"HOME": str(folder)})
    return folder / "NAME.tar.gz"
