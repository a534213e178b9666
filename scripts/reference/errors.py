"""Generates the reference of error codes from the table in kdeploy/support/error_codes.py."""

from kdeploy.support.error_codes import ERROR_CODES
from kdeploy.support.templating import render


def page() -> str:
    """Return the text of docs/reference/errors.md."""
    return render("manual/errors.md.j2", subjects=ERROR_CODES)
