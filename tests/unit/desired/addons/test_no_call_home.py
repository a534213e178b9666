"""The add-ons that would report usage or look for updates are told not to."""

import pytest

from tests.unit.desired.addons.helpers import STATIC, addons_of, cache_upstream, container, variables


@pytest.mark.parametrize("plugin", ["canal", "calico"])
def test_calico_reports_no_usage(plugin):
    cache_upstream()
    calico_node = container(addons_of(f"network: {{plugin: {plugin}}}")[plugin], "calico-node")
    assert variables(calico_node)["FELIX_USAGEREPORTINGENABLED"] == "false"


@pytest.mark.parametrize("settings", ["", "ingress: {extra_args: {log.level: DEBUG}}"])
def test_traefik_reports_no_usage_and_looks_for_no_update(settings):
    arguments = container(addons_of(STATIC + settings)["ingress"], "traefik")["args"]
    assert {"--global.checknewversion=false", "--global.sendanonymoususage=false"} <= set(arguments)
