"""Checks that the installed SYCL plugin finds the CPU's OpenCL device."""

import os

os.environ["ONEAPI_DEVICE_SELECTOR"] = "opencl:cpu"

import moeferry

plugin = moeferry.plugins()["xpu"]
print(plugin)
assert plugin.usable and plugin.architectures == ("spir64",), plugin.reason
assert plugin.version == moeferry.__version__, f"the plugin is {plugin.version}, not {moeferry.__version__}"
