"""Fails when paramiko or the docker SDK changes a private part that kdeploy relies on."""

import inspect
import io
import re

import docker
import paramiko
import pytest

from kdeploy.clients.ssh import internals, sdk_internals

# Each is called or overridden with these arguments.
METHODS = {
    paramiko.Transport: {
        "_next_channel": 0,
        "_parse_channel_open_failure": 1,
        "_parse_channel_open_success": 1,
        "_parse_disconnect": 1,
        "_parse_newkeys": 1,
        "_send_message": 1,
        "_send_user_message": 1,
    },
    paramiko.Channel: {"_feed_extended": 1},
    paramiko.Agent: {"_connect": 1, "_send_message": 1},
}


@pytest.mark.parametrize(
    ("owner", "name"), [(owner, name) for owner, names in METHODS.items() for name in names]
)
def test_a_private_method_takes_the_same_arguments_and_is_still_called(owner, name):
    assert len(inspect.signature(getattr(owner, name)).parameters) == 1 + METHODS[owner][name]
    source = inspect.getsource(paramiko.transport) + inspect.getsource(paramiko.agent)
    assert re.search(rf"(self|Channel)\.{name}\b", source)


def test_every_private_method_that_is_overridden_is_listed():
    for ours, theirs in ((internals.Link, paramiko.Transport), (internals.SharedAgent, paramiko.Agent)):
        overridden = {name for name in vars(ours) if re.match("_[a-z]", name) and hasattr(theirs, name)}
        assert overridden <= METHODS[theirs].keys()


@pytest.mark.parametrize("use", ["self._channel_handler_table[", "self._channels.get(", "self.sock._closed"])
def test_the_transport_still_reads_what_we_provide(use):
    assert use in inspect.getsource(paramiko.transport)


def test_our_docker_client_has_every_attribute_that_the_sdks_constructor_sets():
    theirs = docker.APIClient("tcp://127.0.0.1:1", version="1.44")
    assert vars(theirs).keys() <= vars(sdk_internals.TunnelledClient(None, "1.44", 1)).keys()


def test_paramiko_still_cannot_read_an_ssh_config_for_us():
    """When this fails, see whether fabric's reader can take the place of ssh_config.py."""
    config = paramiko.SSHConfig.from_file(io.StringIO("Include a\nCertificateFile b\nCertificateFile c\n"))
    assert config.lookup("host") == {"hostname": "host", "include": "a", "certificatefile": "b"}
