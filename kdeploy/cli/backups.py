"""etcd snapshots."""

import typer

app = typer.Typer()
