"""The facts script, in real shells, on lines that iproute2 has printed."""

import shutil
import subprocess

import pytest

from kdeploy.support.templating import render

LISTED = r"""2: e1    inet 198.51.100.1 peer 198.51.100.2/32 scope global e1\       valid_lft forever
2: e1    inet6 fd01::1/64 scope global nodad \       valid_lft forever
3: e0    inet 192.0.2.5/24 scope global e0\       valid_lft forever
3: e0    inet 192.0.2.6/24 scope global secondary e0:x\       valid_lft forever
3: e0    inet6 fd02::eff:bf64:9f70:dca/64 scope global temporary dynamic \       valid_lft 172800sec
3: e0    inet6 fd02::5/64 scope global nodad mngtmpaddr \       valid_lft forever
3: e0    inet6 fd00::6/64 scope global nodad deprecated \       valid_lft forever
3: e0    inet6 fd00::5/64 scope global nodad \       valid_lft forever
"""


@pytest.mark.parametrize("shell", [name for name in ("dash", "bash") if shutil.which(name)])
@pytest.mark.parametrize(("written", "identity"), [(None, ""), ("c1 h1\n", "c1 h1"), ("c1 h1", "c1 h1")])
def test_it_lists_the_lasting_addresses_and_the_identity(tmp_path, shell, written, identity):
    (tmp_path / "ip").write_text(f"#!/bin/sh\ncat <<'END'\n{LISTED}END\n")
    (tmp_path / "ip").chmod(0o755)
    for link, mtu in (("e0", 1400), ("e1", 9000)):
        (tmp_path / link).mkdir()
        (tmp_path / link / "mtu").write_text(f"{mtu}\n")
    if written:
        (tmp_path / "identity").write_text(written)
    script = render(
        "host/facts.sh.j2",
        path=f"{tmp_path}:/usr/bin:/bin",
        internal_address="192.0.2.5",
        identity=tmp_path / "identity",
        may_be_nat=False,
    ).replace("/sys/class/net", str(tmp_path))
    done = subprocess.run([shell], input=script, capture_output=True, text=True, check=True)
    facts = {
        key: value.strip() for key, _, value in (line.partition("=") for line in done.stdout.splitlines())
    }
    wanted = {
        "device": "e0",
        "mtu": "1400",
        "addresses": "198.51.100.1 192.0.2.5 192.0.2.6",
        "addressed_links": "e1=9000 e0=1400 e0=1400",
        "ipv6": "fd02::5 fd00::5",
        "identity": identity,
    }
    assert ({key: facts[key] for key in wanted}, done.stderr) == (wanted, "")
