"""Small Kubernetes objects, for charts and manifests."""


def body(version, kind, name, namespace=None, annotations=None, **fields):
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {k: v for k, v in metadata.items() if v},
        **fields,
    }


def config_map(name, namespace=None, **data):
    return body("v1", "ConfigMap", name, namespace, data=data)


def secret(name, namespace=None, **data):
    return body("v1", "Secret", name, namespace, stringData=data)


def claim_spec():
    return {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "",
        "resources": {"requests": {"storage": "1Mi"}},
    }


def claim(name, namespace=None, annotations=None):
    return body("v1", "PersistentVolumeClaim", name, namespace, annotations, spec=claim_spec())


def deployment(name, namespace=None, replicas=0, app="app", container=None, kind="Deployment", **spec):
    """A workload whose pods, if it has any, never become ready."""
    pod = {
        "nodeSelector": {"disk": "absent"},
        "containers": [{"name": "main", "image": "none", **(container or {})}],
    }
    template = {"metadata": {"labels": {"app": app}}, "spec": pod}
    spec |= {"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": template}
    return body("apps/v1", kind, name, namespace, spec=spec)


def crd(kind, group, *fields):
    """A namespaced kind whose objects may have these text fields."""
    schema = {"type": "object", "properties": {field: {"type": "string"} for field in fields}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    return body(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{names['plural']}.{group}", spec=spec
    )
