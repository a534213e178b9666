"""Finds the images that charts run. The hosts may be out of reach, so the bundle's own Helm renders them here."""

import platform
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from kdeploy.clients.charts import helm
from kdeploy.config import ClusterConfig
from kdeploy.desired.objects import chart_files, kinds
from kdeploy.desired.objects.parsing import parse
from kdeploy.features.airgap.download import Downloader
from kdeploy.model.bundle import architecture_of
from kdeploy.model.charts import HelmRelease
from kdeploy.model.observed import Json
from kdeploy.support.errors import InputError, KdeployError
from kdeploy.support.image_reference import ImageReference
from kdeploy.support.redaction import Redactor


def rendered_images(
    config: ClusterConfig, releases: Sequence[HelmRelease], image: str, version: str, blobs: Path
) -> list[str]:
    """Render the releases with the Helm program from `image`, and return the images that their pods run.

    That works only on Linux. Elsewhere, each chart must list its `images`.
    """
    if sys.platform != "linux":
        for chart in (chart for chart in config.charts if not chart.images):
            raise InputError(
                f"kdeploy cannot find the images that the chart of {chart.name} uses, because that works only on Linux",
                code="bad_chart",
                remedy="Save the bundle on Linux, or list the images under the chart's `images` key in cluster.yml.",
            )
        return []
    objects: list[Json] = []
    with TemporaryDirectory(dir=blobs) as folder:
        program = _extract_helm(config, image, blobs, Path(folder))
        for release in releases:
            try:
                objects += _render(program, release, version, kinds.defined_by(objects))
            except InputError as error:
                if not chart_files.may_fail_by_lookup(release.package.files, error.message):
                    raise
                if not any(c.images for c in config.charts if (c.namespace, c.name) == release.place):
                    error.remedy = (
                        "This chart cannot be rendered without a running cluster. List its images under the "
                        "chart's `images` key in cluster.yml."
                    )
                    raise
    return sorted({str(ImageReference.parse(name)) for name in _images_in(objects)})


def _extract_helm(config: ClusterConfig, image: str, blobs: Path, folder: Path) -> Path:
    """Download Helm's image for this machine, and extract the program into `folder`."""
    architecture, program = architecture_of(platform.machine()), folder / "helm"
    downloader = Downloader(config, [f"linux/{architecture}"], blobs)
    for layer in reversed(downloader.fetch(image, for_pods=False).variants[architecture].layers):
        with tarfile.open(downloader.path(layer)) as archive:
            for member in archive:
                if member.name.lstrip("./") == helm.PROGRAM and (content := archive.extractfile(member)):
                    program.write_bytes(content.read())
                    program.chmod(0o700)
                    return program
    raise KdeployError(
        f"the image {image} does not contain the binary /{helm.PROGRAM}",
        code="image_pull",
        remedy="Check `system_images.helm`.",
    )


def _render(program: Path, release: HelmRelease, version: str, served: list[str]) -> list[Json]:
    """Run `helm template` on a release, and return its objects.

    `served` has the APIs of earlier charts' CRDs.
    """
    with TemporaryDirectory() as folder:
        for name, content in helm.files_for(release).items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        words = [
            str(program.absolute()),
            *helm.template_words(release, version, served),
            "--include-crds",
            "--skip-tests",
        ]
        done = subprocess.run(words, cwd=folder, env={"HOME": folder}, capture_output=True, encoding="utf-8")
    if done.returncode:
        cause = Redactor(release.secrets)(done.stderr.strip())
        raise InputError(
            f"the chart of {release.name}: {cause}",
            code="bad_chart",
            remedy="Correct the chart or its values.",
        )
    return parse(done.stdout, f"the chart of {release.name}", as_rendered=True)


def _images_in(value: object) -> Iterator[str]:
    """Yield the image of every container that is listed anywhere in a value, whatever the object's kind."""
    if isinstance(value, dict):
        for key in ("containers", "initContainers"):
            listed = found if isinstance(found := value.get(key), list) else []
            yield from (c["image"] for c in listed if isinstance(c, dict) and isinstance(c.get("image"), str))
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _images_in(inner)
