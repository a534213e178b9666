"""The `kdeploy` command."""


def main() -> None:
    from kdeploy.cli.app import run

    run()
