"""The namespaces of releases, and the labels that the cluster file gives them."""

from collections.abc import Collection, Mapping

from kdeploy.clients.kubernetes import KubernetesClient
from kdeploy.desired.objects import ownership
from kdeploy.model.charts import Place
from kdeploy.model.objects import Json
from kdeploy.support import parallel

_PATH = "/api/v1/namespaces"
# A manager of its own, so that these labels and a manifest's do not replace each other.
_MANAGER = "kdeploy-charts"


def read(api: KubernetesClient, names: Collection[str]) -> dict[str, dict[str, str]]:
    """Return, for each of these namespaces that exists, the labels that `ensure` has set and that are still there."""
    found = {}
    for live in filter(None, parallel.each(lambda name: api.get(f"{_PATH}/{name}"), names)):
        ours = (entry for entry in live["metadata"].get("managedFields", ()) if entry["manager"] == _MANAGER)
        owned: Json = next(
            (entry["fieldsV1"].get("f:metadata", {}).get("f:labels", {}) for entry in ours), {}
        )
        found[live["metadata"]["name"]] = {
            k: v for k, v in ownership.labels(live).items() if f"f:{k}" in owned
        }
    return found


def ensure(api: KubernetesClient, name: str, labels: Mapping[str, str], owner: Place | None) -> None:
    """Create a namespace if it is missing, and set these labels in place of those that were set before.

    `owner` is the release whose chart has this Namespace among its objects. Helm then adopts it.
    """
    body = {"apiVersion": "v1", "kind": "Namespace"}
    if not api.get(f"{_PATH}/{name}"):
        # `helm install --create-namespace` sets the label `name`, and some network policies select it.
        made = body | {"metadata": {"name": name, "labels": {"name": name}}}
        api.create(_PATH, ownership.as_helm_applies(made, owner) if owner else made)
    api.apply(body | {"metadata": {"name": name, "labels": dict(labels)}}, manager=_MANAGER)
