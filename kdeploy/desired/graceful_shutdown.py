"""Graceful node shutdown: the kubelet asks logind to delay a shutdown until the node's pods have ended."""

import re
from contextlib import suppress
from math import ceil

from kdeploy.config import syntax
from kdeploy.config.services import Kubelet

_PERIOD = "shutdownGracePeriod"
_CRITICAL_PERIOD = "shutdownGracePeriodCriticalPods"
_BY_PRIORITY = "shutdownGracePeriodByPodPriority"
# Ordinary pods get the difference, which is a pod's default terminationGracePeriodSeconds.
_DEFAULTS = {_PERIOD: "45s", _CRITICAL_PERIOD: "15s"}
# What unattended-upgrades asks of logind. Our drop-in overrides its file, so it must not give less.
_MIN_DELAY_SECONDS = 30


def kubelet_settings(kubelet: Kubelet) -> dict[str, str]:
    """Return the default grace periods, or nothing where the user's settings decide them.

    The kubelet refuses to start with both kinds of period, or with a period while the feature gate is off.
    """
    has_drop_ins = "config-dir" in kubelet.extra_args or "config-dir" in kubelet.extra_args_array
    is_set_by_user = has_drop_ins or kubelet.config.keys() & {_PERIOD, _CRITICAL_PERIOD, _BY_PRIORITY}
    return {} if is_set_by_user or not _is_gate_on(kubelet) else dict(_DEFAULTS)


def logind_drop_in(kubelet: Kubelet) -> str:
    """Return the logind settings that allow a delay as long as the kubelet's grace periods, ours or the user's."""
    settings = kubelet_settings(kubelet) | kubelet.config
    seconds = 0.0
    with suppress(ValueError, TypeError, AttributeError):  # the kubelet names a bad value when it is tried
        groups = kubelet.config.get(_BY_PRIORITY) or ()
        seconds = sum(group.get("shutdownGracePeriodSeconds", 0) for group in groups)
        seconds = seconds or syntax.seconds(str(settings.get(_PERIOD, "0")))
    delay = f"InhibitDelayMaxSec={max(ceil(seconds), _MIN_DELAY_SECONDS)}\n" if seconds else ""
    return f"[Login]\n{delay}"


def _is_gate_on(kubelet: Kubelet) -> bool:
    """Return whether the user's settings leave the GracefulNodeShutdown feature gate on."""
    configured = kubelet.config.get("featureGates")
    gates = dict(configured) if isinstance(configured, dict) else {}
    flags = (kubelet.extra_args.get("feature-gates", ""), *kubelet.extra_args_array.get("feature-gates", ()))
    for name, value in re.findall(r"(\w+)\s*=\s*(\w+)", ",".join(flags)):
        gates[name] = value.lower() in ("true", "t", "1")
    return bool(gates.get("GracefulNodeShutdown", gates.get("AllBeta", True)))
