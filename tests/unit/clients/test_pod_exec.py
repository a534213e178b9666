import re
import struct

import pytest
from wsproto.utilities import generate_accept_token

from kdeploy.clients.pod_exec import read_channels
from kdeploy.support.errors import TransientError

ACCEPTED = b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: TOKEN\r\n\r\n"


class Server:
    def __init__(self, reply, size):
        self.reply, self.size = reply, size

    def sendall(self, request):
        self.reply = self.reply.replace(
            b"TOKEN", generate_accept_token(re.search(rb"Key: (\S+)", request)[1])
        )

    def recv(self, _):
        chunk, self.reply = self.reply[: self.size], self.reply[self.size :]
        return chunk


@pytest.mark.parametrize("size", [1, 7, 100_000])
def test_frames_are_read_however_they_are_cut(size):
    long = b"\x82\x7e" + struct.pack(">H", 301) + b"\x01" + b"x" * 300
    split = b"\x02\x02\x02a" + b"\x89\x00" + b"\x80\x01b"
    data = ACCEPTED + b"\x82\x01\x01\x82\x00" + long + split + b"\x82\x03\x03{}\x88\x00"
    assert read_channels(Server(data, size), "/exec") == {1: b"x" * 300, 2: b"ab", 3: b"{}"}


@pytest.mark.parametrize("header", [b"", b"Content-Length: 21\r\n"])
def test_a_refusal_says_why(header):
    with pytest.raises(TransientError, match="500 error dialing backend"):
        read_channels(Server(b"HTTP/1.1 500 Internal\r\n%s\r\nerror dialing backend" % header, 1000), "/exec")
