"""A module that conda has only for another back end."""

from types import SimpleNamespace

import pytest

from gpuforge.fix.causes import Cause
from gpuforge.fix.missing_files import for_missing_file
from gpuforge.recipes.yaml_text import CannotEdit
from gpuforge.split.original import read_original
from gpuforge.split.package_tests import load_test_options

RECIPE = """\
context:
  backend: rocm
package:
  name: ${{ name }}
tests:
  - script: python test_loads.py ${{ name }}  # mine
"""


def test_the_load_test_goes_without_it_for_that_back_end_and_a_split_keeps_that(tmp_path):
    failed = SimpleNamespace(backend="rocm", build=SimpleNamespace(recipe=tmp_path / "recipe.yaml"))
    remedy = for_missing_file(failed, Cause("module", "cupy", in_test=True))
    assert "users must install with pip" in remedy.action
    changed = remedy.edit.change(RECIPE)
    option = ' ${{ "--from-pip=cupy" if backend == "rocm" }}'
    assert changed == RECIPE.replace("  # mine", f"{option}  # mine")
    assert load_test_options(read_original(changed, SimpleNamespace(name="x"), "recipe.yaml")) == option
    with pytest.raises(CannotEdit):
        remedy.edit.change(changed)
