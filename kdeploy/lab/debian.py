"""Builds Debian file trees: the hosts' system, and the programs that go into images."""

import hashlib
from pathlib import Path

from kdeploy.lab import cache
from kdeploy.lab.machine import Progress, install_missing, run
from kdeploy.support.templating import render

SUITE = "trixie"
_TESTING_SUITE = "forky"
SSH_USER = "deploy"
SUDO_USER = "admin"
USER_IDS = {SSH_USER: 1000, SUDO_USER: 1001}

_HOST_PACKAGES = (
    "ca-certificates curl dbus iproute2 iptables kmod openssh-server procps sudo systemd systemd-sysv"
)
_DOCKER_PACKAGES = "docker.io docker-cli containerd"
_MODERN_DOCKER_PACKAGES = f"{_DOCKER_PACKAGES} runc tini-static"
_PROGRAM_PACKAGES = (
    "busybox-static catatonit conntrack containernetworking-plugins dash docker-registry etcd-client"
    " etcd-server haproxy ipset iptables kmod nftables util-linux"
)
_KEYRING = "usr/share/keyrings/debian-archive-keyring.gpg"
_BUILD_TOOLS = {"mmdebstrap": "mmdebstrap", "gpg": "gpg", "debian-archive-keyring": f"/{_KEYRING}"}
# Whatever a killed build has mounted or started goes away with these namespaces.
_ISOLATED = ("unshare", "--mount", "--pid", "--kill-child", "--mount-proc")


def host_system(progress: Progress, more_packages: str = "") -> Path:
    """Build the hosts' Debian system, and return its directory.

    That has the root trees `bare` and `docker`, and `apt`, the packages that turn one into the other.
    """
    packages = f"{_HOST_PACKAGES} {more_packages}".strip()
    script = render("lab/finish-host.sh.j2", users=USER_IDS, ssh_user=SSH_USER, sudo_user=SUDO_USER)

    def build(target: Path) -> None:
        progress("Building the host image")
        (target / "apt").mkdir()
        _bootstrap(
            target / "bare",
            progress,
            "--variant=apt",
            f"--include={packages}",
            "--dpkgopt=force-unsafe-io",
            '--customize-hook=rm -f "$1"/var/cache/apt/archives/*.deb',
            '--customize-hook=APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get install -y --download-only '
            + _DOCKER_PACKAGES,
            '--customize-hook=mv "$1"/var/cache/apt/archives/*.deb "$1"/../apt/',
        )
        _index_packages(target / "apt")
        run(*_ISOLATED, "sh", "-c", script, "finish-host", target)

    return cache.cached("host", [SUITE, packages, _DOCKER_PACKAGES, script], build)


def modern_host_system(progress: Progress, more_packages: str = "") -> Path:
    """Build a root tree with Debian testing's Docker and containerd, and Docker's containerd image store.

    The rest of it stays at `SUITE`, as testing's systemd does not boot on a machine with cgroup v1.
    """
    base, packages = host_system(progress, more_packages) / "docker", modern_packages(progress)
    script = render("lab/modern-host.sh.j2")

    def build(target: Path) -> None:
        progress("Building the modern host image")
        run(*_ISOLATED, "sh", "-c", script, "modern-host", base, packages, target / "modern")

    return cache.cached("modern-host", [base, packages, script], build) / "modern"


def modern_packages(progress: Progress) -> Path:
    """Download Debian testing's Docker, containerd and runc, and return the directory of their packages."""

    def build(target: Path) -> None:
        progress("Fetching Debian testing's Docker and containerd")
        wanted = " ".join(f"{name}_*.deb" for name in _MODERN_DOCKER_PACKAGES.split())
        _bootstrap(
            target / "tree",
            progress,
            "--variant=extract",
            f"--include={_MODERN_DOCKER_PACKAGES}",
            f'--extract-hook=cd "$1/var/cache/apt/archives" && cp {wanted} "$1/.."',
            suite=_TESTING_SUITE,
        )
        cache.delete(target / "tree")

    return cache.cached("modern-packages", [_TESTING_SUITE, _MODERN_DOCKER_PACKAGES], build)


def programs(progress: Progress) -> Path:
    """Return a tree of the Debian packages that the lab's images and servers are made from."""
    return unpacked(
        "programs", _PROGRAM_PACKAGES, "etcd, haproxy, the CNI plugins and the registry", progress
    )


def tool(package: str, progress: Progress) -> Path:
    """Return a tree of one package that a test needs, with its libraries."""
    return unpacked(package, package, package, progress)


def unpacked(name: str, packages: str, description: str, progress: Progress) -> Path:
    """Download and unpack packages into the cache, and return the tree.

    Their control files are in `control/`.
    """

    def build(target: Path) -> None:
        progress(f"Fetching {description}")
        _bootstrap(
            target,
            progress,
            "--variant=extract",
            f"--include={packages}",
            '--extract-hook=mkdir "$1/control" && for deb in "$1"/var/cache/apt/archives/*.deb; do'
            ' dpkg-deb --field "$deb" > "$1/control/$(dpkg-deb --field "$deb" Package)"; done',
        )

    return cache.cached(name, [SUITE, packages], build)


def package_version(tree: Path, package: str) -> str:
    """Return a packaged program's own version: 1.37.0 for Debian's 1:1.37.0-6+b3."""
    fields = (tree / "control" / package).read_text().splitlines()
    version = next(line for line in fields if line.startswith("Version:")).split()[1]
    return version.split(":")[-1].split("-")[0].split("+")[0].split("~")[0]


def _bootstrap(target: Path, progress: Progress, *options: str, suite: str = SUITE) -> None:
    """Run mmdebstrap with these options, to make a Debian tree at `target`."""
    install_missing(_BUILD_TOOLS, progress)
    if suite != SUITE:
        # Debian testing's index expires within a week, sooner than a mirror may refresh. Its signature still counts.
        options += ('--aptopt=Acquire::Check-Valid-Until "false"',)
    run(*_ISOLATED, "mmdebstrap", "--mode=root", f"--keyring={_keyring()}", *options, suite, target)


def _keyring() -> Path:
    """Return a keyring that can verify the archive of `SUITE`."""
    if any(Path("/usr/share/keyrings").glob(f"debian-archive-{SUITE}-*")):
        return Path("/", _KEYRING)

    # An older system still trusts the release before, whose keyring package holds the newer keys.
    def build(target: Path) -> None:
        options = ("--mode=root", "--variant=extract", "--include=debian-archive-keyring")
        run(*_ISOLATED, "mmdebstrap", *options, f"--keyring=/{_KEYRING}", "bookworm", target)

    return cache.cached("keyring", SUITE, build) / _KEYRING


def _index_packages(directory: Path) -> None:
    """Write the `Packages` index that makes a directory of .deb files an apt repository."""
    entries = []
    for download in sorted(directory.glob("*.deb")):
        # apt writes an epoch's colon as %3a, which a web server would decode.
        package = download.rename(download.with_name(download.name.replace("%", "_")))
        content = package.read_bytes()
        entries.append(
            f"{run('dpkg-deb', '--field', package).rstrip()}\nFilename: ./{package.name}\n"
            f"Size: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n"
        )
    (directory / "Packages").write_text("\n".join(entries), encoding="utf-8")
