"""The benchmark's arithmetic."""

from benchmarks.meter import Run
from benchmarks.summary import as_text, summarise


def runs(case, tool, *seconds, foreign=0.0):
    return [Run(case, tool, one, busy=1.0, foreign=foreign) for one in seconds]


def test_ratios_divide_medians_and_are_null_without_both_sides():
    document = summarise(
        [
            *runs("fresh_ha", "kdeploy", 20, 90, 30),
            *runs("fresh_ha", "kubeadm", 50, 40, 51),
            *runs("fresh_cold", "kdeploy", 30),
            *runs("fresh_cold", "kubeadm", 60),
            *runs("noop", "kdeploy", 1.5),
            *runs("add_worker", "kdeploy", 5),
            *runs("rke_fresh", "kdeploy", 20),
            *runs("rke_fresh", "rke", 80),
        ]
    )
    known = {case: ratio for case, ratio in document["ratios"].items() if ratio is not None}
    assert known == {"fresh_ha": 0.6, "fresh_cold": 0.5, "noop": 0.05, "rke_fresh": 0.25}
    assert {"add_worker", "add_worker_from_bare", "fresh_default", "fresh_uplink", "upgrade_ha"} < document[
        "ratios"
    ].keys()
    verdicts = {line.split()[0]: line.split()[-1] for line in as_text(document).splitlines()}
    assert (verdicts["fresh_ha"], verdicts["fresh_cold"]) == ("missed", "met")


def test_disturbed_runs_count_only_where_there_are_no_others_and_then_are_marked():
    disturbed = [*runs("fresh_ha", "kdeploy", 99, foreign=0.3), *runs("fresh_ha", "kubeadm", 99, foreign=0.3)]
    found = summarise([*runs("fresh_ha", "kdeploy", 20), *disturbed])["cases"]["fresh_ha"]
    assert found["kdeploy"] == {"median": 20, "seconds": [20], "disturbed": False}
    assert found["kubeadm"] == {"median": 99, "seconds": [99], "disturbed": True}


def test_a_baseline_is_compared_case_by_case():
    document = summarise(
        [*runs("noop", "kdeploy", 2.2), *runs("noop", "baseline", 2.0), *runs("fresh_ha", "kdeploy", 20)]
    )
    assert document["ratios_to_baseline"] == {"noop": 1.1}
    assert as_text(document).splitlines()[-1].split()[-1] == "1.100"


def test_the_bytes_over_the_uplink_are_given_in_copies_of_each_image():
    counts = {"crossed": 220e6, "one_copy": 200e6}
    document = summarise([Run("fresh_uplink", "kdeploy", 60, busy=1.0, foreign=0.0, uplink_bytes=counts)])
    assert document["cases"]["fresh_uplink"]["kdeploy"]["uplink_bytes"] == counts
    assert as_text(document).splitlines()[-1].split() == ["kdeploy", "220", "1.10"]
