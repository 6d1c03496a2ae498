"""The build backend. It differs from scikit-build-core's only in the options that it hands over."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

from _build.parts import choose_parts
from _moeferry_toolkits import ToolkitError, build_table, switch

# CMake reads these once, and then keeps what it found.
_CACHED = (
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "LDFLAGS",
    "CUDAFLAGS",
    "CUDAHOSTCXX",
    "HIPFLAGS",
    "CMAKE_ARGS",
    "CMAKE_PREFIX_PATH",
    "CONDA_PREFIX",
)


def _build(
    hook: Callable[..., str], folder: str, given: Mapping[str, Any] | None, metadata: str | None
) -> str:
    settings = dict(given or {})
    # CMake would mix the system's libraries with those of a conda environment, which do not load together.
    if Path(sys.base_prefix, "conda-meta").is_dir():
        prefixes = (os.environ.get("CMAKE_PREFIX_PATH"), sys.base_prefix)
        os.environ["CMAKE_PREFIX_PATH"] = os.pathsep.join(filter(None, prefixes))
    try:
        if switch("MOEFERRY_SYSTEM_LIBRARY", os.environ.get("MOEFERRY_SYSTEM_LIBRARY", "")):
            return hook(folder, settings | {"cmake.define.MOEFERRY_SYSTEM_LIBRARY": "ON"}, metadata)
        defines, table = choose_parts(
            {
                key.removeprefix("cmake.define."): value
                for key, value in settings.items()
                if key.startswith("cmake.define.")
            }
        )
    except ToolkitError as error:
        sys.exit(f"error: {error}")
    # A build folder that is kept holds one folder for each set of options, so none is ever stale.
    if kept := settings.get("build-dir") or os.environ.pop("SKBUILD_BUILD_DIR", None):
        key = [defines, table, settings, sys.executable, *map(os.environ.get, _CACHED)]
        settings["build-dir"] = str(Path(kept, hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]))
    defines["MOEFERRY_SOURCE_BUILD"] = json.dumps(table).replace(";", "\\u003b")  # which CMake would split at
    wheel = hook(
        folder, settings | {f"cmake.define.{name}": value for name, value in defines.items()}, metadata
    )
    print(build_table(table))
    return wheel


def build_wheel(  # type: ignore[no-redef]
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    return _build(build.build_wheel, wheel_directory, config_settings, metadata_directory)


def build_editable(  # type: ignore[no-redef]
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    return _build(build.build_editable, wheel_directory, config_settings, metadata_directory)
