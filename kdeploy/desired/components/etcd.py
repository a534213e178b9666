"""The etcd container."""

import re
from collections.abc import Iterable
from dataclasses import replace

from kdeploy.config import Role
from kdeploy.desired import layout, revocations
from kdeploy.desired.components.declaration import Component, FlagTrial, Tier, scrapers, with_role
from kdeploy.desired.inputs import ComponentFiles, NodeInputs, with_extra_binds
from kdeploy.desired.model import Container, File, Port, Probe
from kdeploy.model.observed import member_name, peer_url

DATA_DIR = "/var/lib/etcd"
SNAPSHOT_DIR = "/var/lib/etcd-snapshots"
FOUNDING = "--initial-cluster-state=new"
_METRICS_PORT = 2381
_NAME_OR_LOCATION_FLAG = re.compile(r"--(name=|data-dir|wal-dir|initial-(advertise|cluster))|ETCD_WAL_DIR=")


def client_url(ip: str) -> str:
    """Return the URL at which a member serves clients."""
    return f"https://{ip}:{layout.ETCD_PORT}"


def _container(node: NodeInputs, image: str) -> Container:
    service, record, paths = node.config.services.etcd, node.record, node.cluster.paths
    owner = f"{service.uid}:{service.gid}"
    files = ComponentFiles(node, layout.ETCD, owner)
    ca_file, cert, key = files.authority("etcd"), files.cert("etcd"), files.key("etcd")
    tls = {"trusted-ca-file": ca_file, "cert-file": cert, "key-file": key, "client-cert-auth": True}
    revoked = File(
        f"{files.directory}/revoked.crl", revocations.etcd_list(node.cluster.state), owner=owner, secret=True
    )
    flags = {
        "name": member_name(record.name),
        "data-dir": DATA_DIR,
        "listen-client-urls": f"{client_url('127.0.0.1')},{client_url(record.ip)}",
        "advertise-client-urls": client_url(record.ip),
        "listen-peer-urls": peer_url(record.ip),
        "initial-advertise-peer-urls": peer_url(record.ip),
        # Twice etcd's defaults: a busy disk should not cost the leader its place.
        "heartbeat-interval": 200,
        "election-timeout": 2000,
        "snapshot-count": 10000,
        "client-crl-file": revoked.path,
        "peer-crl-file": revoked.path,
        **tls,
        **{f"peer-{flag}": value for flag, value in tls.items()},
    }
    if node.config.monitoring.control_plane:  # that listener serves no data, so it needs no key
        flags["listen-metrics-urls"] = f"http://{record.ip}:{_METRICS_PORT}"
    spec = Container(
        name=layout.ETCD,
        image=image,
        command=("/usr/local/bin/etcd", *files.arguments(flags, service)),
        probe=Probe(layout.ETCD_PORT, layout.ETCD_HEALTH, "etcd"),
        files=files.all(),
        revocations=revoked,
        binds=with_extra_binds(
            (files.bind, f"{paths.etcd}:{DATA_DIR}", f"{paths.snapshots}:{SNAPSHOT_DIR}"), service
        ),
        env=(
            f"ETCDCTL_ENDPOINTS={client_url('127.0.0.1')}",
            f"ETCDCTL_CACERT={ca_file}",
            f"ETCDCTL_CERT={cert}",
            f"ETCDCTL_KEY={key}",
            *service.extra_env,
        ),
        user=owner,
        data_directories=(paths.etcd, paths.snapshots),
        outranks_pods=True,
    )
    # A member that loses its data must fail, never found a second cluster.
    return starting_with(spec, [(member_name(record.name), peer_url(record.ip))])


def starting_with(
    spec: Container, members: Iterable[tuple[str, str]], new_token: str | None = None
) -> Container:
    """Return the container with the flags to join `members`, or with a `new_token` to found a cluster.

    Each member is a name and a peer URL.
    """
    arguments = [f"--initial-cluster={','.join(f'{name}={url}' for name, url in members)}"]
    if new_token:
        arguments += [FOUNDING, f"--initial-cluster-token={new_token}"]
    else:
        arguments += ["--initial-cluster-state=existing"]
    return replace(spec, first_start_args=tuple(arguments))


def seed_flags(spec: Container, paths: layout.DataPaths, name: str, url: str) -> list[str] | None:
    """Return etcdutl's flags for making a sole member's first data.

    Return None if the user has moved that data, or renamed the member.
    """
    identity = [f"--name={name}", f"--initial-advertise-peer-urls={url}"]
    location_flags = {word for word in (*spec.command, *spec.env) if _NAME_OR_LOCATION_FLAG.match(word)}
    mounts = [bind for bind in spec.binds if re.search(f":{DATA_DIR}(/|:|$)", bind)]
    is_usual = location_flags == {*identity, f"--data-dir={DATA_DIR}"} and mounts == [
        f"{paths.etcd}:{DATA_DIR}"
    ]
    return [*identity, f"--initial-cluster={name}={url}"] if is_usual else None


COMPONENT = Component(
    name=layout.ETCD,
    image="etcd",
    container=_container,
    runs_on=with_role(Role.ETCD),
    ports=lambda config: (
        Port(layout.ETCD_PORT, "etcd clients", frozenset({Role.CONTROLPLANE, Role.ETCD})),
        Port(2380, "etcd peers", frozenset({Role.ETCD})),
        *([Port(_METRICS_PORT, "etcd's metrics", scrapers(config))] if scrapers(config) else []),
    ),
    tier=Tier.DATASTORE,
    copies_for_no_outage=3,
    service="etcd",
    flag_trial=FlagTrial(),
)
