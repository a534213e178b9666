"""A signed apt repository with the layout and the package names of Docker's, which a lab cannot reach.

Its packages are Debian's, renamed, with the conflicts that Docker's packages declare. So they test how `prepare`
adds a repository and changes from one set of packages to the other, and say nothing of Docker's own programs.
"""

import hashlib
import io
import shutil
import tarfile
import tempfile
from email.utils import formatdate
from pathlib import Path

from kdeploy.lab.debian import SUITE, host_system
from kdeploy.lab.machine import install_missing
from tests.lab.harness import run

# By Docker's name: Debian's package, and the relations of Docker's.
PACKAGES = {
    "docker-ce": ("docker.io", "Depends: containerd.io, docker-ce-cli, adduser, tini\nConflicts: docker.io"),
    "docker-ce-cli": ("docker-cli", "Conflicts: docker.io, docker-cli"),
    "containerd.io": (
        "containerd",
        "Depends: runc\nProvides: containerd\nConflicts: containerd\nReplaces: containerd",
    ),
}


def with_control(package, control):
    """Return a .deb with another control file. It is an `ar` archive, whose large last member is copied as it is."""
    members = io.BytesIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        tarfile.open(fileobj=members, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        run(["dpkg-deb", "--control", package, f"{folder}/DEBIAN"])
        Path(folder, "DEBIAN/control").write_text(control)
        archive.add(f"{folder}/DEBIAN", ".")
    original, content = package.read_bytes(), members.getvalue()
    header = f"{'control.tar':16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(content):<10}`\n".encode()
    return (
        original[: original.index(b"control.tar")]
        + header
        + content
        + original[original.index(b"data.tar") :]
    )


def build_packages(root, version):
    """Write the packages into root/pool, and return their index."""
    debians = host_system(print) / "apt"
    shutil.rmtree(root / "pool", ignore_errors=True)
    (root / "pool").mkdir(parents=True)
    entries = []
    for name, (origin, relations) in PACKAGES.items():
        [package] = debians.glob(f"{origin}_*.deb")
        control = (
            f"Package: {name}\nVersion: {version}\nArchitecture: all\n{relations}\n"
            f"Maintainer: nobody <nobody@example.com>\nDescription: Debian's {origin} under another name\n"
        )
        path, content = f"pool/{name}_{version}.deb", with_control(package, control)
        (root / path).write_bytes(content)
        digest = hashlib.sha256(content).hexdigest()
        entries.append(f"{control}Filename: {path}\nSize: {len(content)}\nSHA256: {digest}\n")
    return "\n".join(entries)


def add_as_local_source(lab, *hosts):
    """Give hosts a source for Docker's packages on their own disks, as an operator might have before `prepare`."""
    with tempfile.TemporaryDirectory() as folder:
        root, archive = Path(folder, "srv/docker"), Path(folder, "source.tar")
        index = build_packages(root, "30.1")
        (root / "Packages").write_text(index)
        run(["tar", "-cf", archive, "-C", folder, "srv/docker"])
        for name in hosts:
            lab.put(name, archive)
            lab.sh(name, "echo 'deb [trusted=yes] file:/srv/docker ./' >/etc/apt/sources.list.d/local.list")


class DockerMirror:
    def __init__(self, directory):
        install_missing({"gpg-agent": "gpg-agent"}, print)
        self._directory, self._root = directory, directory / "linux/debian"
        self._root.mkdir(parents=True)
        (directory / "gnupg").mkdir(mode=0o700)
        self._gpg("--quick-generate-key", "mirror@example.com", "ed25519", "sign", "never")
        (self._root / "gpg").write_text(self._gpg("--armor", "--export"))

    def publish(self, version, signed=True):
        """Offer only this version. If it is not `signed`, the index was changed after it had been."""
        architecture = run(["dpkg", "--print-architecture"]).stdout.strip()
        index, name = build_packages(self._root, version), f"stable/binary-{architecture}/Packages"
        suite = self._root / "dists" / SUITE
        (suite / name).parent.mkdir(parents=True, exist_ok=True)
        (suite / name).write_text(index)
        release = (
            f"Suite: {SUITE}\nDate: {formatdate(usegmt=True)}\nArchitectures: {architecture}\nComponents: stable\n"
            f"SHA256:\n {hashlib.sha256(index.encode()).hexdigest()} {len(index)} {name}\n"
        )
        text = self._gpg("--clearsign", input=release)
        (suite / "InRelease").write_text(text if signed else text.replace("Suite:", "Label: x\nSuite:"))

    def respond(self, request):
        file = self._directory / request.path.lstrip("/")
        is_served = file.resolve().is_relative_to(self._root.resolve()) and file.is_file()
        return (200, {}, file.read_bytes()) if is_served else (404, {}, b"")

    def _gpg(self, *words, input=None):
        home = ("--homedir", self._directory / "gnupg")
        try:
            return run(["gpg", *home, "--batch", "--passphrase=", *words], input=input).stdout
        finally:
            run(["gpgconf", *home, "--kill", "gpg-agent"])
