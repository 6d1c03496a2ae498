"""Checks the installed RDMA plugin, with or without a device."""

import re

import numpy as np

import moeferry

plugin = moeferry.plugins()["rdma"]
print(plugin)

assert plugin.path, f"the plugin did not load: {plugin.reason}"
assert plugin.version == moeferry.__version__, f"the plugin is {plugin.version}, not {moeferry.__version__}"
try:
    with moeferry.Group(0, 1, transport="rdma") as group:
        x = np.ones((2, 8), np.float32)
        out = group.combine(*group.dispatch(x, np.array([[0], [1]]), 2))
except moeferry.PluginError as error:
    assert not plugin.usable and plugin.reason[:100] in str(error), error
    answers = r"no RDMA device \(ibverbs: |is down|has no GID|memlock|cannot be opened|neither|ibverbs cannot"
    assert re.search(answers, plugin.reason), plugin.reason
else:
    assert plugin.usable and group.transport == "rdma" and (out == x).all(), (plugin, out)
