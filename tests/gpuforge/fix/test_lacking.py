"""Advice where the channels, the toolkit's release or the checkout lack something."""

import pytest

from gpuforge.conda.channel import Channel
from gpuforge.fix.causes import find_causes
from gpuforge.fix.search import find_provider
from gpuforge.fix.submodules import for_submodules
from tests.gpuforge.binaries import conda
from tests.gpuforge.fix.test_fixer import RECIPE, needs, offer
from tests.support import commit_all, write_files


def advice(toy):
    return toy.report("build", "toy-base", status=1)["toy-base"]["advice"]


def test_every_lacking_requirement_is_named_at_once(toy):
    offer(toy, "frob", "include/frob.h")
    wanted = "    requirements:\n      host: [frob, pciutils, absent]\n      run: [gone >=2]\n"
    toy.edit(RECIPE, "    about:", f"{wanted}    about:")
    (remedy,) = advice(toy)
    assert remedy["cause"].endswith("has none of these: pciutils (for libpci), absent, gone >=2")


def require(toy, *specs):
    """Give toy-base these requirements in host and in run, and return the recipe's lines."""
    items = "".join(f"        - {spec}\n" for spec in specs)
    toy.edit(RECIPE, "    about:", f"    requirements:\n      host:\n{items}      run:\n{items}    about:")
    return (toy.root / RECIPE).read_text().splitlines()


@pytest.mark.parametrize(
    ("pin", "nearest"), [("1.2", "1.2.*"), ("1.3", "1.10.*"), ("1.4.0", "1.10.*"), ("3.0", "2.0.*")]
)
def test_an_exact_pin_that_cannot_be_met_gets_the_nearest_release_that_installs(toy, pin, nearest):
    releases = {"1.2.3": [], "1.4.0": ["absent"], "1.10.1": [], "2.0": []}
    for version, depends in releases.items():
        Channel(toy.upstream).add(conda({"frob": b"x"}, "frob", depends, toy.root.parent, version=version))
    lines = require(toy, f"frob =={pin}")
    first = lines.index(f"        - frob =={pin}") + 1
    (remedy,) = toy.report("build", "--fix", "toy-base", status=1)["toy-base"]["advice"]
    assert remedy["action"].endswith(f"write frob {nearest} in {RECIPE} (lines {first} and {first + 2})")
    assert (toy.root / RECIPE).read_text().splitlines() == lines


def test_a_pin_that_conflicts_with_another_requirement_is_named(toy):
    for name, version, depends in (("frob", "1.0", []), ("frob", "2.0", []), ("user", "1", ["frob >=2"])):
        Channel(toy.upstream).add(conda({name: b"x"}, name, depends, toy.root.parent, version=version))
    require(toy, "frob ==1.0", "user")
    (remedy,) = advice(toy)
    assert "write frob 2.0.* in" in remedy["action"]


def test_a_run_requirement_that_only_pip_has_comes_with_the_files_that_import_it(toy):
    toy.write("halve/trace.py", "from pip_only import Trace\n")
    toy.write("tests/check.py", "import pip_only\n")
    wanted = "    requirements:\n      host: [absent]\n      run:\n        - pip-only ==1\n"
    toy.edit(RECIPE, "    about:", f"{wanted}    about:")
    (remedy,) = advice(toy)
    assert f"to do without pip-only, delete it from {RECIPE} (line " in remedy["action"]
    assert remedy["action"].endswith("with pip, as it is imported by halve/trace.py")


def test_a_draft_gets_one_command_that_moves_its_pins_and_leaves_out_what_no_channel_has(toy):
    Channel(toy.upstream).add(conda({"frob": b"x"}, "frob", (), toy.root.parent, version="1.10.1"))
    toy.write("variants/.init-recipe.json", "{}")
    toy.edit(RECIPE, "    about:", "    requirements:\n      run: [frob ==1.3, pip-only ==1]\n    about:")
    command = "gpuforge init --update --override 'frob 1.10.*' --override pip-only=none"
    assert advice(toy)[-1]["action"].endswith(f"run {command}")


def test_a_part_of_the_machines_toolkit_is_not_taken_from_a_channel(toy, tmp_path):
    offer(toy, "rccl", "lib/cmake/rccl/rccl-config.cmake")
    sdk = write_files(tmp_path / "kit", {".info/version": "7.2.4\n"})
    error = 'CMake Error at a:1:\n  Could not find a package configuration file provided by "rccl"'
    toy.only('cat "$RECIPE_DIR/error" >&2; exit 1')
    toy.write("recipe/error", f"{error}\n")
    toy.write("variants/site.yaml", f'variant_sdk: ["{sdk}"]\nrocm_version: ["7.2"]\n')
    toy.edit(RECIPE, "package:", "about:\n  summary: For ${{ rocm_version }}\npackage:")
    before = (toy.root / RECIPE).read_text()
    (row,) = toy.report("build", "--fix", status=1).values()
    assert row["advice"][0]["action"].startswith(f"install rccl in the SDK at {sdk}")
    assert (toy.root / RECIPE).read_text() == before


def test_a_function_of_a_later_toolkit_and_a_crate_are_explained(toy):
    lines = [
        "k.cpp:1:1: error: use of undeclared identifier 'hipMemGetHandleForAddressRange'",
        "k.cpp:2:1: error: use of undeclared identifier 'typo'",
        "k.cpp:3:1: error: 'HIP_R_FROB' was not declared in this scope",
        "error: no matching package named `frob` found",
    ]
    toy.write("core/Cargo.toml", "")
    needs(toy, "never", "\n".join(lines))
    crate, function, constant = advice(toy)
    assert constant["cause"] == "no header declares HIP_R_FROB"
    assert crate["action"] == "run cargo vendor --manifest-path=core/Cargo.toml fetched/crates"
    assert function["cause"] == "the code calls hipMemGetHandleForAddressRange, which needs ROCm 7.0 or later"


def test_a_library_that_cargo_failed_to_build_is_not_looked_for_in_the_channels(toy):
    lines = [
        "error: failed to run custom build command for `frob v1.0.0`",
        "ld: cannot find -lhalve_core: No such file or directory",
    ]
    toy.write("core/Cargo.toml", '[package]\nname = "halve-core"\n')
    needs(toy, "never", "\n".join(lines))
    (remedy,) = advice(toy)
    assert remedy["cause"] == "cargo could not build the crate frob"


def test_protobuf_is_pinned_to_the_generation_that_cmakes_module_knows(toy):
    pins = (toy.root / "variants/pins.yaml").read_text()
    toy.write("variants/pins.yaml", f'{pins}libgrpc:\n  - "1.80"\nlibprotobuf:\n  - "6.33.5"\n')
    toy.edit(RECIPE, "summary: The base", "summary: The base ${{ libprotobuf }} ${{ libgrpc }}")
    needs(toy, "never", "CMake Error at a:1:\n  Targets not yet defined: protobuf::libupb")
    said = toy.run("build", "--fix", "toy-base", status=1).stderr
    assert "fix variants/pins.yaml: pin libgrpc 1.54, libprotobuf 3.21, because" in said


def test_a_submodule_that_the_project_changes_must_be_checked_out(tmp_path):
    modules = [f'[submodule "{name}"]\npath = deps/{name}\nurl = ../{name}\n' for name in ("spdlog", "odd")]
    error = 'CMake Error:\n  Cannot specify compile options for target "spdlog" which is not built by\n'
    write_files(tmp_path, {".gitmodules": "".join(modules), "log": f"{error}  this project."})
    commit_all(tmp_path)
    (remedy,) = for_submodules(tmp_path, find_causes(tmp_path / "log"), tmp_path / "log")
    assert remedy.action == "run git submodule update --init --recursive deps/spdlog"


@pytest.mark.parametrize(
    ("error", "blamed"),
    [
        ("k.c:1:1: error: expected ';'\ncc -Ideps/odd/include -isystem /work/deps/odd -c k.c", None),
        ("ModuleNotFoundError: No module named 'absent'", None),
        ("k.c:1:10: fatal error: oddity.h: No such file or directory", None),
        ("-- deps/odd is empty, skipping it\nerror: the docs are broken", None),
        ("k.c:1:10: fatal error: odd/odd_math.h: No such file or directory", "deps/odd"),
        ("make: *** No rule to make target 'deps/odd/a.c', needed by 'a.o'.  Stop.", "deps/odd"),
        ("CMake Error at a:1:\n  The source directory\n  /work/docs\n  does not contain a", "docs"),
    ],
)
def test_a_submodule_is_blamed_only_if_the_error_shows_it(tmp_path, error, blamed):
    modules = [f'[submodule "{path}"]\npath = {path}\nurl = ../{path}\n' for path in ("deps/odd", "docs")]
    write_files(tmp_path, {".gitmodules": "".join(modules), "log": error})
    remedies = for_submodules(tmp_path, find_causes(tmp_path / "log"), tmp_path / "log")
    assert [remedy.action.split("--recursive ")[1] for remedy in remedies] == ([blamed] if blamed else [])


def offer_releases(toy, versions, having):
    for version in versions:
        files = {"site-packages/pkg_resources/__init__.py" if version in having else "other": b"x"}
        Channel(toy.upstream).add(conda(files, "setuptools", (), toy.root.parent, version=version))


@pytest.mark.parametrize(
    ("having", "spec"),
    [
        (["9.0", "80.9", "80.10.2"], "setuptools <81"),
        (["9.0", "80.9"], "setuptools <80.10"),
        (["9.0"], "setuptools <10"),
        (["80.10.2", "82.0"], "setuptools <82.0.1"),
        (["84.0"], "setuptools"),
        ([], None),
    ],
)
def test_a_file_that_new_releases_have_dropped_gives_a_bound(toy, having, spec):
    offer_releases(toy, ["9.0", "80.9", "80.10.2", "82.0", "82.0.1", "83.0", "84.0"], having)
    provider = find_provider("module", "pkg_resources", [toy.upstream.as_uri()], "linux-64", [])
    assert (provider and provider.spec) == spec


def test_the_bound_is_added_where_the_package_is_already_in_host(toy):
    offer_releases(toy, ["80.9", "82.0"], ["80.9"])
    require(toy, "setuptools")
    needs(toy, "site-packages/pkg_resources", "ModuleNotFoundError: No module named 'pkg_resources'")
    assert toy.build("--fix", "toy-base") == {"toy-base": "built"}
    assert "setuptools <81" in (toy.root / RECIPE).read_text()


def test_a_run_requirement_that_does_not_solve_is_reported_before_any_build(toy):
    toy.edit(RECIPE, "        - __cuda\n", "        - __cuda\n        - absent >=2\n")
    rows = toy.report("build", status=1)
    assert rows["toy-base"]["result"] == "skipped"
    assert rows["toy-gpu/cuda129"]["advice"][0]["cause"].endswith("has no absent >=2 that fits")


def test_a_run_requirement_may_need_an_output_that_is_not_built_yet(toy):
    offer(toy, "plugin", "share/plugin", depends=["toy-base"])
    toy.edit(RECIPE, "        - __cuda\n", "        - __cuda\n        - plugin\n")
    assert set(toy.build("cuda129").values()) == {"built"}


def test_what_only_the_built_package_shows_to_be_uninstallable_is_refused_by_the_audit(toy):
    offer(toy, "plugin", "share/plugin", depends=["toy-base >=9"])
    toy.edit(RECIPE, "    about:", "    requirements:\n      run: [plugin]\n    about:")
    assert "error uninstallable" in toy.run("build", "toy-base", status=1).stderr


def test_a_run_requirement_must_solve_beside_the_variants_python(toy):
    for version in ("3.11", "3.12"):
        Channel(toy.upstream).add(
            conda({"share/python": b"x"}, "python", (), toy.root.parent, version=version)
        )
    offer(toy, "frob", "share/frob", depends=["python 3.11.*"])
    toy.only("true", requirements={"host": ["python"], "run": ["python", "frob"]})
    toy.write("variants/old.yaml", 'python: ["3.11"]\n')
    toy.write("variants/new.yaml", 'python: ["3.12"]\n')
    rows = toy.report("build", "--keep-going", status=1)
    assert rows["one/old"]["result"] == "built"
    assert "run requirements do not solve" in rows["one/new"]["reason"]
