import pytest
import typer

from kdeploy.cli.app import app
from kdeploy.cli.go_flags import respelled
from tests.unit.cli.test_contract import run


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ("up -config a.yml", "up --config a.yml"),
        ("-debug up -config=a=b.yml", "--debug up --config=a=b.yml"),
        ("-q=true up --update-only=true", "-q up --update-only"),
        ("up --update-only=false -ssh-agent-auth=1", "up --ssh-agent-auth"),
        ("etcd snapshot-save --s3=true -name one", "etcd snapshot-save --s3 --name one"),
        ("etcd snapshot-save -s3=F --name=true", "etcd snapshot-save --name=true"),
        ("etcd snapshot-save --secret-key -config", "etcd snapshot-save --secret-key -config"),
        ("up -ojson -nothing --update-only=maybe", "up -ojson -nothing --update-only=maybe"),
    ],
)
def test_gos_spellings_are_read_and_values_left_alone(given, read):
    assert respelled(given.split(), lambda: typer.main.get_command(app)) == read.split()


def test_the_command_takes_them(tmp_path):
    result = run(tmp_path, "up", "-config", "absent.yml", "--update-only=true", "-output=json")
    assert (result.returncode, "absent.yml" in result.stdout) == (2, True)
