"""The hosts that a case starts from."""

from dataclasses import dataclass
from pathlib import Path

from kdeploy.lab import Layout


@dataclass(frozen=True)
class Job:
    layout: Layout
    has_images: bool = True
    bare: tuple[str, ...] = ()
    """Hosts that are not set up for kubeadm beforehand. For kdeploy, none ever is."""
    kubernetes: str | None = None
    later: str | None = None
    """The version to upgrade to. The hosts have its images too."""
    addons_from: Path | None = None
    """The folder with the images and manifests of the default add-ons, if the cluster is to have them."""
