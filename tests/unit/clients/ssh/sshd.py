"""Real sshd processes on loopback, and the small servers that tests put behind or before them."""

import getpass
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from kdeploy.clients.ssh import SshTarget

SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")
USER = getpass.getuser()


def keygen(path: Path, kind: str = "ed25519", passphrase: str = "", *options: str) -> Path:
    size = ["-b", "2048"] if kind == "rsa" else []
    command = ["ssh-keygen", "-q", "-a", "1", "-t", kind, *size, "-N", passphrase, "-f", path, *options]
    subprocess.run(command, check=True)
    return path


def public(path: Path) -> str:
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


def sign(authority: Path, key: Path, *options: str) -> Path:
    command = ["ssh-keygen", "-q", "-s", authority, "-I", "test", "-n", USER, *options, f"{key}.pub"]
    subprocess.run(command, check=True)
    return Path(f"{key}-cert.pub")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition) -> None:
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


class Sshd:
    def __init__(self, directory: Path, keys: Path, options: tuple[str, ...], listen: str) -> None:
        directory.mkdir()
        self.address, self.port, self.key = listen, free_port(), keys / "client"
        self.host_keys = {kind: public(keys / kind) for kind in ("ed25519", "ecdsa", "rsa")}
        self.bin = directory / "bin"
        self.bin.mkdir()
        self._log = directory / "log"
        self._authorized = directory / "authorized_keys"
        self.authorize(self.key)
        own_keys = any(option.startswith("HostKey ") for option in options)
        settings = [
            *options,
            *(f"HostKey {keys / kind}" for kind in self.host_keys if not own_keys),
            f"ListenAddress [{listen}]:{self.port}",
            f"AuthorizedKeysFile {self._authorized}",
            f"SetEnv HOME={directory} PATH={self.bin}:/usr/bin:/bin",
            *("StrictModes no", "UsePAM no", "PidFile none", "PermitUserRC no", "LogLevel VERBOSE"),
        ]
        config = directory / "sshd_config"
        config.write_text("\n".join(settings) + "\n")
        if (
            subprocess.run(
                [SSHD, "-t", "-f", config, "-oPerSourcePenalties=no"], capture_output=True
            ).returncode
            == 0
        ):
            config.write_text(config.read_text() + "PerSourcePenalties no\n")  # tests fail logins on purpose
        self._log.touch()
        self._process = subprocess.Popen([SSHD, "-D", "-f", config, "-E", self._log])
        wait_until(lambda: "Server listening" in self.log or self._process.poll() is not None)
        assert self._process.poll() is None, self.log

    @property
    def log(self) -> str:
        return self._log.read_text()

    def authorize(self, key: Path) -> None:
        with self._authorized.open("a") as file:
            file.write(public(key) + "\n")

    def install(self, name: str, script: str) -> None:
        (self.bin / name).unlink(missing_ok=True)
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def target(self, **changes) -> SshTarget:
        usual = {"name": "n1", "address": self.address, "port": self.port, "user": USER, "key_path": self.key}
        return SshTarget(**usual | changes)

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()


class TcpServer:
    """Calls `serve` with each connection, in a thread."""

    def __init__(self, serve) -> None:
        self.accepted: list[socket.socket] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=(serve,), daemon=True).start()

    def cut(self) -> None:
        for client in list(self.accepted):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self, serve) -> None:
        def handle(client):
            with client, suppress(OSError):
                serve(client)

        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.accepted.append(client)
                threading.Thread(target=handle, args=(client,), daemon=True).start()


class Cable:
    """Passes connections on to a port, `delay` seconds late each way. While `frozen`, it silently loses everything."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.frozen = False
        self.delay = 0.0

    def __call__(self, client: socket.socket) -> None:
        with socket.create_connection(("127.0.0.1", self.port)) as server:
            back = threading.Thread(target=self._copy, args=(server, client), daemon=True)
            back.start()
            self._copy(client, server)
            back.join()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if not self.frozen:
                    time.sleep(self.delay)
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def echo(client: socket.socket) -> None:
    while data := client.recv(65536):
        client.sendall(data)


def read_all(stream, limit: int | None = None) -> bytes:
    received = bytearray()
    while len(received) != limit and (data := stream.recv(65536)):
        received += data
    return bytes(received)
