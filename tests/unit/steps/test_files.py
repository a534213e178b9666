"""Files and the state reach a host through a real shell."""

import random
import shutil
import subprocess

import pytest

from kdeploy.desired import layout
from kdeploy.desired.model import File
from kdeploy.steps import state_patch
from kdeploy.steps.files import escaped, replace_script

SHELLS = [name for name in ("sh", "dash", "bash") if shutil.which(name)]


def run(shell, script):
    return subprocess.run([shell, "-eu"], input=script.encode(), capture_output=True, check=True).stdout


@pytest.mark.parametrize("shell", SHELLS)
def test_any_bytes_arrive_unchanged(shell):
    pieces = [
        *(bytes([value]) for value in range(256)),
        b"\\c",
        b"\\0101",
        b"\\n",
        b"%s",
        b"'$(x)'",
        b"\x007",
    ]
    content = b"".join([*pieces, *random.Random(1).choices(pieces, k=5000)])
    assert run(shell, f"printf %b '{escaped(content)}'") == content


@pytest.mark.parametrize("shell", SHELLS)
def test_files_get_their_modes_and_what_follows_gets_the_usual_one(shell, tmp_path):
    directory = layout.directory("part")
    files = [
        File(f"{directory}/key", "k"),
        File(f"{tmp_path}/new/unit", "u", 0o644),
        File(f"{directory}/z", "z"),
    ]
    script = f"umask 022\n{replace_script('part', files)}: >{tmp_path}/after\n"
    run(shell, script.replace(layout.CONFIG_DIR, f"{tmp_path}/etc"))
    modes = {str(path.relative_to(tmp_path)): path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    private = {"etc/part": 0o700, "etc/part/key": 0o600, "etc/part/z": 0o600}
    assert modes == private | {"etc": 0o755, "new": 0o755, "new/unit": 0o644, "after": 0o644}


@pytest.mark.parametrize("intact", [["kept"], ["kept", "changed"]])
def test_an_intact_file_is_neither_written_nor_deleted(tmp_path, intact):
    (part := tmp_path / "part").mkdir()
    for name in ("kept", "changed", "stale"):
        (part / name).write_text("old")
    directory = layout.directory("part")
    files = [File(f"{directory}/{name}", "new") for name in ("kept", "changed")]
    script = replace_script("part", files, [f"{directory}/{name}" for name in intact])
    run("sh", script.replace(layout.CONFIG_DIR, str(tmp_path)))
    found = {path.name: path.read_text() for path in part.iterdir()}
    assert found == {"kept": "old", "changed": "old" if "changed" in intact else "new"}


def state(generation, names):
    nodes = (
        f'\n      {{\n        "name": "{name}",\n        "key": "{name * 900}\\n"\n      }}' for name in names
    )
    return (
        f'{{"generation": {generation}, "nodes": [{",".join(nodes)}], "sum": "é\'{generation}"}}\n'.encode()
    )


NAMES = [f"n{number}" for number in range(200)]


@pytest.fixture
def patch(tmp_path):
    def apply(on_host, old, new):
        (copy := tmp_path / "copy").write_bytes(on_host)
        script = state_patch.script(old, new)
        assert len(script) < len(new) / 10
        said = run("sh", script.replace(layout.STATE_COPY, str(copy)))
        assert [path.name for path in tmp_path.iterdir()] == ["copy"]
        return said.decode(), copy.read_bytes()

    return apply


@pytest.mark.parametrize("seed", range(5))
def test_a_patch_gives_the_new_state(patch, seed):
    chance = random.Random(seed)
    names = chance.sample(NAMES, 3)
    later = [name for name in NAMES if name not in names]
    later.insert(chance.randrange(len(later)), "added")
    old, new = state(1, NAMES), state(2, later)
    assert patch(old, old, new) == ("", new)


def test_a_copy_that_is_not_the_expected_one_is_left_alone(patch):
    old, new = state(1, NAMES), state(2, [*NAMES, "added"])
    damaged = old.replace(b"n77n77", b"n77n78", 1)
    assert patch(damaged, old, new) == (state_patch.DIFFERS, damaged)


def test_a_small_or_wholly_changed_state_is_sent_whole():
    assert state_patch.script(state(1, NAMES[:3]), state(2, NAMES[:4])) is None
    assert state_patch.script(state(1, NAMES), state(2, [name.upper() for name in NAMES])) is None
