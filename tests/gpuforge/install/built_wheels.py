"""Wheels as a back end leaves them, and targets and sources to go with them."""

import sys
from dataclasses import replace
from pathlib import Path

from gpuforge.facts.built_for import FILE_NAME
from gpuforge.install.source import Source
from gpuforge.pypi.wheel_file import pack_wheel
from gpuforge.toolchain import read_target
from tests.support import run, write_files


def wheel_of(tree, name="toy", version="1.0", built=None):
    """Pack the folder's files as a wheel beside it."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n\nIts café.\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
    }
    write_files(tree, files | ({f"{info}/{FILE_NAME}": built.dumps().decode()} if built else {}))
    wheel = tree.with_name(f"{tree.name}-wheel") / f"{name}-{version}-py3-none-any.whl"
    wheel.parent.mkdir(exist_ok=True)
    pack_wheel(tree, wheel)
    return wheel


def new_target(prefix):
    """Make an empty virtual environment, and return its target for an H100 with CUDA 12.8."""
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    return replace(read_target(prefix, "h100", "570"), toolkit_release=(12, 8))


def site(target):
    return target.prefix / f"lib/python{target.python_version}/site-packages"


def source_of(folder, spec, identity, **more):
    return Source(spec, folder, folder, (), (), identity, more.pop("url", Path(folder).as_uri()), **more)
