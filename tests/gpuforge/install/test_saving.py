"""Saved wheels lie side by side, in a folder that pip and uv can read."""

import sys

import pytest

from gpuforge.errors import BadInput
from gpuforge.facts.built_for import BuiltFor
from gpuforge.install.saving import save_index
from gpuforge.pypi.uv import uv_command
from tests.gpuforge.install.built_wheels import wheel_of
from tests.support import run, write_files


def _wheel(tree, torch, text="", version="1.0"):
    write_files(tree, {"toy.py": f"{torch}{text}", f"toy-{version}.data/data/said": ""})
    built = BuiltFor(torch=torch, backend="cuda", toolkit="12.8", architectures=("sm_80", "sm_90"))
    return wheel_of(tree, version=version, built=built)


def test_no_wheel_replaces_another_and_none_is_saved_twice(tmp_path):
    wheels = [
        _wheel(tmp_path / "a", "2.9"),
        _wheel(tmp_path / "b", "2.10"),
        _wheel(tmp_path / "c", "2.10", "edited"),
        _wheel(tmp_path / "d", "2.9", version="1.0+own"),
        _wheel(tmp_path / "e", "2.10", version="1.0+own"),
        wheel_of(tmp_path / "f", "plain"),
    ]
    saved = [*save_index(wheels[:2], tmp_path / "out"), *save_index(wheels[2:], tmp_path / "out")]

    assert [path.name.removesuffix("-py3-none-any.whl") for path in saved] == [
        "toy-1.0+cu128.torch2.9.sm80.sm90",
        "toy-1.0+cu128.torch2.10.sm80.sm90",
        "toy-1.0+cu128.torch2.10.sm80.sm90-1",
        "toy-1.0+own",
        "toy-1.0+own-1",
        "plain-1.0",
    ]
    assert save_index(wheels, tmp_path / "out") == save_index(saved, tmp_path / "out") == saved
    assert sorted(saved) == sorted((tmp_path / "out").glob("*.whl"))


@pytest.mark.slow
@pytest.mark.parametrize(("installer", "flag"), [("pip", "--index-url"), ("uv", "--index-url"), ("uv", "-f")])
def test_installers_take_the_latest_wheel_with_the_label(tmp_path, installer, flag):
    out = tmp_path / "saved wheels"
    builds = [("2.9", ""), ("2.9", " edited"), ("2.10", "")]
    save_index([_wheel(tmp_path / str(number), *build) for number, build in enumerate(builds)], out)

    command = ["pip", "install"] if installer == "pip" else uv_command("pip", "install", "-p", sys.executable)
    flags = [flag, out.as_uri(), *(["--no-index"] if flag == "-f" else []), "--target", tmp_path / "site"]
    run(*command, *flags, "--no-cache-dir", "toy==1.0+cu128.torch2.9.sm80.sm90")
    assert (tmp_path / "site/toy.py").read_text() == "2.9 edited"


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(BadInput, match="cannot save the wheels in"):
        save_index([wheel_of(tmp_path / "tree")], tmp_path / "out")
    assert (tmp_path / "out").read_text() == "mine"
