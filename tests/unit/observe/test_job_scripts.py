"""The fact-gathering scripts of single commands, run in a real shell and read by their real readers."""

import os
from datetime import UTC, datetime
from types import SimpleNamespace

from kdeploy.clients.scripts import ask_as_root, ask_as_user
from kdeploy.clients.snapshots import on_host
from kdeploy.desired.setups import snapshots, user_files
from kdeploy.features.diagnostics import support_bundle
from kdeploy.features.maintenance import reboot_steps
from kdeploy.features.maintenance.reboot_outputs import CommandOutput
from kdeploy.features.takeover import readiness
from kdeploy.observe import installed
from kdeploy.observe.pod_network import PodNetworkOutput
from kdeploy.support.templating import render
from tests.unit.observe.local_host import PATHS
from tests.unit.observe.mutants import runs


@runs("host/snapshot-list")
def test_snapshots_are_listed_with_the_last_failure(host):
    assert on_host.listing(host, PATHS) == ([], "")
    paths = ["/var/lib/etcd-snapshots/a b.tar.gz", "/opt/rke/etcd-snapshots/old.zip"]
    for path in (*paths, "/var/lib/etcd-snapshots/notes", "/var/lib/etcd-snapshots/two\nlines.tar.gz"):
        os.utime(host.write(path, "12345"), (86400, 86400))
    host.write(snapshots.FAILURE, "no space left\n")
    copies, failure = on_host.listing(host, PATHS)
    taken = datetime(1970, 1, 2, tzinfo=UTC)
    assert (copies, failure) == ([on_host.Copy("n1", path, 5, taken) for path in paths], "no space left")


@runs("host/reboot-required")
def test_a_host_says_whether_its_packages_want_a_reboot(host):
    assert not reboot_steps.is_required(host)
    host.install("needs-restarting", "echo Reboot is required; false")
    assert reboot_steps.is_required(host)
    host.install("needs-restarting", "echo Reboot should not be necessary")
    assert not reboot_steps.is_required(host)
    host.write("/run/reboot-required")
    assert reboot_steps.is_required(host)


@runs("host/reboot-pending")
def test_a_host_says_whether_it_is_about_to_go_down(host):
    host.install("systemctl", "[ $1 != is-active ] && echo running")
    assert reboot_steps._stays_up(host)
    host.install("busctl", "echo b true")
    assert not reboot_steps._stays_up(host)
    host.install("busctl", "echo b false")
    for going_down in ("[ $1 != is-active ] && echo stopping", "[ $1 = is-active ]"):
        host.install("systemctl", going_down)
        assert not reboot_steps._stays_up(host)


@runs("host/boot-id")
def test_a_boot_is_named_by_the_kernels_id_and_the_start_of_init(host):
    host.write("/proc/1/stat", f"1 (systemd) S {'0 ' * 18}4242 0\n")
    assert reboot_steps._boot_id(host) == "boot-1 4242"


@runs("host/command-outcome")
def test_a_command_is_running_or_has_ended_or_was_cut_short(host):
    def outcome():
        return ask_as_root(host, CommandOutput, unit="command", folder="/run/command")

    assert outcome().running
    host.install("systemctl", "exit 3")
    assert outcome() == CommandOutput(False, None, ())
    host.write("/run/command/status", "100\n")
    host.write("/run/command/output", "status=0\n\n  no line end")
    assert outcome() == CommandOutput(False, 100, ("status=0", "", "  no line end"))


@runs("host/rke-readiness")
def test_an_rke_host_reports_what_pods_would_lose(host):
    host.install("docker", 'shift 4; exec "$@"')
    host.install("stat", "case $4 in */docker/) echo 2 ;; *) echo 1 ;; esac")
    settings, programs = readiness._read_host(host, PATHS.runtime)
    assert (settings, programs) == (readiness.DockerSettings(host.docker_info), ())

    host.install("mount.nfs", "false")
    host.write("/var/lib/docker/engine-id")
    host.write("/host/etc/docker/certs.d/example.com:5000/ca.crt")
    host.write("/host/etc/containerd/conf.d/gpu.toml", '  default_runtime_name = "nvidia"\n')
    settings, programs = readiness._read_host(host, PATHS.runtime)
    assert settings == readiness.DockerSettings(host.docker_info, ("example.com:5000/ca.crt",), True, True)
    assert programs == ("mount.nfs",)


@runs("addons/verify-peers")
def test_a_pod_names_the_peers_that_it_cannot_reach_in_full(host):
    host.install("wget", "case $4 in *//dead:* | *//narrow:*/large) false ;; esac")
    host.install("ping", "true")
    output = ask_as_user(host, PodNetworkOutput, port=80, addresses=["good", "dead", "narrow"])
    assert (output.mtu, sorted(output.faults)) == (1400, [("dead", "unreachable"), ("narrow", "narrow")])


@runs("host/files-drift", "host/files-check")
def test_a_users_file_that_was_changed_on_the_host_is_named(host):
    directory = host.path(user_files.DIRECTORY)
    rows = [f"copy 644 {os.getuid()} public {host.path(path)}\n" for path in ("/etc/same", "/etc/an edit")]
    host.write(f"{user_files.DIRECTORY}/list", "".join(rows))
    host.write(f"{user_files.DIRECTORY}/check", render("host/files-check.sh.j2", directory=directory))
    for path, content in ((f"{user_files.DIRECTORY}/copy", "a"), ("/etc/same", "a"), ("/etc/an edit", "b")):
        host.write(path, content).chmod(0o644)
    assert installed.drifted_files(host) == ("/etc/an edit",)


@runs("addons/support-facts")
def test_a_support_bundle_gets_a_file_for_each_section(host):
    host.install("timeout", '[ "$2 $3" = "uname -a" ] && echo Linux')
    session = SimpleNamespace(pool=SimpleNamespace(host=lambda _: host))
    files = dict(support_bundle._host_files(session, SimpleNamespace(name="n1")))
    assert "\n$ uname -a\nLinux\n\n$ date" in files.get("nodes/n1/system.txt", "")
    assert "nodes/n1/kernel.log" in files
