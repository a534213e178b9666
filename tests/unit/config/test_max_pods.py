"""A pod limit that a node's pod range cannot serve."""

import pytest

from tests.unit.config.helpers import NODE, only_problem, problems_of

IN_POOL = NODE + "    pool: big\n"
DUAL_STACK = """\
services:
  kube-api: {service_cluster_ip_range: '10.43.0.0/16,fd00:43::/112'}
  kube-controller:
    cluster_cidr: '10.42.0.0/16,fd00:42::/112'
    extra_args: {node-cidr-mask-size-ipv6: 122}
"""


@pytest.mark.parametrize(
    ("text", "key", "said"),
    [
        (
            NODE + "services:\n  kubelet: {extra_args: {max-pods: 500}}",
            "services.kubelet.extra_args.max-pods",
            "accepts 500 pods, but its /24 has 254 addresses",
        ),
        (
            NODE + "services:\n  kubelet: {config: {maxPods: 255}}",
            "services.kubelet.config.maxPods",
            "lower it to 254 or less",
        ),
        (
            IN_POOL + "services: {kubelet: {config: {maxPods: 50}}}\n"
            "pools: {big: {kubelet: {config: {maxPods: 300}}}}",
            "pools.big.kubelet.config.maxPods",
            "accepts 300 pods",
        ),
        (
            IN_POOL + "pools: {big: {kubelet: {config: {maxPods: 50}}}}\n"
            "services: {kubelet: {extra_args: {max_pods: 300}}}",
            "services.kubelet.extra_args.max_pods",
            "accepts 300 pods",
        ),
        (
            NODE + "services:\n  kube-controller: {extra_args: {node-cidr-mask-size: 26}}",
            "services.kube-controller.extra_args.node-cidr-mask-size",
            "set `services.kubelet.config.maxPods` to 62 or less",
        ),
        (
            NODE + DUAL_STACK,
            "services.kube-controller.extra_args.node-cidr-mask-size-ipv6",
            "its /122 has 62 addresses",
        ),
    ],
)
def test_a_limit_beyond_the_range_is_named_with_its_line(text, key, said):
    problem = only_problem(text)
    assert (problem.key, problem.line) == (key, len(text.splitlines()))
    assert said in problem.message
    # Every command says it, and a cluster that already runs so can still be managed.
    assert (problem.level, problem.is_choice) == ("warning", False)


@pytest.mark.parametrize(
    "text",
    [
        NODE + "services: {kubelet: {config: {maxPods: 254}}}",
        NODE + "services: {kubelet: {config: {maxPods: 500}, extra_args: {max-pods: 100}}}",
        NODE + "services: {kubelet: {config: {maxPods: 500}}}\nnetwork: {plugin: calico}",
        NODE + "pools: {unused: {kubelet: {extra_args: {max-pods: 500}}}}",
        NODE + "services: {kubelet: {config: {maxPods: 500}}, "
        "kube-controller: {extra_args: {node-cidr-mask-size: 23}}}",
    ],
)
def test_a_limit_that_fits_or_has_no_effect_passes(text):
    assert problems_of(text) == []
