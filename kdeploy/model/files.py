"""The local files that belong to one cluster."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ClusterFiles:
    config: Path

    @property
    def state(self) -> Path:
        return self.config.with_name(f"{self.config.stem}.kdstate")

    @property
    def applied(self) -> Path:
        """Where `state recover` offers the applied configuration, if the cluster file would undo it."""
        return self.config.with_name(f"{self.config.stem}.applied.yml")

    @property
    def rke_state(self) -> Path:
        return self.config.with_name(f"{self.config.stem}.rkestate")

    @property
    def certificates(self) -> Path:
        return self.config.with_name(f"{self.config.stem}_certs")

    @property
    def kubeconfig(self) -> Path:
        return self.config.with_name(f"kube_config_{self.config.name}")
