import subprocess

import pytest

from kdeploy.clients.ssh import SshTarget, ssh_config
from kdeploy.clients.ssh.ssh_config import SshConfig
from kdeploy.support.errors import InputError


def route(address, **given):
    return SshConfig().route(SshTarget("n1", address, **given))


@pytest.mark.parametrize(
    ("text", "port"),
    [
        ("Match final\n Port 1\nHost n1\n Port 2\n", 2),
        ("Match final host real\n Port 1\nHost n1\n HostName real\n", 1),
        ("Host real\n Port 1\nHost n1\n HostName real\nMatch final\n", 1),
        ("Host real\n Port 1\nHost n1\n HostName real\n", 22),
        ("Match host=n1\n Port 1\n", 1),
        ("Match host = n2\n Port 1\nMatch !user=nobody originalhost=N1\n Port 2\n", 2),
        ("Tag db\nMatch tagged web\n Port 1\nMatch tagged db\n Port 2\n", 2),
    ],
)
def test_match(home, text, port):
    (home / ".ssh/config").write_text(text)
    assert route("n1").port == port


def test_the_systems_file_comes_after_the_users(home):
    ssh_config.SYSTEM_DIRECTORY.mkdir()
    (ssh_config.SYSTEM_DIRECTORY / "ssh_config").write_text("Include more\n")
    (ssh_config.SYSTEM_DIRECTORY / "more").write_text("Port 1\nUser system\n")
    (home / ".ssh/config").write_text("User mine\nHost other\n")
    assert (route("n1").user, route("n1").port) == ("mine", 1)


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
        ('User "a\n', "line 1: a quote"),
        ("User a b\n", "line 1: User takes one"),
        ("User\n", "line 1: User has no value"),
        ("IdentitiesOnly maybe\n", "line 1: IdentitiesOnly takes"),
        ("Match host\n", "line 1: Match host has no value"),
        ("IdentityFile %z\n", "line 1: IdentityFile cannot use %z"),
        ("Include config\n", "line 1: the file includes itself"),
        ("Host a\n ProxyJump b\nHost b\n ProxyJump a\n", "line [24]: .* form a loop"),
        ("ProxyJump b:ssh\n", "line 1: ProxyJump"),
    ],
)
def test_mistakes_are_named(home, text, words):
    (home / ".ssh/config").write_text(text)
    with pytest.raises(InputError, match=words):
        route("a")


@pytest.mark.parametrize(
    ("text", "given", "named"),
    [
        ("Match exec true\n Port 1", {}, [1]),
        ("Match exec true\n Port 1", {"port": 2}, []),
        ("Match exec true\n Port 22\n ForwardAgent yes", {}, []),
        ("Port 2\nMatch exec true\n Port 1", {}, []),
        ("Match exec true host other\n Port 1", {}, []),
        ("Match !exec true\n ProxyJump gate\nMatch exec true\n Compression yes", {}, [1]),
        ("Match localnetwork 192.0.2.0/24\n BindAddress 192.0.2.1", {}, [1]),
        ("Match exec true\n IdentityFile a\n IdentityAgent b", {}, [1]),
        ("Match exec true\n IdentityFile a\n IdentityAgent b", {"key": "inline"}, []),
        ("Match exec true\n Include nested", {}, [1]),
        ("BindInterface eth1\nPKCS11Provider token.so", {}, [1, 2]),
        ("BindInterface eth1\nPKCS11Provider token.so", {"key": "inline", "proxy_command": "nc"}, []),
        ("Host other\n BindInterface eth1\n Hostnme b", {}, []),
        ("Hostnme b\nIdentityFiles c", {}, [1, 2]),
        ("PubkeyAuthentication no\nPreferredAuthentications password", {}, [1, 2]),
        ("PreferredAuthentications gssapi-with-mic,publickey\nKnownHostsCommand none", {}, []),
        ("ProxyCommand nc -F %h %p\nProxyUseFdpass yes", {}, [2]),
        ("CanonicalizeHostname yes\nCanonicalDomains example.com", {}, [1]),
        ("CanonicalizeHostname yes\nCanonicalDomains example.com\nHostName 192.0.2.1", {}, []),
        ("VerifyHostKeyDNS yes", {}, [1]),
        ("VerifyHostKeyDNS yes", {"pinned_key": "pinned"}, []),
        ("Match exec true\n IdentityAgent ${UNSET}", {}, [1]),
        ('Match command ""\n RequestTTY yes', {}, []),
        ("User ${LOGIN}", {}, [1]),
        ("User ${LOGIN}", {"user": "ops"}, []),
        ("Include ${SITE}/config", {}, [1]),
        ("UseKeychain yes\nControlMaster auto\nLocalForward 1 a:2\nSetEnv A='", {}, []),
    ],
)
def test_a_line_that_is_not_honoured_is_named_only_where_it_matters(home, text, given, named):
    (home / ".ssh/config").write_text(text)
    (home / ".ssh/nested").write_text("Match exec false\n Port 1\n")
    places = sorted(line.place for line in route("n1", **given).unhonoured)
    assert places == [f"{home}/.ssh/config, line {number}" for number in named]


def test_no_keyword_of_openssh_passes_for_a_misspelling(home):
    printed = subprocess.run(["ssh", "-G", "-F", "none", "n1"], capture_output=True, text=True, check=True)
    (home / ".ssh/config").write_text(printed.stdout)
    assert route("n1").unhonoured == ()
