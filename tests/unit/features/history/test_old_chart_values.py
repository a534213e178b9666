"""`plan` shows a release's old value only if a revision has it in the clear."""

from dataclasses import replace

import pytest

from kdeploy.features.converge import review
from kdeploy.model.charts import ReleaseSeen
from kdeploy.plan.chart_changes import Install
from kdeploy.plan.charts import InstallChart
from kdeploy.plan.graph import Graph
from tests.unit.features.history.operator import settings

OLD = {"target": "hunter2", "size": 1, "list": ["hunter2"]}


@pytest.mark.parametrize(("has_revision", "old_size"), [(True, "1"), (False, "(secret)")])
def test_a_value_that_was_a_reference_stays_masked(operator, monkeypatch, has_revision, old_size):
    def with_values(**values):
        return settings(charts=[{"name": "shop", "chart": "chart", "values": values}])

    (operator.folder / "chart").mkdir()
    (operator.folder / "chart/Chart.yaml").write_text("{name: shop, version: 1.0.0}")
    monkeypatch.setenv("DSN", "hunter2")
    operator.up(with_values(target={"env": "DSN"}, size=1, list=[{"env": "DSN"}]))
    if not has_revision:
        operator.store.save(operator.store.state.but(history=()), "up")
    monkeypatch.delenv("DSN")
    operator.write(with_values(target="sqlite", size=2))

    change = operator.plan_up()
    [release] = change.observations.sources.releases
    seen = ReleaseSeen("deployed", "shop", "1.0.0", OLD, release.package.digest)
    observed = change.plan_input.observed
    observed = replace(observed, api=replace(observed.api, releases={release.place: seen}))
    graph = Graph()
    graph.add("n1", InstallChart("helm", Install(release, "", seen)), "its values differ")
    change = replace(change, plan_input=replace(change.plan_input, observed=observed), plan=graph.finish())
    [step] = review.described(change)
    assert {found.path: (found.old, found.new) for found in step.changes} == {
        "values target": ("(secret)", "sqlite"),
        "values size": (old_size, "2"),
        "values list": ("(secret)", None),
    }
