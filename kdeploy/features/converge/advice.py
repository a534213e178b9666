"""What `plan` and `up` warn of: doubtful choices, certificates near their end, and APIs that an upgrade removes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from kdeploy import catalogue
from kdeploy.clients.cluster import ClusterClients
from kdeploy.desired import layout
from kdeploy.desired.components.registry import COMPONENTS
from kdeploy.engine.run_config import S3_KEY
from kdeploy.engine.session import Session
from kdeploy.features.converge import pod_security
from kdeploy.features.takeover import takeover
from kdeploy.pki import certificates as pki
from kdeploy.plan import actions, drift
from kdeploy.plan.graph import Plan
from kdeploy.plan.inputs import PlanInput
from kdeploy.state.model import State
from kdeploy.support.errors import KdeployError

_AUTHORITY_NOTICE = timedelta(days=365)
_DEPRECATED = re.compile(r"^apiserver_requested_deprecated_apis\{(.*)\} 1$", re.MULTILINE)


def give(session: Session, plan_input: PlanInput, clients: ClusterClients) -> None:
    """Warn of expiring certificates, rejected pods and APIs that an upgrade removes."""
    if session.store.state:
        for warning in expiring(session.store.state, plan_input.state, datetime.now(UTC)):
            session.control.warn(warning)
    for warning in takeover.addon_warnings(session.config, plan_input.state):
        session.control.warn(warning)
    bucket = session.config.services.etcd.backup_config.s3backupconfig
    if bucket and bucket.unencrypted and session.store.passphrase:
        session.control.warn(f"`{S3_KEY}.unencrypted` has no effect, because a passphrase is set")
    if (
        session.config.services.kube_api.pod_security_configuration == "restricted"
        and plan_input.observed.api
    ):
        _warn_of_pods(session, plan_input, clients)
    if plan_input.upgrading:
        target = catalogue.resolve(plan_input.state.kubernetes_version)
        found: set[str] = set()
        # Each server knows only of the requests that it has answered since it started.
        for node, host in plan_input.observed.hosts.items():
            if host.api_ready:
                with suppress(KdeployError):
                    found.update(removed_apis(clients.metrics(node), target))
        for api in sorted(found):
            session.control.warn(f"Kubernetes {target.series} no longer serves {api}, which is in use")


def _warn_of_pods(session: Session, plan_input: PlanInput, clients: ClusterClients) -> None:
    """Warn of the running pods that restricted pod security would not admit, if the API servers are to change."""
    if any(
        drift.of_container(spec.containers[layout.API_SERVER], plan_input.observed.hosts[name])
        for name, spec in plan_input.specs.items()
        if layout.API_SERVER in spec.containers
    ):
        for pods in session.control.retry(lambda: list(pod_security.violations(clients.api))):
            session.control.warn(f"restricted pod security would not admit {pods}")


def mention_new_choices(session: Session, plan: Plan) -> None:
    """Warn of each doubtful choice in the file that this plan puts into effect."""
    for problem in session.warnings:
        if problem.is_choice and (
            not session.store.state or any(_takes_effect(problem.key, step.action) for step in plan.steps)
        ):
            session.control.warn(problem.describe(session.files.label))


def _takes_effect(key: str, action: actions.Action | None) -> bool:
    """Whether an action puts the setting under this key into effect."""
    block = key.partition(".")[0]
    match action:
        case actions.RunContainer(container=container):
            restarted = {
                "authorization": layout.API_SERVER,
                "monitoring": layout.SCHEDULER,
                "pools": layout.KUBELET,
            }
            return restarted.get(block) == container.name or key.startswith(
                f"services.{COMPONENTS[container.name].service}."
            )
        case actions.ApplyAddon(addon=addon):
            return addon.name == block
        case actions.JoinEtcd() | actions.LeaveEtcd() | actions.Drain():
            return block == "nodes"
    return False


def removed_apis(metrics: str, target: catalogue.Version) -> Iterator[str]:
    """Yield the APIs that an API server's metrics show to be in use, and that `target` no longer serves."""
    for text in _DEPRECATED.findall(metrics):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', text))
        release = re.fullmatch(r"(\d+)\.(\d+)", labels.get("removed_release", ""))
        if release and (int(release[1]), int(release[2])) <= target[:2]:
            yield f"{labels['resource']} in {labels['group']}{'/' if labels['group'] else ''}{labels['version']}"


def expiring(recorded: State, planned: State, now: datetime) -> Iterator[str]:
    """Yield a warning for each CA and each group of certificates that is near its end."""
    if recorded.former_token_keys:
        yield (
            "a key rotation is unfinished, and the old service account token key is still accepted; run "
            "`kdeploy cert rotate --all-keys`"
        )
    elif recorded.former_authorities:
        yield (
            "a CA rotation is unfinished, and the old CAs are still trusted; finish it with "
            "`kdeploy cert rotate --rotate-ca`"
        )
    for name, pair in planned.authorities.items():
        end = pki.expiry(pair.cert)
        if pki.in_last_third(pair.cert, now) and end - now < _AUTHORITY_NOTICE:
            remedy = (
                "run `kdeploy cert rotate --rotate-ca`"
                if pair.key
                else "it is an external CA, so ask its owner to renew it"
            )
            yield f"the {name} CA {_ends(end, now)}; {remedy}"
    kept = {pair.cert for _, _, pair in planned.leaves()}
    staying = {None, *(record.name for record in planned.nodes)}
    ends: dict[str, list[datetime]] = defaultdict(list)
    for node, _, pair in recorded.leaves():
        if node in staying and pki.in_last_third(pair.cert, now):
            if pair.cert not in kept:
                ends["`kdeploy up` renews them"].append(pki.expiry(pair.cert))
            elif any(not a.key and pki.issued_by(pair.cert, a.cert) for a in planned.authorities.values()):
                ends["renew them with `kdeploy cert generate-csr`"].append(pki.expiry(pair.cert))
    for remedy, moments in ends.items():
        yield f"certificates due for renewal: {len(moments)}, and the first {_ends(min(moments), now)}; {remedy}"


def _ends(moment: datetime, now: datetime) -> str:
    return f"{'expired' if moment < now else 'expires'} on {moment:%Y-%m-%d}"
