"""Getting back etcd's quorum, the state, the lock and a rebuilt host."""

from pathlib import Path

from kdeploy.api.base import ClusterBase
from kdeploy.results import Result


class Recovery(ClusterBase):
    def recover_etcd(self, survivor: str) -> Result:
        """Rebuild etcd from one member's current data, after its quorum is lost."""
        from kdeploy.operations import recover_etcd

        return recover_etcd.recover(self._workspace(), survivor, confirm=self._confirm)

    def recover_state(self) -> Path:
        """Fetch the state file from the control-plane hosts, and write the kubeconfig."""
        from kdeploy.operations import recover_state

        return recover_state.recover(self._workspace())

    def unlock(self) -> list[str]:
        """Clear the hosts' locks, and return who held them."""
        from kdeploy.operations import recover_state

        return recover_state.unlock(self._workspace())

    def trust(self, name: str, *, fingerprint: str | None = None) -> str:
        """Accept the host key that a node shows now, and return its fingerprint."""
        from kdeploy.operations import recover_state

        return recover_state.trust(self._workspace(), name, fingerprint)
