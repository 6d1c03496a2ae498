"""Builds for linux-aarch64 with the real cross compiler, and runs the results under QEMU."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from gpuforge.builders.emulation import SCRIPT, find_emulator
from gpuforge.conda import solver, tools
from tests.support import GPUFORGE, ROOT, run, unavailable, write_files

pytestmark = [pytest.mark.slow, pytest.mark.extended]
ARM = "linux-aarch64"


@pytest.fixture(autouse=True)
def emulator():
    return find_emulator(ARM) or unavailable("qemu-aarch64 is not installed; .ci/install-guest installs it")


def test_the_library_is_built_or_says_why_not_and_its_kernels_pass(tmp_path, prefix, emulator):
    command = [
        "build",
        "moeferry-src",
        "moeferry-cud*",
        "--target-platform",
        ARM,
        "-o",
        tmp_path / "dist",
        "--json",
    ]
    rows = json.loads(run(*GPUFORGE, *command, cwd=ROOT).stdout)["builds"]
    assert {"moeferry-core", "moeferry-src"} <= {row["name"] for row in rows if row["result"] == "built"}
    assert all(row["reason"] for row in rows if row["result"] == "unavailable")

    index = solver.Index([(tmp_path / "dist").as_uri(), "conda-forge"], ARM)
    solver.link(index.solve(["moeferry-core", "pytest", "numpy", "hypothesis"]), prefix, platform=ARM)
    tests = shutil.copytree(ROOT / "tests/moeferry", tmp_path / "tests")
    pip = [tools.program("uv"), "pip", "install", "--python-platform=aarch64-manylinux_2_28", "--no-deps"]
    run(
        *pip, f"--python={sys.executable}", "--target", tests, "ml_dtypes"
    )  # which conda-forge may lack for Arm
    variables = {"PREFIX": str(prefix), **emulator.variables(tmp_path)}
    emulated = ["bash", SCRIPT, prefix / "bin/python", "-m"]
    assert "cpu: usable" in run(*emulated, "moeferry", cwd=tests, env=variables).stdout
    chosen = ["-k", "numpy and (rounds or weights or strided or grouped)", "test_rows.py", "test_route.py"]
    assert " passed" in run(*emulated, "pytest", *chosen, cwd=tests, env=variables).stdout


EXTENSION = {
    "setup.py": """from setuptools import Extension, setup
setup(name="where", version="1.0", packages=["where"], ext_modules=[Extension("where._c", ["c.c"])])
""",
    "c.c": """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_c"};
PyMODINIT_FUNC PyInit__c(void) { return PyModule_Create(&module); }
""",
    "where/__init__.py": "import platform\nfrom . import _c\nassert platform.machine() == 'aarch64'\n",
}


def test_a_project_from_init_is_built_and_imported(tmp_path):
    write_files(tmp_path, EXTENSION)
    run(*GPUFORGE, "init", "-C", tmp_path, "--python", "3.13", cwd=ROOT)
    done = run(*GPUFORGE, "build", "--target-platform", ARM, "-C", tmp_path, "--json", cwd=ROOT)
    (row,) = json.loads(done.stdout)["builds"]
    assert row["subdir"] == ARM and "imported where._c" in Path(row["log"]).read_text()
