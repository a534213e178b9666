"""The Gateway API's CRDs, and a Gateway that Traefik serves."""

from kdeploy.desired.addons.declaration import AddonInputs, BuiltinAddon
from kdeploy.desired.addons.ingress import listening_ports
from kdeploy.desired.objects import manifests, placement
from kdeploy.model.observed import Json
from kdeploy.support.errors import InputError

_WITH_STATUS = ["backendtlspolicies", "gatewayclasses", "gateways", "grpcroutes", "httproutes", "tlsroutes"]
# The kinds' rules call isIP(), which older API servers do not know.
_OLDEST_MINOR = 31


def _objects(inputs: AddonInputs) -> list[Json]:
    config = inputs.cluster.config
    if inputs.cluster.version.minor < _OLDEST_MINOR:
        raise InputError(
            f"`ingress.gateway_api` needs Kubernetes 1.{_OLDEST_MINOR} or later",
            remedy="Upgrade Kubernetes first.",
        )
    gateway_objects = placement.from_template(
        "gateway", served=_WITH_STATUS, port=listening_ports(config.ingress)["http"]
    )
    return [*manifests.release_objects(config, "gateway_api"), *gateway_objects]


ADDONS = [
    BuiltinAddon(
        name="gateway-api",
        is_wanted=lambda config: config.ingress.gateway_api,
        objects=_objects,
        images=lambda _, __: [],
        keys=r"ingress(\.gateway_api)?",
        leaves_nothing=True,
    )
]
