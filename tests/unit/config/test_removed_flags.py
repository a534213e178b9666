import pytest

from tests.unit.config.helpers import NODE, only_problem

FLAG = "{extra_args: {pod-infra-container-image: 'example.com/pause:3.10'}}"


@pytest.mark.parametrize("text", [f"services: {{kubelet: {FLAG}}}", f"pools: {{a: {{kubelet: {FLAG}}}}}"])
def test_the_kubelets_flag_for_the_pause_image_is_named_with_its_successor(text):
    problem = only_problem(NODE + text)
    assert (problem.level, problem.line) == ("warning", 5)
    assert "1.35" in problem.message and "system_images.pod_infra_container" in problem.message
