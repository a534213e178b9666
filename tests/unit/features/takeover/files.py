"""RKE's state, with authorities that openssl makes as RKE does: RSA, and the serial number 0."""

import base64
import json
import subprocess
from functools import cache

from kdeploy.pki.certificates import KeyPair, new_key

AES_KEY = base64.b64encode(b"0123456789ABCDEF" * 2).decode()


@cache
def authority(name):
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -set_serial 0 -days 3650 -subj /CN={name} -keyout -"
    text = subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout
    key, mark, certificate = text.partition("-----BEGIN CERTIFICATE")
    return KeyPair(mark + certificate, key)


@cache
def signer():
    return new_key("rsa")


def encryption(*providers, resources=("secrets",)):
    """Each provider is `identity`, or the names of aescbc's keys."""
    entries = [
        {"identity": {}}
        if names == "identity"
        else {"aescbc": {"keys": [{"name": n, "secret": AES_KEY} for n in names]}}
        for names in providers
    ]
    return json.dumps({"resources": [{"resources": resources, "providers": entries}]})


def document(version="v1.32.6-rancher1-1", **settings):
    bundle = {
        name: {"certificatePEM": authority(name).cert, "keyPEM": authority(name).key}
        for name in ("kube-ca", "kube-apiserver-requestheader-ca")
    }
    state = {
        "rkeConfig": {"kubernetesVersion": version, "network": {"plugin": "flannel"}, **settings},
        "certificatesBundle": bundle | {"kube-service-account-token": {"keyPEM": signer()}},
        "encryptionConfig": encryption(["one"], "identity"),
    }
    return {"desiredState": state, "currentState": state}
