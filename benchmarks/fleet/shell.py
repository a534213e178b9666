"""A host's commands. Scripts are recognised, not run: only the files that they write take effect."""

import hashlib
import re
from functools import partial

from benchmarks.fleet import docker, images, outputs
from benchmarks.fleet.outputs import LOCK, printed
from benchmarks.fleet.protocol import HttpServer, Program, Send, UnknownRequestError
from benchmarks.fleet.services import SERVED
from benchmarks.fleet.world import File, Host, World
from kdeploy.desired import layout
from kdeploy.observe.outputs import PodImagesOutput
from kdeploy.observe.pod_network import Attempt, TunnelOutput
from kdeploy.observe.preflight.reach import Connection, ProbeOutput

_ROOT_REQUEST = re.compile(r"eval (.*)\) </dev/null 2>&1 >&3 .* printf '(\w+)%s", re.DOTALL)
_WRITE = re.compile(r"umask (\d+); printf %b '(.*)' >(\S+)")
_SETUP = re.compile(r"^\(\n.*\)\nsh -e \S+/check [^\n]*\n(?=echo [\w-]+ >\S+/applied\n\Z)", re.DOTALL | re.M)


class CommandError(Exception):
    """The command fails as it would on a real host."""


def start(world: World, host: Host, command: str, send: Send) -> Program | None:
    """Start the simulated program for a command. Return None if the command has ended already."""
    if command == "sh":
        return _UserShell(world, host, send)
    if command == "id -u":
        send(b"1000\n")
        return None
    if command == "uname -m":
        send(f"{images.MACHINE}\n".encode())
        return None
    if command.startswith("# Serves images"):
        return images.ImageServer(host, send)
    if command.startswith("# Puts an archive"):
        send(images.make_archive(host, command).encode())
        return None
    if pull := re.search(r" images pull \S+ --hosts-dir \S+ (\S+) ", command):
        images.pull_for_pods(world, host, pull[1])
        return None
    if command.startswith("test -r ") and command.endswith(f" -O {LOCK}"):
        if LOCK not in host.files:
            raise CommandError("")
        return None
    if command.startswith("# All that observes a host"):
        is_root = (
            " exec --interactive " in command and layout.IDENTITY in host.files and host.runs(layout.KUBELET)
        )
        of_root = f"{printed(outputs.inventory(host))}kdeploy-complete\n" if is_root else ""
        of_user = printed(outputs.facts(host)) + printed(outputs.answers(host, command))
        send(f"{of_user}kdeploy-next-part\n{of_root}kdeploy-next-part\n".encode())
        return HttpServer(partial(docker.answer, world, host), send)
    if f" exec --interactive --user 0 {layout.KUBELET} " in command:
        if not host.runs(layout.KUBELET):
            raise CommandError("Error response from daemon: No such container")
        return _RootShell(world, host, send)
    if command.endswith(" system dial-stdio"):
        return HttpServer(partial(docker.answer, world, host), send)
    if helper := re.search(r" --entrypoint nsenter (\S+) .* /bin/sh$", command):
        if helper[1] not in host.images:
            raise CommandError(f"docker: No such image: {helper[1]}")
        return _RootShell(world, host, send)
    if command.startswith("# Holds ports open"):
        return _Listener(host, command, send)
    raise UnknownRequestError(f"command: {command[:500]}")


class _Listener(Program):
    def __init__(self, host: Host, script: str, send: Send) -> None:
        self._host = host
        for place, port in re.findall(r"--listen (\S+:(\d+))", script):
            host.stand_ins[int(port)] = send
            send(f"Listening on {place}\n".encode())

    def finish(self) -> None:
        self._host.stand_ins.clear()


class _UserShell(Program):
    def __init__(self, world: World, host: Host, send: Send) -> None:
        self._world, self._host, self._send = world, host, send
        self._script = b""

    def feed(self, data: bytes) -> None:
        self._script += data

    def finish(self) -> None:
        self._world.tally.count_request(self._host)
        self._send(self._run(self._script.decode()).encode())

    def _run(self, script: str) -> str:
        host = self._host
        if script.startswith("# What the checks need"):  # of a subject, or of a peer
            return printed(outputs.fitness(host))
        if (held := _take_lock(self._world, host, script)) is not None:
            return held
        if script.startswith("# Takes an image's archive"):
            images.receive(self._world, host, script)
            return ""
        if script.startswith("# Tries peers' ports"):
            return self._probe(script)
        if script.startswith("# Tries the pod network"):
            tried = re.findall(r"(?m)^try (\S+) ", script)
            return printed(TunnelOutput(tuple(Attempt(address, "answered") for address in tried)))
        if f"then touch -c {LOCK};" in script:
            return ""
        if f"then : >{LOCK};" in script:
            self._world.write(host, LOCK, File(b""))
            return ""
        raise UnknownRequestError(f"script: {script[:500]}")

    def _probe(self, script: str) -> str:
        for ip, port, token in re.findall(r"/dev/udp/.* probe (\S+) (\d+) '(.*)'", script):
            if hear := self._world.by_ip[ip].stand_ins.get(int(port)):
                hear(f"{token}\n".encode())
        tried = []
        for ip, port in re.findall(r"(?m)^try (\S+) (\d+) &$", script):
            peer = self._world.by_ip[ip]
            served = any(peer.runs(name) for name, number in SERVED if number == int(port))
            tried.append(
                Connection(ip, int(port), "open" if served or int(port) in peer.stand_ins else "refused")
            )
        return printed(ProbeOutput(tuple(tried)))


class _RootShell(Program):
    def __init__(self, world: World, host: Host, send: Send) -> None:
        self._world, self._host, self._send = world, host, send
        self._unread = bytearray()

    def feed(self, data: bytes) -> None:
        self._unread += data
        if not self._unread.endswith(b'"$status" "$errors"\n'):
            return
        text, self._unread = self._unread.decode(), bytearray()
        if not (request := _ROOT_REQUEST.search(text)):
            raise UnknownRequestError(f"root shell: {text[:500]}")
        quoted, mark = request.groups()
        script = quoted[1:-1].replace("'\"'\"'", "'") if quoted.startswith("'") else quoted
        self._world.tally.count_request(self._host)
        self._send(f"{self._run(script)}{mark}0{mark}{mark}\n".encode())

    def _run(self, script: str) -> str:
        if script.startswith("# What only root can read"):
            return printed(outputs.inventory(self._host))
        if script.startswith("# The images that the pods' runtime has"):
            return printed(PodImagesOutput(imported=tuple(self._host.pod_images), waiting=()))
        if script.startswith("# Leaves the state's copy alone"):
            script = script.partition("\nesac\n")[2]
        if script.startswith("# Makes the new copy of the state"):
            patch, _, script = script.partition(f"mv -fT {layout.STATE_COPY}.new {layout.STATE_COPY}\n")
            if not self._patch_state(patch):
                return "differs"
        script = re.sub(r"\A.* rm -rf \S+-previous\n", "", script)
        if script.startswith(f"[ -d {layout.CONFIG_DIR} ] || mkdir "):
            self._write(_SETUP.sub("", script))
        elif (held := _take_lock(self._world, self._host, script)) is not None:
            return held
        elif script != "true" and not script.startswith("if [ -d /var/lib/etcd/member ]; then\n  aside="):
            raise UnknownRequestError(f"root script: {script[:500]}")
        return ""

    def _patch_state(self, script: str) -> bool:
        old = self._host.files.get(layout.STATE_COPY, File(b"")).content
        new = b"".join(
            old[int(start) - 1 :][: int(length)] if start else _unescaped(text)
            for text, start, length in re.findall(
                r"printf %b '(.*)'|tail -c \+(\d+) \S+ \| head -c (\d+)", script
            )
        )
        if is_whole := f'"{hashlib.sha256(new).hexdigest()}  -"' in script:
            self._world.write(self._host, layout.STATE_COPY, File(new, 0o600))
        return is_whole

    def _write(self, script: str) -> None:
        staged: dict[str, File] = {}
        for line in script.splitlines():
            if write := _WRITE.fullmatch(line):
                staged[write[3]] = File(_unescaped(write[2]), 0o666 & ~int(write[1], 8))
                continue
            match line.split():
                case ["chown", owner, path] if path in staged:
                    staged[path] = File(staged[path].content, staged[path].mode, owner)
                case ["mv", "-fT", source, path]:
                    self._world.write(self._host, path, staged.pop(source))
                case ["echo", digest, target] if target.endswith("/applied"):
                    self._world.write(self._host, target.removeprefix(">"), File(digest.encode()))
                case (
                    ["[", "-d" | "-O", *_]
                    | ["mkdir" | "chown" | "umask" | "sync", *_]
                    | ["find", *_, "-delete"]
                ):
                    pass
                case _:
                    raise UnknownRequestError(f"line of a root script: {line[:500]}")


def _unescaped(text: str) -> bytes:
    """Decode text as `printf %b` does. Its octal escapes have a digit more than Python's."""
    parts = (part.replace("\\0", "\\") for part in text.split("\\\\"))
    return "\\\\".join(parts).encode().decode("unicode_escape").encode("latin-1")


def _take_lock(world: World, host: Host, script: str) -> str | None:
    """Run a script that takes the lock, and return the lock's earlier content. Return None for any other script."""
    if not (holder := re.search(rf"flock 9\n.*printf %s '(.*)' >{LOCK}", script, re.DOTALL)):
        return None
    if not (held := host.files.get(LOCK, File(b"")).content):
        world.write(host, LOCK, File(holder[1].encode()))
    return held.decode()
