"""Drives a lab as a user does: through the real kdeploy and kubectl commands."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

from ruamel.yaml import YAML

from kdeploy.desired.objects import manifests
from kdeploy.lab import Lab, Layout, debian, network

ALL_ROLES = ("controlplane", "etcd", "worker")
KDEPLOY = (sys.executable, "-m", "kdeploy")


class Result(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


def run(command, *, check=True, input=None, timeout=900, **options):
    command = [str(word) for word in command]
    done = subprocess.run(
        command, input=input or "", capture_output=True, text=True, timeout=timeout, **options
    )
    if check and done.returncode:
        raise AssertionError(f"{command} exited {done.returncode}\n{done.stdout}\n{done.stderr}")
    return Result(command, done.returncode, done.stdout, done.stderr)


def eventually(condition, what, timeout=120):
    """Return the condition's first true value. A failed assertion or command inside it means not yet."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}; last result: {last}")
        time.sleep(0.25)


class Harness(Lab):
    hub_address = network.HUB_ADDRESS
    caller_address = network.CALLER_ADDRESS
    registry = network.REGISTRY
    user = debian.SSH_USER
    sudo_user = debian.SUDO_USER

    @property
    def busybox(self):
        return json.loads((self.directory / "lab.json").read_text())["images"]["busybox"]

    @property
    def ssh_key(self):
        return self.directory / "ssh_key"

    def kdeploy(self, *args, check=True, cwd=None, env=None, **options):
        """`env` adds to the environment."""
        start = time.monotonic()
        result = run([*KDEPLOY, *args], check=check, **self._surroundings(cwd, env), **options)
        print("kdeploy", *args, f"took {time.monotonic() - start:.1f} s\n{result.stderr}")
        return result

    def spawn(self, *args, cwd=None, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*KDEPLOY, *map(str, args)], text=True, **self._surroundings(cwd, env), **(pipes | options)
        )

    def _surroundings(self, cwd, env):
        inherited = {k: v for k, v in os.environ.items() if k not in ("KDEPLOY_CONFIG", "RKE_CONFIG")}
        return {"cwd": cwd or self.directory, "env": inherited | (env or {})}

    def kubectl_command(self, *args):
        cache = self.directory / "kubectl-cache"
        return [str(self.kubectl_path), f"--kubeconfig={self.kubeconfig_path}", f"--cache-dir={cache}", *args]

    def kubectl(self, *args, input=None, check=True, **options):
        return run(self.kubectl_command(*args), input=input, check=check, **options)

    def kubectl_json(self, *args):
        return self.kubectl(*args, "--output=json").json

    def context_of(self, name):
        """The kubeconfig's context that leads to one node's API server."""
        return f"{self.kubectl('config', 'current-context').stdout.strip()}-{name}"

    def sh(self, name, script, check=True, **options):
        """Run a bash script as root on a host, even one whose cable is cut."""
        return run(self.host(name).command("bash", "-c", script), check=check, **options)

    def put(self, name, archive):
        """Unpacks a tar file at a host's root."""
        with archive.open("rb") as content:
            subprocess.run(self.host(name).command("tar", "-xf", "-", "-C", "/"), stdin=content, check=True)

    def address(self, name):
        return self.host(name).address

    def node(self, name, roles=ALL_ROLES):
        """An entry for cluster.yml's `nodes`."""
        return {
            "address": self.address(name),
            "hostname_override": name,
            "user": self.user,
            "role": list(roles),
        }

    @contextmanager
    def edit(self):
        yaml = YAML()
        yaml.preserve_quotes = True
        yaml.width = 4096
        yaml.indent(mapping=2, sequence=4, offset=2)
        config = yaml.load(self.config_path)
        yield config
        yaml.dump(config, self.config_path)

    def containers(self, name):
        """Each Docker container's (id, start time), by name. A restart or a replacement changes it."""
        # A finished command's helper may go between the two calls.
        inspect = "docker inspect --format '{{.Name}} {{.Id}} {{.State.StartedAt}}' $ids"
        script = f'ids=$(docker ps -aq) || exit; [ -z "$ids" ] || {inspect} 2>/dev/null || true'
        rows = (line.split() for line in self.sh(name, script).stdout.splitlines() if line)
        return {container.lstrip("/"): (identity, started) for container, identity, started in rows}


@contextmanager
def booted(
    directory,
    nodes=3,
    workers=0,
    spare=0,
    bare=0,
    preload=True,
    kubernetes=None,
    as_rke=False,
    rke=None,
    modern=(),
    legacy_iptables=(),
    real_names=False,
    **images,
):
    """Hosts and a cluster.yml, with nothing deployed unless `as_rke`. With `rke`, the file is for that program."""
    lab, layout = Harness(directory), Layout(nodes, workers, spare, bare, modern, legacy_iptables, real_names)
    try:
        if as_rke:
            lab.up_as_rke(layout, kubernetes, preload=preload)
        else:
            boot = partial(lab.up_for_rke, rke) if rke else lab.up
            for path in boot(layout=layout, kubernetes=kubernetes, preload=preload, **images).manifests:
                manifests.remember(path.read_bytes())
        yield lab
    finally:
        lab.down()
