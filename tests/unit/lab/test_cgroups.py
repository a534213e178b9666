from pathlib import Path

from kdeploy.lab.cgroups import Hierarchy, parse_hierarchies


def test_version_2():
    mounts = (
        "25 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
        "90 24 0:30 / /run/other rw - cgroup2 none rw\n"
    )
    assert parse_hierarchies(mounts, "0::/user.slice/session-3.scope\n") == [
        Hierarchy("/sys/fs/cgroup", "cgroup2", "rw", Path("/sys/fs/cgroup/user.slice/session-3.scope"))
    ]


def test_version_1_with_joined_controllers_and_a_mounted_subtree():
    mounts = (
        "37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        "38 36 0:34 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
        "39 36 0:35 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd\n"
    )
    membership = "3:name=systemd:/a:b\n2:memory:/box/job\n1:cpu,cpuacct:/\n0::/\n"
    assert [(found.options, str(found.current)) for found in parse_hierarchies(mounts, membership)] == [
        ("cpu,cpuacct", "/sys/fs/cgroup/cpu,cpuacct"),
        ("memory", "/sys/fs/cgroup/memory/job"),
        ("name=systemd", "/sys/fs/cgroup/systemd/a:b"),
    ]
