"""A feature that the variant's GPUs lack, and that the project has an option for."""

from types import SimpleNamespace

import pytest

from gpuforge.fix import features
from gpuforge.fix.causes import Cause
from gpuforge.gpu.registry import vendor_of
from gpuforge.probe.options import Option
from tests.support import run

SCRIPT = 'options=(-DCMAKE_BUILD_TYPE=Release)\necho "${options[@]:1}"\n'


@pytest.fixture
def remedy_with(monkeypatch, tmp_path):
    output = SimpleNamespace(variant={"rocm_archs": "gfx950;gfx1201"})
    build = SimpleNamespace(output=output, recipe=tmp_path / "recipe.yaml")
    failed = SimpleNamespace(toolkit=vendor_of("rocm").toolkit, build=build)

    def remedy(**values):
        options = [Option("cmake", name, value) for name, value in values.items()]
        monkeypatch.setattr(features, "observe_build", lambda _: SimpleNamespace(options=options))
        return features.for_absent_feature(failed, Cause("feature", "fnuz"))

    return remedy


def test_its_option_is_turned_off_only_for_those_gpus(remedy_with):
    script = remedy_with(USE_FNUZ_FP8="ON", USE_IB="ON").edit.change(SCRIPT)
    for archs, flags in (("gfx950;gfx1201", "-DUSE_FNUZ_FP8=OFF"), ("gfx942", "")):
        assert run("bash", "-c", script, env={"ROCM_ARCHS": archs}).stdout.strip() == flags


def test_without_one_such_option_there_is_only_advice(remedy_with):
    assert not remedy_with(USE_FNUZ="OFF").edit
    assert not remedy_with(A_FNUZ="ON", B_FNUZ="ON").edit
