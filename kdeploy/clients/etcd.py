"""A client for one etcd member's JSON gateway."""

import json
import re
from typing import Any

from kdeploy.clients.https import HttpClient
from kdeploy.desired.layout import ETCD_HEALTH
from kdeploy.model.observed import Alarm
from kdeploy.support.errors import KdeployError, TransientError

_TRANSIENT_MESSAGES = (
    "unhealthy cluster",
    "in sync with leader",
    "not enough started members",
    "not supported for learner",
)


class EtcdClient:
    """Calls one etcd member. A failure that can pass is raised as TransientError."""

    def __init__(self, node: str, http: HttpClient, timeout: float = 10) -> None:
        self.node, self._http, self._timeout = node, http, timeout

    def has_quorum(self) -> bool:
        """Return whether the member can serve a quorum read. A full database still has its quorum."""
        return self._http.request("GET", ETCD_HEALTH, timeout=self._timeout).status == 200

    def is_healthy(self) -> bool:
        """Return whether the member answers and has quorum."""
        try:
            return self.has_quorum()
        except TransientError:
            return False

    def status(self) -> dict[str, Any]:
        """Return the member's status, which has its ID, the leader, the revision and the database's size."""
        return self._call("maintenance/status")

    def member_list(self) -> dict[str, Any]:
        """Return the cluster's members, by a linearizable read."""
        return self._call("cluster/member/list", linearizable=True)

    def add_learner(self, peer_url: str) -> dict[str, Any]:
        """Add a non-voting member, and return etcd's reply."""
        return self._call("cluster/member/add", peerURLs=[peer_url], isLearner=True)

    def promote(self, member_id: str) -> None:
        """Make a learner a voting member."""
        self._call("cluster/member/promote", ID=member_id)

    def remove(self, member_id: str) -> None:
        """Remove a member from the cluster."""
        self._call("cluster/member/remove", ID=member_id)

    def set_peer_url(self, member_id: str, peer_url: str) -> None:
        self._call("cluster/member/update", ID=member_id, peerURLs=[peer_url])

    def hand_over_leadership(self, member_id: str) -> None:
        """Make another member the leader. This member must be the leader now."""
        self._call("maintenance/transfer-leadership", targetID=member_id)

    def alarms(self) -> tuple[Alarm, ...]:
        """Return the active alarms of all members."""
        raised = self._call("maintenance/alarm", action="GET").get("alarms", ())
        return tuple(Alarm(entry.get("memberID", "0"), entry["alarm"]) for entry in raised)

    def disarm(self, alarm: Alarm) -> None:
        """Clear an alarm."""
        self._call("maintenance/alarm", action="DEACTIVATE", memberID=alarm.member_id, alarm=alarm.kind)

    def size(self) -> int:
        """Return the size of the member's database in bytes."""
        return int(self.status()["dbSize"])

    def quota(self) -> int:
        """Return the size in bytes to which the member's database may grow."""
        metrics = self._http.request("GET", "/metrics", timeout=self._timeout).text
        if not (found := re.search(r"^etcd_server_quota_backend_bytes (\S+)$", metrics, re.MULTILINE)):
            raise TransientError("etcd has not reported its quota", node=self.node)
        quota = int(float(found[1]))
        return quota if quota > 0 else 2**63  # a negative one turns the limit off

    def compact(self, timeout: float) -> None:
        """Drop all revisions but the current one.

        Kubernetes' clients then list again, as after its own compactions.
        """
        try:
            self._call("kv/compaction", timeout, revision=self.status()["header"]["revision"], physical=True)
        except KdeployError as error:
            if "has been compacted" not in error.message:
                raise

    def defragment(self, timeout: float) -> None:
        """Give the database's free pages back to the file system. The member serves nothing meanwhile."""
        self._call("maintenance/defragment", timeout)

    def _call(self, method: str, timeout: float | None = None, /, **fields: object) -> dict[str, Any]:
        """Post to one of the gateway's methods, and return its reply."""
        response = self._http.request(
            "POST", f"/v3/{method}", body=json.dumps(fields).encode(), timeout=timeout or self._timeout
        )
        try:
            reply: dict[str, Any] = response.json()
        except ValueError:
            reply = {"message": response.text.strip()}
        if response.status == 200:
            return reply
        message = f"etcd answered: {reply.get('message', response.status)}"
        # After a lost reply a member may be gone or promoted already; the caller reads the list again.
        outdated = response.status == 404 or "only promote a learner" in message
        if (
            response.status >= 500
            or response.status == 429
            or outdated
            or any(text in message for text in _TRANSIENT_MESSAGES)
        ):
            raise TransientError(message, node=self.node)
        raise KdeployError(message, code="etcd", node=self.node, remedy="See `docker logs etcd` on the host.")
