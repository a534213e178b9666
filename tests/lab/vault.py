"""A real Vault, as a development server that holds a root for each of a cluster's CAs."""

import os
import subprocess
from contextlib import contextmanager

from kdeploy.lab import conda
from tests.lab.harness import eventually, run


@contextmanager
def running(home):
    """Start Vault, and yield a function that runs a shell script in which `vault` is logged in."""
    program = conda.vault(print)
    variables = {
        "PATH": f"{program.parent}:{os.environ['PATH']}",
        "HOME": str(home),
        "VAULT_ADDR": "http://127.0.0.1:8200",
        "VAULT_TOKEN": "lab",
    }

    def shell(script, cwd=home):
        return run(["sh", "-ec", script], env=variables, cwd=cwd)

    command = [program, "server", "-dev", "-dev-root-token-id=lab", "-log-level=error"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: shell("vault secrets list"), "Vault", 60)
            for name in ("cluster", "etcd", "front-proxy"):
                shell(f"vault secrets enable -path=kdeploy-{name} -max-lease-ttl=87600h pki")
                shell(f"vault write kdeploy-{name}/root/generate/internal common_name={name} ttl=87600h")
            yield shell
        finally:
            server.terminate()
