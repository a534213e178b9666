import json
from itertools import combinations

import pytest

from kdeploy.cli.debugging import describe_failure
from kdeploy.engine.secrets_in_use import PublicConfig
from kdeploy.features.diagnostics.verify import PEERS, peers_of
from kdeploy.support.errors import KdeployError
from kdeploy.support.redaction import Redactor
from tests.unit.config.helpers import NODE, config_of, private_key

SECRET_SETTINGS = """
ssh_proxy_command: sshpass -p hunter01 ssh -W %h:%p jump
private_registries: [{url: registry.test, user: me, password: hunter02}]
proxy: {https: "http://me:hunter03@proxy.test:3128"}
authentication: {strategy: x509|webhook, webhook: {config_file: "users: [{user: {token: hunter04}}]"}}
ingress: {extra_envs: [{name: CF_API_KEY, value: hunter05}]}
addons: "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: hunter06}}"
network: {manifest: "https://me:hunter07@files.test/canal.yml?token=hunter08"}
services:
  kube-api:
    extra_args: {oidc-client-secret: hunter09}
    extra_env: [DB_PASSWORD=hunter10]
    secrets_encryption_config:
      custom_config:
        apiVersion: apiserver.config.k8s.io/v1
        kind: EncryptionConfiguration
        resources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: a, secret: hunter11}]}}]}]
  etcd:
    backup_config:
      s3backupconfig: {access_key: hunter12, secret_key: hunter13, bucket_name: b, endpoint: s3.test}
"""


def test_every_kind_of_secret_setting_is_left_out_and_then_known():
    public = PublicConfig(config_of(NODE + SECRET_SETTINGS))
    text = json.dumps(public.settings, default=str)
    assert "hunter" not in text
    assert "https://files.test/canal.yml" in text and "DB_PASSWORD" in text
    assert "hunter" not in Redactor(public.secrets)(" ".join(f"hunter{n:02}" for n in range(2, 14)))


@pytest.mark.parametrize(
    "text",
    [
        "GET https://me:hunter2@host/a",
        "Authorization: Bearer hunter2",
        '{"password": "a hunter2"}',
        "--client-secret=hunter2 --v=2",
        "eyJhbGciOiJSUzI1.eyJpc3MiOiJrdWJl.hunter2",
        "-----BEGIN " + "EC PRIVATE KEY-----\nhunter2 and the log is cut short",
    ],
)
def test_what_looks_like_a_secret_is_removed(text):
    assert "hunter2" not in Redactor()(text)


def test_json_stays_json():
    document = {
        "flag": '--token="hunter2" --secret=hunter2',
        "password": 'a"hunter2',
        "secrets": "on",
        "token": None,
    }
    cleaned = json.loads(Redactor()(json.dumps(document)))
    assert "hunter2" not in str(cleaned)
    assert (cleaned["secrets"], cleaned["token"]) == ("on", None)


def test_a_known_key_is_removed_line_by_line_and_paths_stay():
    key = private_key()
    line = key.splitlines()[1]
    assert (
        Redactor([key])(f"12:00 {line} --private-key-file=/etc/a.key")
        == "12:00 [removed] --private-key-file=/etc/a.key"
    )


def test_a_traceback_does_not_quote_what_a_parser_choked_on():
    word = "hunter2"
    with pytest.raises(KdeployError) as caught:
        try:
            int(word)
        except ValueError as error:
            raise KdeployError("not a number") from error
    text = describe_failure(caught.value)
    assert "ValueError" in text and "KdeployError: not a number" in text
    assert word not in text


@pytest.mark.parametrize("count", [2, 3, 2 * PEERS + 1])
def test_verify_tries_every_pair(count):
    names = [f"n{number:02}" for number in range(count)]
    tried = {tuple(sorted((name, peer))) for name in names for peer in peers_of(name, names)}
    assert tried == set(combinations(names, 2))
