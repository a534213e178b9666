"""Seeing what is wrong."""

import typer

app = typer.Typer()
