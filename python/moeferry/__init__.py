"""Moves Mixture-of-Experts tokens to their experts and back, on the CPU and on CUDA and ROCm GPUs.

layout = moeferry.route(topk_ids, num_experts)
rows = moeferry.dispatch(x, layout)
out = moeferry.combine(experts(rows), layout, weights)
"""

from moeferry import _hip, _native
from moeferry._group import Group, Handle
from moeferry._native import GroupError, PluginError
from moeferry._ops import Layout, combine, dispatch, route
from moeferry._plugins import Plugin, plugins

__all__ = [
    "Group",
    "GroupError",
    "Handle",
    "Layout",
    "Plugin",
    "PluginError",
    "combine",
    "dispatch",
    "plugins",
    "route",
]
__version__: str = _native.version()

_hip.prefer_torchs_runtime()
