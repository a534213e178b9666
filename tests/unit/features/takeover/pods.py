"""Pods as the API lists them."""


def pod(name, node="n1", owner="ReplicaSet", container=None, ready=True, **spec):
    """Its owner is called after its first letter."""
    owners = (
        [{"apiVersion": "apps/v1", "kind": owner, "name": f"{name[0]}-x1", "uid": name[0]}] if owner else []
    )
    metadata = {"name": name, "namespace": "shop", "uid": name, "labels": {"pod-template-hash": "x1"}}
    containers = [{"name": "main", "image": "app", **(container or {})}]
    return {
        "metadata": metadata | {"ownerReferences": owners},
        "spec": {"nodeName": node, "restartPolicy": "Always", "containers": containers, **spec},
        "status": {"podIP": "10.42.0.9", "conditions": [{"type": "Ready", "status": str(ready)}]},
    }


def claim(name):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def host_path(path):
    return [{"name": "data", "hostPath": {"path": path}}]
