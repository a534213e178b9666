"""Hosts on their first boot: one with Debian's cloud-init, and one whose package manager is busy."""

import json
from contextlib import contextmanager

from kdeploy.lab import debian
from tests.lab.harness import eventually
from tests.lab.other_hosts import new_host

# With one data source, cloud-init probes for no other. The modules leave out disks, mounts and the network.
_SETTINGS = {
    "datasource_list": ["NoCloud"],
    "network": {"config": "disabled"},
    "cloud_init_modules": ["users_groups", "ssh"],
    "cloud_config_modules": ["runcmd"],
    "cloud_final_modules": ["scripts_user", "power_state_change"],
}


def with_cloud_init():
    """Downloads, so it must come before the tests lose their network."""
    return debian.host_system(print, more_packages="cloud-init") / "bare"


def cloud_host(lab, user_data, **settings):
    """Return a bare host that is off, and whose cloud-init reads `user_data` from a seed on its own disk."""
    host = new_host(lab, with_cloud_init())
    # cloud-init's generator reads this file line by line.
    lines = (f"{key}: {json.dumps(value)}\n" for key, value in (_SETTINGS | settings).items())
    files = {
        "upper/etc/cloud/cloud.cfg.d/90-lab.cfg": "".join(lines),
        "lib/cloud/seed/nocloud/meta-data": f"instance-id: {host.name}\n",
        "lib/cloud/seed/nocloud/user-data": f"#cloud-config\n{json.dumps(user_data)}\n",
    }
    for path, text in files.items():
        (host.disk / path).parent.mkdir(parents=True, exist_ok=True)
        (host.disk / path).write_text(text)
    return host


@contextmanager
def dpkg_is_locked(lab, name):
    """A real apt-get holds dpkg's lock, while it waits for the answer to its question."""
    lab.sh(name, "systemd-run --unit=asking sh -c 'sleep infinity | apt-get remove curl'")
    eventually(lambda: lab.sh(name, "lslocks | grep lock-frontend").stdout, "apt-get to take the lock")
    try:
        yield
    finally:
        lab.sh(name, "systemctl stop asking")
