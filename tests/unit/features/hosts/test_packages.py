"""How `prepare` gets Docker. Its commands run in a real shell, with package managers that only log their calls."""

from dataclasses import replace

import pytest

from kdeploy.features.hosts.packages import docker_repository
from kdeploy.features.hosts.repairs import Choices, repairs, repairs_before_up
from kdeploy.observe.preflight import checks
from kdeploy.observe.preflight.reading import read_fitness
from kdeploy.support.errors import InputError, KdeployError
from tests.unit.observe.local_host import ADDRESS, PATHS, LocalHost
from tests.unit.observe.test_preflight import BARE, DOCKER, NO_DOCKER, subject

SOURCE, REPO = "/etc/apt/sources.list.d/docker.sources", "/etc/yum.repos.d/docker-ce.repo"
DEFAULT, SYSTEM, STAGING = Choices(), Choices(repository=None), Choices(stage_upgrade=True)
OLD = {"containerd_version": "containerd x 1.7.24~ds1"}
BACKPORTED = OLD | {"containerd_advisories": ("CVE-2026-53488",)}
ROCKY = 'ID="rocky"\nID_LIKE="rhel centos fedora"\n'
UPGRADE, STAGE = "upgrade Docker and containerd", "stage an upgrade of Docker and containerd"


@pytest.fixture
def host(tmp_path):
    """It has no Docker."""
    host = LocalHost(tmp_path)
    host.uninstall("dockerd", "containerd")
    for program in ("apt-get", "dnf", "systemctl"):
        host.install(program, f'echo {program} "$@" "${{https_proxy:-}}" >>{host.write("/log")}')
    host.install("dpkg", "echo arm64")
    host.install(
        "rpm", "[ $2 = --quiet ] || echo 6.12.0-10.el10_1.x86_64 6.12.0-9.el10_1.x86_64 | tr ' ' '\\n'"
    )
    host.install("apt-cache", f"[ $1 = madison ] && cat {host.path(SOURCE)}")
    host.install("apt-helper", 'echo "key from $2" >$3')
    for directory in ("/usr/lib/apt", "/etc/apt/sources.list.d", "/etc/yum.repos.d"):
        host.path(directory).mkdir(parents=True)
    host.path("/bin/apt-helper").rename(host.path("/usr/lib/apt/apt-helper"))
    return host


def run_installations(host, of, choices=DEFAULT):
    """Return the log of the package managers' calls."""
    for repair in repairs(of, choices):
        if repair.reason.startswith(("install", "upgrade", "stage")):
            host.root.run(repair.private + "\n".join(repair.commands))
    return host.path("/log").read_text()


def as_read(host):
    return replace(
        subject(), host=replace(read_fitness(host, ADDRESS, PATHS), docker=NO_DOCKER, clock=(0, 0))
    )


@pytest.mark.parametrize(
    ("os_release", "system", "suite"),
    [
        ("ID=debian\nVERSION_CODENAME=trixie", "debian", "trixie"),
        ("ID=ubuntu\nID_LIKE=debian\nVERSION_CODENAME=noble\nUBUNTU_CODENAME=noble", "ubuntu", "noble"),
        (
            "ID=linuxmint\nID_LIKE='ubuntu debian'\nVERSION_CODENAME=xia\nUBUNTU_CODENAME=noble",
            "ubuntu",
            "noble",
        ),
        ("ID=linuxmint\nID_LIKE=debian\nVERSION_CODENAME=gigi\nDEBIAN_CODENAME=trixie", "debian", "trixie"),
    ],
)
def test_apt_gets_dockers_repository_for_the_release_that_a_system_is_based_on(
    host, os_release, system, suite
):
    host.write("/etc/os-release", os_release)
    assert "install docker-ce docker-ce-cli containerd.io \n" in run_installations(host, as_read(host))
    url, key = f"https://download.docker.com/linux/{system}", host.path("/etc/apt/keyrings/docker.asc")
    assert key.read_text() == f"key from {url}/gpg\n"
    assert host.path(SOURCE).read_text() == (
        f"Types: deb\nURIs: {url}\nSuites: {suite}\nComponents: stable\nArchitectures: arm64\nSigned-By: {key}\n"
    )


@pytest.mark.parametrize(
    ("program", "answer"),
    [("apt-cache", "docker-ce | 5:29.6.2"), ("apt-get", "https://download.docker.com/linux/debian/")],
)
def test_a_source_that_apt_has_for_docker_is_left_alone(host, program, answer):
    host.install(program, f"echo '{answer}'")
    run_installations(host, as_read(host))
    assert not host.path(SOURCE).exists() and not host.path("/etc/apt/keyrings").exists()


def test_a_source_without_packages_for_the_release_is_taken_out_again(host):
    host.install("apt-cache", "true")
    with pytest.raises(KdeployError):
        run_installations(host, as_read(host))
    assert host.path("/etc/apt/keyrings/docker.asc").exists() and not host.path(SOURCE).exists()


def test_packages_that_hold_dockers_files_go_in_the_same_transaction(host):
    host.install("dpkg-query", "echo installed podman-docker; echo config-files docker-compose")
    assert "containerd.io podman-docker- \n" in run_installations(host, as_read(host))


@pytest.mark.parametrize(
    ("os_release", "choices", "installed", "base"),
    [
        ("ID=debian", SYSTEM, "docker.io containerd", None),
        ("ID=fedora", SYSTEM, "moby-engine containerd", None),
        (ROCKY, SYSTEM, "docker-ce docker-ce-cli containerd.io", None),
        (ROCKY, DEFAULT, "docker-ce docker-ce-cli containerd.io", "https://download.docker.com/linux/centos"),
        ("ID=rhel", Choices("http://example.com/a'b"), "containerd.io", "http://example.com/a'b/rhel"),
    ],
)
def test_docker_comes_from_the_chosen_source(host, os_release, choices, installed, base):
    host.write("/etc/os-release", os_release)
    host.install("dnf", f'[ $3 = repoquery ] || echo "$@" "" >>{host.path("/log")}')
    assert f" {installed} \n" in run_installations(host, as_read(host), choices)
    assert not host.path(SOURCE).exists() and host.path(REPO).exists() == bool(base)
    assert not base or f"\nbaseurl={base}/$releasever/$basearch/stable\n" in host.path(REPO).read_text()


def test_rhel_10_gets_the_running_kernels_extra_modules_before_docker(host):
    host.write("/etc/os-release", ROCKY)
    host.install("uname", "[ $1 = -r ] && echo 6.12.0-9.el10_1.x86_64 || echo x86_64")
    host.install("modprobe", "[ $2 = vxlan ]")
    package, of = "kernel-modules-extra-6.12.0-9.el10_1.x86_64", as_read(host)
    [finding] = [finding for finding in checks.judge(of) if finding.check == "modules"]
    assert (finding.level, "xt_addrtype" in finding.message, package in finding.remedy) == (
        "error",
        True,
        True,
    )
    installs = [line.split()[-1] for line in run_installations(host, of).splitlines() if " install " in line]
    assert installs == [package, "kernel-modules-extra-6.12.0-10.el10_1.x86_64", "containerd.io"]


@pytest.mark.parametrize(
    ("facts", "others", "choices", "expected"),
    [
        ({}, {}, DEFAULT, None),
        ({}, {"is_ours": True}, STAGING, None),
        (BACKPORTED, {}, DEFAULT, UPGRADE),
        (BACKPORTED, {}, SYSTEM, None),
        (OLD, {}, SYSTEM, UPGRADE),
        (OLD, {"docker": replace(DOCKER, runs_containers=True)}, STAGING, None),
        (OLD, {"docker": NO_DOCKER}, DEFAULT, None),
        (OLD, {"is_ours": True}, DEFAULT, None),
        (OLD, {"is_ours": True}, STAGING, STAGE),
        (OLD | {"containerd": "/usr/local/bin/containerd"}, {}, DEFAULT, None),
        (OLD | {"os": ("arch",)}, {}, DEFAULT, None),
        (OLD | {"docker_cli": ""}, {"docker": NO_DOCKER}, DEFAULT, "install Docker's client"),
    ],
)
def test_an_old_runtime_is_upgraded_only_where_that_stops_nothing(facts, others, choices, expected):
    reasons = [repair.reason for repair in repairs(subject(facts, **others), choices)]
    assert reasons == ([expected] if expected else [])


def test_an_upgrade_stops_if_a_container_has_started_meanwhile(host):
    host.install("docker", "echo 0123abcd")
    with pytest.raises(KdeployError):
        run_installations(host, subject(OLD))
    assert host.path("/log").read_text() == ""


def test_a_staged_upgrade_only_downloads_and_its_script_keeps_the_proxy_to_root(host):
    proxy = "http://me:s3cr$t@proxy.example.com:3128"
    node = subject(OLD, is_ours=True, settings={"proxy": {"https": proxy}})
    host.write("/etc/ssl/certs/ca-certificates.crt", "x")
    staging = run_installations(host, node, STAGING)
    assert (
        "systemctl" not in staging
        and staging.count(" install ") == staging.count("--download-only install") == 1
    )
    assert "s3cr" not in repr(repairs(node, STAGING))
    assert host.path(checks.STAGED_UPGRADE).stat().st_mode & 0o777 == 0o600

    host.root.run(f"sh {checks.STAGED_UPGRADE}")
    upgrade = host.path("/log").read_text().removeprefix(staging)
    assert f"confold install docker-ce docker-ce-cli containerd.io {proxy}\n" in upgrade
    assert "systemctl enable --now docker" in upgrade


@pytest.mark.parametrize(
    ("facts", "complaint"), [({"os": ("arch",)}, "on arch"), ({"os_codename": ""}, "--system-packages")]
)
def test_a_system_without_a_repository_is_named(facts, complaint):
    with pytest.raises(KdeployError, match=f"(?s)192.0.2.1: .*{complaint}"):
        repairs(subject(BARE | facts, docker=NO_DOCKER), DEFAULT)


@pytest.mark.parametrize(
    ("url", "system_packages"),
    [("example.com", False), ("http://a\nTrusted: yes", False), ("http://a", True)],
)
def test_a_mirror_that_cannot_be_used_is_refused(url, system_packages):
    with pytest.raises(InputError):
        docker_repository(url, system_packages=system_packages)


def test_an_installation_that_a_reboot_cut_short_is_finished(host):
    host.install("dockerd", "exit 1")
    assert "install" not in " ".join(repair.reason for repair in repairs(as_read(host), SYSTEM))
    host.write("/var/lib/dpkg/updates/0001")
    log = run_installations(host, as_read(host), SYSTEM)
    assert log.index("--fix-broken --no-remove install") < log.index("install docker.io containerd")


def test_up_repairs_a_node_only_if_it_could_not_work_on_it(host):
    host.install("dockerd", "exit 1")
    host.set_units(docker=("inactive", "disabled"))
    stopped = as_read(host)
    assert [r.reason for r in repairs_before_up(stopped, DEFAULT)] == ["start Docker, now and at boot"]
    working = replace(stopped, host=replace(stopped.host, docker=DOCKER))
    assert repairs(working, DEFAULT) and repairs_before_up(working, DEFAULT) == []
