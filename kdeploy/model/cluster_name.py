"""Names a new cluster whose file does not set `cluster_name`."""

import re
from pathlib import Path

# Many clusters' files and folders have these names, so they tell no two apart.
_GENERIC = frozenset(
    ("cluster", "clusters", "config", "k8s", "kdeploy", "kubernetes", "rancher-cluster", "rke", "state")
)


def name_from_path(state_file: Path) -> str | None:
    """Return a cluster's name from its state file's name, or else from the nearest folder with a telling one.

    Both `prod.kdstate` and `prod/cluster.kdstate` give `prod`. The state file serves because no two clusters
    share one, and because a cluster file that comes from standard input has no path.
    """
    path = state_file.parent.resolve() / state_file.name
    words = (path.stem, *(folder.name for folder in path.parents))
    names = (re.sub(r"[^\w.]+", "-", word.lower()).strip("-.") for word in words)
    return next((name for name in names if name and name not in _GENERIC), None)
