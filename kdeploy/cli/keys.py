"""Certificates and encryption keys."""

import typer

app = typer.Typer()
