"""The values that a build gives a project's switch, as the project's own code sees them."""

import sys

import pytest

from gpuforge.errors import BadInput
from gpuforge.facts.parts import PART_NAMED
from gpuforge.probe.observation import Folders, observe
from gpuforge.split.switch_variants import script_with
from gpuforge.split.switches import Switch, find_switch, named_switch, parse_switches
from tests.support import ROOT, run

MPI = PART_NAMED["mpi"]


def options_of_setup_py(folder):
    """Run setup.py as a dry build's Python would, and return the options that it has read."""
    (folder / "records").mkdir()
    env = {"PROBE": folder, "SRC_DIR": folder, "PYTHONPATH": ROOT / "gpuforge/probe/helpers"}
    run(sys.executable, "-Bc", "import runpy, probe_watch; runpy.run_path('setup.py')", cwd=folder, env=env)
    folders = Folders(folder, folder, folder, folder, folder / "records")
    return observe(folders, True, folder / "log", [], [], []).options


@pytest.mark.parametrize(
    "condition",
    [
        "os.environ.get('USE_MPI')",
        "'USE_MPI' in os.environ",
        "not os.getenv('NO_MPI')",
        "os.getenv('USE_MPI') != '0'",
        "int(os.getenv('USE_MPI', '1'))",
        "os.getenv('HALVE_MPI', 'ON') == 'ON'",
    ],
)
@pytest.mark.parametrize("before", ["", "export USE_MPI=1 NOTE='USE_MPI=1'\n"])
def test_setup_py_sees_the_switch_on_and_off(tmp_path, condition, before):
    (tmp_path / "setup.py").write_text(f"import os\nprint(bool({condition}))\n")
    switch = find_switch(options_of_setup_py(tmp_path), MPI)
    script = script_with(f"#!/bin/bash\nset -u\n{before}{sys.executable} setup.py\n", switch)
    runs = (
        run("bash", "-c", script, cwd=tmp_path, env={switch.name: value}) for value in (switch.on, switch.off)
    )
    assert [done.stdout.strip() for done in runs] == ["True", "False"]


def test_a_switch_that_is_not_named_after_its_part_can_be_given(tmp_path):
    (tmp_path / "setup.py").write_text(
        "import os\nos.getenv('BUILD_POOL', 'ON'), os.getenv('NO_POOL', 'OFF')\n"
    )
    options = options_of_setup_py(tmp_path)
    assert not find_switch(options, MPI)
    assert named_switch(options, MPI, "BUILD_POOL") == Switch(MPI, "BUILD_POOL", False, "ON", "OFF")
    assert named_switch(options, MPI, "NO_POOL") == Switch(MPI, "NO_POOL", False, "OFF", "ON")
    with pytest.raises(BadInput, match="no switch BUILD_POL") as error:
        named_switch(options, MPI, "BUILD_POL")
    assert "Did you mean BUILD_POOL?" in error.value.fix
    assert parse_switches(["MPI = BUILD_POOL"]) == {"mpi": "BUILD_POOL"}
    for word, cause in (("BUILD_POOL", "not PART=OPTION"), ("grpc=X", "not a part")):
        with pytest.raises(BadInput, match=cause):
            parse_switches([word])


def test_the_scripts_own_cmake_option_is_replaced():
    switch = Switch(MPI, "WITH_MPI", is_cmake=True, on="ON", off="OFF")
    assert (
        script_with("cmake $CMAKE_ARGS -DWITH_MPI=${ON}", switch) == "cmake $CMAKE_ARGS -DWITH_MPI=$WITH_MPI"
    )
