"""Deleting any one `echo`, `printf` or `print` from a fact-gathering script fails a test."""

import re
import tempfile
from pathlib import Path

import jinja2
import jinja2.meta
import pytest

import kdeploy
from kdeploy.observe import host as observing
from kdeploy.support import templating
from kdeploy.support.errors import KdeployError
from tests.unit.observe import (  # noqa: F401
    test_fitness_script,
    test_host_scripts,
    test_job_scripts,
    test_startup_script,
    test_tokens_script,
)
from tests.unit.observe.local_host import LocalHost
from tests.unit.observe.mutants import TESTS_OF, mutants


def source_of(template):
    return (templating.TEMPLATES / template).read_text()


def with_includes(template):
    yield template
    for included in jinja2.meta.find_referenced_templates(jinja2.Environment().parse(source_of(template))):
        yield from with_includes(included)


def test_every_script_that_has_a_reader_is_run_by_a_test():
    sources = (path.read_text() for path in Path(kdeploy.__file__).parent.rglob("*.py"))
    declared = [name for text in sources for name in re.findall(r'(?m)^    TEMPLATE = "(.*\.sh\.j2)"', text)]
    assert "host/fitness.sh.j2" in declared
    assert {name for template in declared for name in with_includes(template)} - set(TESTS_OF) == set()


def passes(template, source, directory):
    """Whether all of a template's tests pass with this source in its place."""
    environment = templating._environment()
    compiled = environment.from_string(source)
    load = environment.get_template
    observing._inventory_script.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            environment, "get_template", lambda name, *_: compiled if name == template else load(name)
        )
        try:
            for test in TESTS_OF[template]:
                test(LocalHost(Path(tempfile.mkdtemp(dir=directory))))
        except (AssertionError, KdeployError, ValueError, pytest.fail.Exception):
            return False
        finally:
            observing._inventory_script.cache_clear()
    return True


@pytest.mark.parametrize("template", sorted(TESTS_OF))
def test_no_printing_command_can_be_deleted_unnoticed(template, tmp_path):
    source = source_of(template)
    silenced = dict(mutants(source))
    assert silenced and passes(template, source, tmp_path)
    assert [place for place, mutant in silenced.items() if passes(template, mutant, tmp_path)] == []
