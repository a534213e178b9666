"""Compares kdeploy's reading of generated ssh_config files with that of `ssh -G`."""

import random
import socket
import subprocess
from pathlib import Path

import pytest

from kdeploy.clients.ssh import SshTarget
from kdeploy.clients.ssh.ssh_config import SshConfig
from tests.unit.clients.ssh.sshd import USER

FILES_PER_SEED = 25
ALIASES = ["n1", "n2", "N1", "web.example", "192.0.2.1", "2001:db8:0::1"]
PATTERNS = [
    *ALIASES,
    "*",
    "n?",
    "*.example",
    "real*",
    "Real",
    "192.0.2.*",
    "2001:db8::1",
    "!n2",
    "!*.example",
]
USERS = ["ops", "Ops", USER]
VALUES = {
    "HostName": ["real", "Real", "%h.example", "n2", "192.0.2.7"],
    "User": [*USERS, '"ops"', "'o p'", r"corp\ops", r"o\ p", "o#p"],
    "Port": ["22", "2200", "2201"],
    "ProxyJump": ["none", "gate", "me@Gate:2022", "[2001:db8::9]:22", "ssh://me@gate:23", "first,me@gate"],
    "ProxyCommand": ["none", "nc gate 22", "sh -c 'a  b'"],
    "IdentityFile": ["/keys/a", "/keys/b", '"/my keys/c"'],
    "CertificateFile": ["/keys/a-cert.pub", "/keys/b-cert.pub"],
    "IdentitiesOnly": ["yes", "No", "true"],
    "IdentityAgent": ["none", "SSH_AUTH_SOCK", "/agents/%h-%p-%r", "${PLACE}/%n"],
    "UserKnownHostsFile": ["none", "/known/a /known/%k", "/known/%u-%i-%L-%l-%%", "${PLACE}/known"],
    "GlobalKnownHostsFile": ["/global/a", "/global/a /global/b"],
    "HostKeyAlias": ["shared", "Shared"],
    "StrictHostKeyChecking": ["yes", "no", "off", "ask", "accept-new"],
    "AddressFamily": ["any", "inet"],
    "Ciphers": ["aes128-ctr,aes256-ctr", "-aes1*", "+aes128-cbc", "^aes256-ctr"],
    "CanonicalizeHostname": ["no"],
    "Compression": ["yes"],
}
CIPHERS = ["aes128-ctr", "aes192-ctr", "aes256-ctr"]


def criterion(rng):
    name = rng.choice(["host", "Host", "originalhost", "user", "localuser", "final", "canonical"])
    if name in ("final", "canonical"):
        return name
    patterns = rng.sample([*USERS, "o*", "!ops"] if "user" in name else PATTERNS, rng.randint(1, 3))
    return rng.choice(["", "", "!"]) + name + rng.choice([" ", "="]) + ",".join(patterns)


def generate(rng, path: Path, depth=0) -> Path:
    lines = []
    for number in range(rng.randint(3, 24 >> depth)):
        kind = rng.random()
        if kind < 0.14:
            lines.append("Host " + " ".join(rng.sample(PATTERNS, rng.randint(1, 4))))
        elif kind < 0.28:
            criteria = " ".join(criterion(rng) for _ in range(rng.randint(1, 2)))
            lines.append("Match " + rng.choice([criteria, criteria, criteria, "all", "final all"]))
        elif kind < 0.34 and depth < 2:
            included = generate(rng, Path(f"{path}.{number}x"), depth + 1)
            lines.append(f"Include {str(included)[:-1]}[xy] {path}.absent")
        else:
            keyword = rng.choice([*VALUES, "HostName", "User", "Port"])
            comment = "" if keyword.startswith("Proxy") else rng.choice(["", "", " # why"])
            written = rng.choice([keyword, keyword.lower(), f"\t{keyword}"])
            lines.append(
                written + rng.choice([" ", "=", " = ", "\t"]) + rng.choice(VALUES[keyword]) + comment
            )
    # The defaults depend on the home directory, which ssh does not take from HOME.
    defaults = [
        "Match all",
        "UserKnownHostsFile /known",
        "GlobalKnownHostsFile /global",
        "IdentityFile /last",
    ]
    path.write_text("\n".join(lines + ([] if depth else defaults)) + "\n")
    return path


def openssh_reading(config, alias, user, port):
    options = [*(["-l", user] if user else []), *(["-p", str(port)] if port else [])]
    result = subprocess.run(["ssh", "-G", "-F", config, *options, alias], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    printed = {}
    for line in result.stdout.splitlines():
        keyword, _, value = line.partition(" ")
        printed.setdefault(keyword, []).append(value)
    printed["ciphers"] = [",".join(name for name in CIPHERS if name in printed["ciphers"][0].split(","))]
    return {
        keyword: values
        for keyword, values in printed.items()
        if values not in (["SSH_AUTH_SOCK"], ["ask"], ["accept-new"])
    }


def written_as_hops(jump):
    address = f"[{jump.address}]" if ":" in jump.address else jump.address
    hop = f"{jump.user + '@' if jump.user else ''}{address}{f':{jump.port}' if jump.port else ''}"
    return f"{written_as_hops(jump.bastion)},{hop}" if jump.bastion else hop


def our_reading(alias, user, port):
    route = SshConfig().route(SshTarget("node", alias, port, user))
    assert route.unhonoured == ()
    known = [str(path) for path in route.known_hosts_files]
    strict = route.strict_checking and {"yes": "true", "no": "false"}[route.strict_checking.value]
    single = {
        "hostname": route.host,
        "user": route.user,
        "port": str(route.port),
        "proxyjump": route.jump and written_as_hops(route.jump),
        "proxycommand": route.proxy_command,
        "identitiesonly": "yes" if route.identities_only else "no",
        "identityagent": route.agent and str(route.agent.socket or "none"),
        "userknownhostsfile": " ".join(path for path in known if not path.startswith("/global")) or "none",
        "globalknownhostsfile": " ".join(path for path in known if path.startswith("/global")),
        "hostkeyalias": route.host_key_alias,
        "stricthostkeychecking": strict,
        "addressfamily": "inet" if route.address_family == socket.AF_INET else "any",
        "ciphers": ",".join(route.allowed("ciphers", CIPHERS)),
    }
    return {keyword: [value] if value else [] for keyword, value in single.items()} | {
        "identityfile": [str(path) for path in route.identity_files],
        "certificatefile": [str(path) for path in route.certificate_files],
    }


@pytest.mark.parametrize("seed", range(4))
def test_generated_files_are_read_as_openssh_reads_them(home, monkeypatch, seed):
    monkeypatch.setenv("PLACE", "/place")
    rng = random.Random(seed)
    for _ in range(FILES_PER_SEED):
        config = generate(rng, home / ".ssh/config")
        for alias in rng.sample(ALIASES, 3):
            given = (alias, rng.choice([None, None, "ops"]), rng.choice([None, None, 2300]))
            ours, theirs = our_reading(*given), openssh_reading(config, *given)
            assert ours == {key: theirs.get(key, []) for key in ours}, f"{given}\n{config.read_text()}"
