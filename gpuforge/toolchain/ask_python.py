"""Prints the facts of the Python that runs it, as JSON. That may be an old one, and it has no gpuforge."""

import importlib.util
import json
import os
import sys
import sysconfig

del sys.path[0]  # this file's folder
torch = importlib.util.find_spec("torch")
facts = {
    "prefix": sys.prefix,
    "base_prefix": sys.base_prefix,
    "version": "{}.{}".format(*sys.version_info),
    "full_version": "{}.{}.{}".format(*sys.version_info),
    "abiflags": sys.abiflags,
    "headers": sysconfig.get_path("include"),
    "path": [folder for folder in sys.path if os.path.isdir(folder)],  # noqa: PTH112 (pathlib is slow to load)
    "torch": torch and torch.origin,
}
json.dump(facts, sys.stdout)
