"""Checking and preparing hosts, their images, and a tunnel to the API."""

import typer

app = typer.Typer()
