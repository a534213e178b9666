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
            f"{shown(text)} is not a release's name: use up to 53 lower-case letters, digits and '-'"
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
    name: Annotated[str, spelled(_release_name)] = setting(..., "The release's name.")
    namespace: Annotated[str, spelled(syntax.dns_label)] = setting(
        "default", "Its namespace, made if need be."
    )
    namespace_labels: Labels = setting(dict, "Labels of that namespace, such as its pod security level.")
    chart: Word = setting(..., "A folder, an archive, an `oci://` reference, or a name in `repository`.")
    repository: Url | None = setting(None, "A chart repository's URL.")
    version: Annotated[str, spelled(_version)] | None = setting(
        None, "The chart's exact version. A repository and `oci://` need it."
    )
    sha256: Checksum | None = setting(None, "The checksum that its archive must have.")
    user: Content | None = setting(None, "The repository's login. For `oci://`, see `private_registries`.")
    password: Secret | None = setting(None, "That login's password.")
    values_files: Items[LocalPath] = setting((), "Values files, read as Helm reads them. Later ones win.")
    values: Annotated[dict[str, Any], BeforeValidator(_resolve_references)] = setting(
        dict,
        "Its values, which win over the files. `{env: NAME}` and `{file: PATH}` refer to secrets.",
        repr=False,
    )
    timeout: Seconds | None = setting(None, "How long it may take to become ready. Unset: `timeouts.addons`.")
    images: Items[Image] = setting((), "Images for `images save` that its manifests do not name.")

    @model_validator(mode="after")
    def _locate(self, info: ValidationInfo) -> Self:
        """Check that `chart`, `repository` and `version` go together, and resolve a local chart's path."""
        if self.chart.startswith(OCI):
            syntax.image(self.chart.removeprefix(OCI))
            if self.repository or re.search(r"[:@][^/]*$", self.chart):
                raise ValueError("with `oci://`, give no `repository`, and give the tag as `version`")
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
