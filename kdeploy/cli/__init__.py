"""The `kdeploy` command."""

import gc


def main() -> None:
    # Imports make many objects and no garbage; collecting at the default pace costs a tenth of a second.
    gc.set_threshold(50_000)
    from kdeploy.cli.app import run

    run()
