"""The marks by which an object shows whose it is: a Helm release's, or an add-on's."""

from kdeploy.model.charts import Owner, Place
from kdeploy.model.objects import Json

ADDON_LABEL = "kdeploy.io/addon"
ADDON_DIGEST = "kdeploy.io/digest"
MANAGED_BY = "app.kubernetes.io/managed-by"
HELM_ANNOTATIONS = ("meta.helm.sh/release-namespace", "meta.helm.sh/release-name")
HELM_MANAGER = "helm"
"""Helm's name in an object's managed fields."""


def labels(body: Json) -> Json:
    return body["metadata"].get("labels") or {}


def annotations(body: Json) -> Json:
    return body["metadata"].get("annotations") or {}


def release_of(live: Json) -> Place | None:
    """Return the release whose marks an object has, if any."""
    namespace, name = (annotations(live).get(key) for key in HELM_ANNOTATIONS)
    return (namespace, name) if namespace and name and labels(live).get(MANAGED_BY) == "Helm" else None


def owner_of(live: Json) -> Owner:
    """Return the release or the add-on whose marks an object has, if any."""
    return release_of(live) or labels(live).get(ADDON_LABEL)


def marks_of(place: Place) -> Json:
    """Return the labels and annotations that Helm gives each object of a release."""
    return {"labels": {MANAGED_BY: "Helm"}, "annotations": dict(zip(HELM_ANNOTATIONS, place, strict=True))}


def as_helm_applies(body: Json, place: Place) -> Json:
    """Return a rendered object with its release's marks."""
    marks = marks_of(place)
    marked = {
        "labels": labels(body) | marks["labels"],
        "annotations": annotations(body) | marks["annotations"],
    }
    return body | {"metadata": body["metadata"] | marked}


def asks_to_be_kept(body: Json) -> bool:
    """Return whether a chart tells Helm never to delete the object."""
    return str(annotations(body).get("helm.sh/resource-policy")).strip().lower() == "keep"


def hook_events(body: Json) -> set[str]:
    """Return the events, such as `pre-upgrade`, at which Helm runs a hook. An ordinary object has none."""
    return {word.strip() for word in str(annotations(body).get("helm.sh/hook") or "").split(",")} - {""}


def describe(owner: Place | str) -> str:
    """Name an owner for a message."""
    return owner if isinstance(owner, str) else f"the release {owner[0]}/{owner[1]}"
