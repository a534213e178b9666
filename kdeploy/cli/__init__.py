"""The `kdeploy` command."""

import gc
import sys


def main() -> None:
    # Imports make many objects and no garbage; collecting at the default pace costs a tenth of a second.
    gc.set_threshold(50_000)
    # Threads give way whenever they wait for a host. Asking them sooner only wakes the hundreds that are in line.
    sys.setswitchinterval(0.05)
    from kdeploy.cli.app import run

    run()
