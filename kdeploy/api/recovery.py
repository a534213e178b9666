"""Getting back etcd's quorum, the state, the lock and a rebuilt host."""

from pathlib import Path

from kdeploy.api.base import ClusterBase
from kdeploy.model.results import Result


class Recovery(ClusterBase):
    def recover_etcd(self, survivor: str) -> Result:
        """Rebuild etcd from one member's current data, after its quorum is lost."""
        from kdeploy.features.backups import recover_etcd

        return recover_etcd.recover(self._options(), survivor, confirm=self._confirm)

    def recover_state(self) -> Path:
        """Fetch the state file from the control-plane hosts, and write the kubeconfig."""
        from kdeploy.features.maintenance import recovery

        return recovery.recover(self._options())

    def unlock(self) -> list[str]:
        """Clear the hosts' locks, and return who held them."""
        from kdeploy.features.maintenance import recovery

        return recovery.unlock(self._options())

    def trust(self, name: str, *, fingerprint: str | None = None) -> str:
        """Accept the host key that a node shows now, and return its fingerprint."""
        from kdeploy.features.maintenance import recovery

        return recovery.trust(self._options(), name, fingerprint)
