"""Checks an installed GPU plugin, with or without a GPU: plugin.py cuda '80-real;90'"""

import sys

import moeferry


def code_for(backend: str, cmake_name: str) -> list[str]:
    if backend == "rocm":
        return [cmake_name]
    number, _, kind = cmake_name.partition("-")
    prefixes = {"real": ["sm"], "virtual": ["compute"], "": ["sm", "compute"]}[kind]
    return [f"{prefix}_{number}" for prefix in prefixes]


backend, cmake_list = sys.argv[1:]
expected = tuple(code for name in cmake_list.split(";") for code in code_for(backend, name))
plugin = moeferry.plugins()[backend]
print(plugin)

assert plugin.path, f"the plugin did not load: {plugin.reason}"
assert plugin.version == moeferry.__version__, f"the plugin is {plugin.version}, not {moeferry.__version__}"
assert plugin.architectures == expected, f"it is built for {plugin.architectures}, not {expected}"
assert plugin.usable or plugin.reason.startswith(("there is no device", "there is no driver")), plugin.reason
