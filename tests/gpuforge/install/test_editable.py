"""The edit loop of `install -e`, with the real toolchain and backend."""

from uuid import uuid4

import pytest

from gpuforge.util.cache import cache_folder
from tests.gpuforge.install.built_wheels import new_target
from tests.support import GPUFORGE, ROOT, run, write_files

SETUP = """from setuptools import Extension, setup
setup(name="looped", version="1", packages=["looped"], ext_modules=[Extension("looped.c", ["m.c", "v.c"])])
"""
MODULE = """#include <Python.h>
int value(void);
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "c"};
PyMODINIT_FUNC PyInit_c(void) {
  PyObject *made = PyModule_Create(&module);
  PyModule_AddIntConstant(made, "value", value());
  return made;
}
"""


@pytest.mark.slow
@pytest.mark.extended
def test_a_python_edit_needs_no_command_and_a_native_one_compiles_one_unit(tmp_path):
    project, target = tmp_path / "looped", new_target(tmp_path / "env")
    files = {"setup.py": SETUP, "m.c": MODULE, "v.c": "int value(void) { return 1; }"}
    write_files(project, files | {"looped/__init__.py": "from looped.c import value"})

    def install():
        words = ["install", "-e", ".", "-p", target.prefix, "--gpu", "none"]
        run(*GPUFORGE, *words, cwd=project, env={"PYTHONPATH": ROOT})

    def value():
        return run(
            target.python, "-B", "-c", "import looped; print(looped.value)", cwd=target.prefix
        ).stdout.strip()

    install()
    write_files(project, {"looped/__init__.py": "from looped import c\nvalue = c.value * 10"})
    assert value() == "10"

    # The compiler cache must not know this edit from an earlier run.
    write_files(project, {"v.c": f"int value(void) {{ return 2; }} int run_{uuid4().hex};"})
    install()
    assert value() == "20"
    logs = cache_folder().glob("builds/looped-*/compiles.log")
    compiles = max(logs, key=lambda log: log.stat().st_mtime).read_text().split()
    assert (compiles.count("cache_miss"), compiles.count("preprocessed_cache_hit")) == (1, 1)
