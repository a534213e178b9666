import subprocess

import pytest

from kdeploy.clients.ssh import SshTarget
from kdeploy.clients.ssh.ssh_config import SshConfig
from kdeploy.support.errors import InputError

CONFIG = """
Include {home}/.ssh/conf.d/*
Host web? !web9
    User = deploy   # a comment
    Include {home}/.ssh/web
    Port 2200
Host db
    HostName %h.invalid
Match host *.invalid !user nobody
    Port 2300
Match originalhost cache,queue
    User "cache"
Host *
    User fallback
    Port 2400
"""


def route(address, **given):
    return SshConfig().route(SshTarget("n1", address, **given))


@pytest.mark.parametrize("alias", ["web1", "web2", "web9", "db", "cache", "early", "anything"])
def test_agrees_with_openssh(home, alias):
    config = home / ".ssh/config"
    config.write_text(CONFIG.format(home=home))
    (home / ".ssh/conf.d").mkdir()
    (home / ".ssh/conf.d/a").write_text("Host early\n Port 2100\n")
    (home / ".ssh/web").write_text("Host web2 db\n HostName 127.0.0.2\n")
    printed = subprocess.run(["ssh", "-G", "-F", config, alias], capture_output=True, text=True, check=True)
    expected = dict(line.split(" ", 1) for line in printed.stdout.splitlines())
    found = route(alias)
    assert [found.host, found.user, str(found.port)] == [
        expected[key] for key in ("hostname", "user", "port")
    ]


def test_the_target_outranks_the_file_also_in_tokens(home):
    (home / ".ssh/config").write_text("Include more\n")
    (home / ".ssh/more").write_bytes(
        b'\xef\xbb\xbfPort 1\r\nUser a\r\nProxyCommand via %r %h %p 5%%\r\nIdentityFile "~/my keys/%r"'
    )
    found = route("$(x)", port=2, user="b")
    assert found.proxy_command == "via b '$(x)' 2 5%"
    assert found.identity_files == (home / "my keys/b",)


def test_a_jump_host_does_not_jump_through_itself(home):
    (home / ".ssh/config").write_text("Host *\n ProxyJump me@[::1]:2222\n")
    jump = route("node").jump
    assert (jump.user, jump.address, jump.port) == ("me", "::1", 2222)
    assert SshConfig().route(jump).jump is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\nHost a\n Port ssh\n", "line 3"),
        ('User "a\n', "quote"),
        ("Include config\n", "includes itself"),
        ("Host a\n ProxyJump b\nHost b\n ProxyJump a\n", "lead back"),
        ("ProxyJump b:ssh\n", "ProxyJump"),
    ],
)
def test_mistakes_are_named(home, text, words):
    (home / ".ssh/config").write_text(text)
    with pytest.raises(InputError, match=words):
        route("a")
