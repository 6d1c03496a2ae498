"""Imports each top-level module that a package installed: python test_imports.py PACKAGE."""

import importlib
import json
import re
import sys
from pathlib import Path

# Projects install these by accident, and they import tools that users do not need.
NOT_FOR_USERS = re.compile(
    r"(tests?|testing|bench|benchmarks?|benchmarking|examples?|docs?|scripts|tools|setup)"
)
NO_GPU = re.compile(
    r"libcuda\.so|libnvidia-ml\.so|no NVIDIA driver|driver version is insufficient|No \w+ GPUs"
)
MODULE = re.compile(r".*?site-packages/(\w+)(/__init__\.py|\.py|\.(cpython-[\w-]+|abi3)\.so)")


def installed_modules(package: str) -> list[str]:
    records = (json.loads(path.read_bytes()) for path in Path(sys.prefix, "conda-meta").glob("*.json"))
    by_name = {record["name"]: record for record in records}
    names = {found[1] for file in by_name[package]["files"] if (found := MODULE.fullmatch(file))}
    own = sorted(name for name in names if not NOT_FOR_USERS.fullmatch(name))
    # An extension finds torch's libraries only once torch has loaded them.
    return ["torch", *own] if "pytorch" in by_name else own


for module in installed_modules(sys.argv[1]):
    try:
        importlib.import_module(module)
    except Exception as error:
        if not NO_GPU.search(str(error)):
            raise
        print(f"{module} is not tested, because it needs a GPU to be imported: {error}")
    else:
        print(f"imported {module}")
