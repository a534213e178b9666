"""Snapshot files, built from the documented format and not by the product."""

import hashlib
import io
import json
import random
import tarfile
import zipfile

STATE = b'{"format": 1}'


def database(size=8192):
    data = bytes(16) + bytes.fromhex("edda0ced") + random.Random(size).randbytes(size - 20)
    return data + hashlib.sha256(data).digest()


def archive(data=None, state=STATE, extra=None, **changes):
    data = data or database()
    manifest = {
        "format": 1,
        "created": "2026-01-02T03:04:05Z",
        "kubernetes": "1.34.3",
        "state_sha256": hashlib.sha256(state).hexdigest(),
        "etcd_sha256": data[-32:].hex(),
    }
    members = {
        "manifest.json": json.dumps(manifest | changes).encode(),
        "cluster.kdstate": state,
        "etcd.db": data,
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as packed:
        for name, content in (members | (extra or {})).items():
            if content is not None:
                member = tarfile.TarInfo(name)
                member.size = len(content)
                packed.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def rke_zip(state=None, slash="/"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr(f"{slash}backup/daily", database())
        if state:
            packed.writestr(f"{slash}etc/kubernetes/daily.rkestate", state)
    return buffer.getvalue()
