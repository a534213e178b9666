"""The local-path provisioner: volumes in a folder of the node that their first pod lands on."""

import json

from kdeploy.desired.addons.declaration import AddonInputs, BuiltinAddon
from kdeploy.desired.objects import placement
from kdeploy.model.observed import Json

CLASS = "local-path"


def _objects(inputs: AddonInputs) -> list[Json]:
    storage, images = inputs.cluster.config.storage, inputs.cluster.images
    helper = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "helper"},
        "spec": {
            "priorityClassName": "system-node-critical",
            "tolerations": [{"operator": "Exists"}],
            # The provisioner reads the log of a container of this name.
            "containers": [
                {"name": "helper-pod", "image": images["helper"], "imagePullPolicy": "IfNotPresent"}
            ],
        },
    }
    places = {"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [storage.path]}]}
    objects = placement.from_template(
        "local-path",
        name=CLASS,
        images=images,
        is_default=storage.default_class,
        places=json.dumps(places),
        helper=json.dumps(helper),
    )
    [deployment] = placement.of_kind(objects, "Deployment")
    placement.restart_on_change(deployment, objects)
    return objects


ADDONS = [
    BuiltinAddon(
        name=CLASS,
        is_wanted=lambda config: config.storage.provider == "local-path",
        objects=_objects,
        images=lambda _, images: [images["local_path"], images["helper"]],
        keys=r"storage(\.provider)?",
        leaves_nothing=True,
    )
]
