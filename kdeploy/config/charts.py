"""The `charts` list: Helm releases."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, SecretStr, ValidationInfo, model_validator

from kdeploy.config import syntax
from kdeploy.config.addons import Checksum
from kdeploy.config.fields import (
    Block,
    Content,
    Image,
    Items,
    Labels,
    LocalPath,
    Seconds,
    Secret,
    Url,
    Word,
    local_path,
    referenced_text,
    setting,
    spelled,
)
from kdeploy.config.problems import shown
from kdeploy.support.yaml_reader.values import typed

OCI = "oci://"


def _release_name(text: str) -> str:
    if len(text) > 53 or not syntax.is_dns_name(text):
        raise ValueError(
            f"{shown(text)} is not a valid Helm release name: use up to 53 lower-case letters, digits and '-'"
        )
    return text


def _version(text: str) -> str:
    if not re.fullmatch(r"v?\d+\.\d+\.\d+[\w.+-]*", text, re.ASCII):
        raise ValueError(f"{shown(text)} is not one exact version, such as 1.2.3")
    return text


def _resolve_references(value: Any, info: ValidationInfo) -> Any:
    """Resolve `{env: NAME}`, `{file: PATH}` and `{literal: VALUE}` anywhere in a chart's values.

    `{env: prod}` is a common value, so only a name in capitals refers to a variable.
    """
    if isinstance(value, list | tuple):
        return [_resolve_references(item, info) for item in value]
    if not isinstance(value, dict):
        return typed(value)
    match value:
        case {"literal": inner} if len(value) == 1:
            return typed(inner)
        case {"env": str(name)} if len(value) == 1 and re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            return _referenced_secret(value, info)
        case {"file": str(name)} if len(value) == 1 and name:
            return _referenced_secret(value, info)
    return {key: _resolve_references(item, info) for key, item in value.items()}


def _referenced_secret(reference: dict[str, Any], info: ValidationInfo) -> SecretStr:
    """Follow a reference. A chart's ordinary value can look like one, so an error names the way out."""
    try:
        return SecretStr(referenced_text(reference, info))
    except ValueError as error:
        [(key, text)] = reference.items()
        way_out = f"if it is an ordinary value, write `{{literal: {{{key}: {text}}}}}`, or use `values_files`"
        error.args = (f"{error}; {way_out}",)
        raise


class Chart(Block):
    name: Annotated[str, spelled(_release_name)] = setting(..., "The name of the Helm release.")
    namespace: Annotated[str, spelled(syntax.dns_label)] = setting(
        "default", "The namespace of the release. It is created if it does not exist."
    )
    namespace_labels: Labels = setting(
        dict, "Labels to set on the release's namespace, such as its Pod Security level."
    )
    chart: Word = setting(
        ...,
        "The chart to install: a local folder or archive, an `oci://` reference, or the name of a chart in "
        "`repository`.",
    )
    repository: Url | None = setting(None, "The URL of the Helm repository that has the chart.")
    version: Annotated[str, spelled(_version)] | None = setting(
        None, "The exact version of the chart. Required with `repository` or an `oci://` reference."
    )
    sha256: Checksum | None = setting(None, "The SHA-256 checksum that the chart's archive must have.")
    user: Content | None = setting(
        None,
        "The user name for `repository`. Credentials for an `oci://` chart go under `private_registries`.",
    )
    password: Secret | None = setting(None, "The password for `repository`.")
    values_files: Items[LocalPath] = setting(
        (), "Helm values files on your machine. A later file overrides an earlier one."
    )
    values: Annotated[dict[str, Any], BeforeValidator(_resolve_references)] = setting(
        dict,
        "Helm values, which override `values_files`. To read a secret value from elsewhere, write `{env: "
        "NAME}` or `{file: PATH}` in its place.",
        repr=False,
    )
    timeout: Seconds | None = setting(
        None, "How long to wait for the release to become ready. If unset, `timeouts.addons` is used."
    )
    images: Items[Image] = setting(
        (),
        "Extra images for `kdeploy images save` to put into the bundle: those that the chart needs but its "
        "manifests do not name.",
    )

    @model_validator(mode="after")
    def _locate(self, info: ValidationInfo) -> Self:
        """Check that `chart`, `repository` and `version` go together, and resolve a local chart's path."""
        if self.chart.startswith(OCI):
            syntax.image(self.chart.removeprefix(OCI))
            if self.repository or re.search(r"[:@][^/]*$", self.chart):
                raise ValueError(
                    "with an `oci://` chart, leave out `repository`, and give the tag as `version` instead "
                    "of in `chart`"
                )
        elif "://" in self.chart:
            raise ValueError("give the URL as `repository`, and the chart's name as `chart`")
        if self.is_remote and not self.version:
            raise ValueError("needs a `version`, so that every run installs the same chart")
        self._path = None if self.is_remote else local_path(self.chart, info)
        return self

    _path: Path | None = None

    @property
    def is_remote(self) -> bool:
        return bool(self.repository) or self.chart.startswith(OCI)

    @property
    def path(self) -> Path | None:
        """The chart's folder or archive on this machine, or None for a remote chart."""
        return self._path
