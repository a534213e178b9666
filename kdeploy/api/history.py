"""The configurations that were applied."""

from kdeploy.api.base import ClusterBase
from kdeploy.model.events import Notice
from kdeploy.model.reports import RevisionReport
from kdeploy.model.results import Difference


class History(ClusterBase):
    def history(self) -> list[RevisionReport]:
        """Who applied which revision and when, oldest first. Needs only the state file."""
        from kdeploy.features.history import revisions

        return revisions.listing(self._store())

    def show_revision(self, number: int) -> str:
        """The text of a cluster file for a revision. It holds each secret that this machine can supply.

        What is missing, or is no longer what was applied, goes to `on_event` as a warning.
        """
        from kdeploy.features.history import revisions

        shown = revisions.show(self._store(), self.files, self._source.read().written, int(number))
        for warning in shown.warnings:
            self._listener(Notice(warning, warning=True))
        return shown.text

    def diff_revisions(self, first: int, second: int | None = None) -> list[Difference]:
        """What changes from one revision to another, by default the newest. Secrets are masked."""
        from kdeploy.features.history import revisions

        return revisions.diff(self._store(), int(first), None if second is None else int(second))
