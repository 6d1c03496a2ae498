"""A kept wheel is given again for the same inputs, and for no others."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from gpuforge import api
from gpuforge.facts.built_for import BuiltFor
from gpuforge.install.store import keep, kept_wheel, last_kept_wheel
from gpuforge.toolchain import Torch, read_target
from tests.gpuforge.install.built_wheels import new_target, site, source_of, wheel_of
from tests.support import write_files

URL = "https://example.invalid/toy"


@pytest.fixture
def target(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUFORGE_CACHE", str(tmp_path / "cache"))
    return new_target(tmp_path / "env")


@pytest.fixture
def source(tmp_path):
    setup = "import os\nos.getenv('WITH_FP8'), os.getenv('MAX_JOBS')"
    write_files(tmp_path / "project", {"setup.py": setup, "toy/run.py": "os.getenv('RANK')"})
    return source_of(tmp_path / "project", "toy", "first")


def test_another_environment_gets_it_unless_an_input_differs(target, source, tmp_path):
    kept = keep(wheel_of(tmp_path / "tree"), source, target)

    assert kept_wheel(source, new_target(tmp_path / "second")) == kept
    assert not kept_wheel(replace(source, identity="edited"), target)
    changes = {
        "python_abi": "cp399",
        "torch": Torch("2.10.0", "cuda", (12, 8), True, tmp_path),
        "toolkit_release": (13, 0),
        "architectures": read_target(target.prefix, "a100", "570").architectures,
        "machine": replace(target.machine, glibc=(2, 17)),
    }
    for name, value in changes.items():
        assert not kept_wheel(source, replace(target, **{name: value})), name


def test_a_wheel_that_was_built_again_takes_the_place_of_the_first(target, source, tmp_path):
    for number in "1234":
        write_files(tmp_path / "tree", {"toy.py": number})
        assert keep(wheel_of(tmp_path / "tree"), source, target) == kept_wheel(source, target)


@pytest.mark.parametrize(
    ("variable", "matters"),
    [
        ("WITH_FP8", True),
        ("CXXFLAGS", True),
        ("TOY_DEBUG", True),
        ("MAX_JOBS", False),
        ("RANK", False),
        ("TOY_BLOCK_THREADS", True),
        ("NVCC_THREADS", False),
    ],
)
def test_a_variable_counts_if_the_build_may_read_it(target, source, tmp_path, monkeypatch, variable, matters):
    keep(wheel_of(tmp_path / "tree"), source, target)
    monkeypatch.setenv(variable, "17")
    assert (kept_wheel(source, target) is None) == matters


def test_a_variable_counts_if_a_build_file_above_the_project_reads_it(target, source, tmp_path, monkeypatch):
    write_files(tmp_path, {"CMakeLists.txt": "set(FP4 $ENV{WITH_FP4})"})
    keep(wheel_of(tmp_path / "tree"), replace(source, top_folder=tmp_path), target)
    monkeypatch.setenv("WITH_FP4", "1")
    assert not kept_wheel(source, target)


def test_it_needs_the_numpy_and_the_conda_libraries_that_it_was_built_with(target, source, tmp_path):
    built = BuiltFor(packages={"numpy": "1"}, environment_libraries=("libx.so",))
    kept = keep(wheel_of(tmp_path / "tree", built=built), source, target)
    metadata = "numpy-0.dist-info/METADATA"
    write_files(site(target), {metadata: "Name: numpy\nVersion: 1.26.4\n"})
    assert not kept_wheel(source, target)
    (target.prefix / "lib/libx.so").touch()
    assert kept_wheel(source, target) == kept
    write_files(site(target), {metadata: "Name: numpy\nVersion: 2.0.0\n"})
    assert not kept_wheel(source, target)


def test_with_no_network_a_requirement_gets_the_highest_version_that_an_index_gave(target, source, tmp_path):
    kept = {}
    for version, spec in {"1.10": "Toy>=1", "1.9": "toy==1.9", "2.0": f"git+{URL}", "3.0": "./toy"}.items():
        wheel = wheel_of(tmp_path / version, version=version)
        kept[version] = keep(wheel, replace(source, spec=spec, identity=version), target)

    assert last_kept_wheel("toy", target) == kept["1.10"]
    assert last_kept_wheel("TOY[extra] <1.10", target) == kept["1.9"]
    assert not last_kept_wheel("toy>=2", target) and not last_kept_wheel("other", target)


def test_with_no_network_a_branch_gets_the_commit_that_it_had_last(target, source, tmp_path):
    branch = f"git+{URL}@main"
    sources = [replace(source, spec=branch, url=URL, identity=c * 40, commit=c * 40) for c in "ab"]
    old, new = (keep(wheel_of(tmp_path / moved.commit), moved, target) for moved in sources)

    assert last_kept_wheel(f"toy @ {branch}", target) == new
    assert last_kept_wheel(f"git+{URL}@{'a' * 40}", target) == old
    assert not last_kept_wheel(f"git+{URL}@other", target)
    kept_wheel(sources[0], target)  # the branch has been reset
    assert last_kept_wheel(branch, target) == old


def test_a_damaged_wheel_counts_as_absent_and_installs_at_once_share_its_repair(target, source, tmp_path):
    wheel = wheel_of(tmp_path / "tree")
    kept = keep(wheel, source, target)
    kept.write_bytes(wheel.read_bytes()[:-9])
    assert not kept_wheel(source, target)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: keep(wheel, source, target), range(4))) == {kept}
    assert kept_wheel(source, target).read_bytes() == wheel.read_bytes()


def test_clean_shows_kept_wheels_and_frees_those_that_nothing_uses(target, source, tmp_path, monkeypatch):
    kept = keep(wheel_of(tmp_path / "tree"), source, target)
    (part,) = api.clean().parts
    assert part.name == "kept-wheels" and part.size > kept.stat().st_size

    monkeypatch.setattr(time, "time", lambda: 4e9)
    assert api.clean().removed == (kept.parent,) and not kept_wheel(source, target)
