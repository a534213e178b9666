"""Records the DNS queries that cross a host's interfaces, with this machine's tcpdump."""

import re
import subprocess
from contextlib import contextmanager

from tests.lab.harness import eventually

_QUERY = re.compile(r" (\w+)\? (\S+)\. \(\d+\)$", re.MULTILINE)
_INSIDE = (".cluster.local", ".in-addr.arpa", ".ip6.arpa")
# CoreDNS asks its name server for a random name, to see whether the query comes back to itself.
_LOOP_PROBE = re.compile(r"HINFO \d+\.\d+")


@contextmanager
def capturing(namespace, path):
    """Write each DNS packet of a network namespace to `path`, one a line, and fail if one was missed."""
    log = path.with_suffix(".log")
    command = ["tcpdump", "--interface=any", "-n", "-l", "--immediate-mode", "--snapshot-length=1500"]
    command += ["--buffer-size=16384", "port 53"]
    with (
        path.open("w") as output,
        log.open("w") as errors,
        subprocess.Popen(
            ["nsenter", f"--net={namespace}", *command], stdout=output, stderr=errors
        ) as tcpdump,
    ):
        try:
            eventually(lambda: "listening on" in log.read_text(), f"tcpdump to start; see {log}")
            yield
        finally:
            tcpdump.terminate()
    assert "\n0 packets dropped by kernel" in log.read_text()


def outside_names(path, hosts):
    """The names that were looked up, without the cluster's own and those of its `hosts`."""
    queries = _QUERY.findall(path.read_text())
    names = {name.lower() for kind, name in queries if not _LOOP_PROBE.fullmatch(f"{kind} {name}")}
    return {name for name in names if not name.endswith(_INSIDE)} - {"localhost", *hosts}
