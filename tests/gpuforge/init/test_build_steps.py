"""Steps of the build.sh that `init` writes, each run alone in folders that stand for a build's."""

import json
import os
import re
import shutil

import pytest

from gpuforge.facts.known_packages import known_packages
from gpuforge.init.python import PythonPackage
from gpuforge.plan.builds import make_plan
from gpuforge.project import Project
from gpuforge.recipes.rust import Rust
from tests.gpuforge.drafts import draft_of
from tests.support import ROOT, commit_all, run, write_files

INSTALL_LINKED = ROOT / "gpuforge/init/helpers/install-linked.sh"
# In these tests a library is a text file with the lines that readelf would print.
READELF = '#!/bin/bash\ncat "$2"\n'


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def linking(*names):
    return "".join(f" 0x1 (NEEDED)  Shared library: [{name}]\n" for name in names)


def install_linked(folder, files, status=0):
    write_files(folder, {"readelf": READELF, "stamp": "", "work/libshipped.so": "", **files})
    (folder / "readelf").chmod(0o755)
    os.utime(folder / "work/libshipped.so", (1, 1))
    os.utime(folder / "stamp", (2, 2))
    env = {"PREFIX": str(folder / "host"), "READELF": str(folder / "readelf")}
    return run("bash", INSTALL_LINKED, ".", folder / "stamp", cwd=folder / "work", env=env, status=status)


def test_linked_libraries_that_the_build_left_behind_are_installed(tmp_path):
    files = {
        "host/halve/core.so": linking("libpart.so", "libinside.so", "libshipped.so", "libc.so.6"),
        "host/halve/libinside.so": "",
        "work/target/libinside.so": "",
        "work/target/libpart.so": linking("libdeeper.so.1"),
        "work/target/deps/libpart.so": linking("libdeeper.so.1"),
        "work/target/libdeeper.so.1": linking("libpart.so"),
        "work/target/libunused.so": "",
    }
    install_linked(tmp_path, files)
    assert names_in(tmp_path / "host/lib") == ["libdeeper.so.1", "libpart.so"]


def test_two_different_libraries_of_one_name_are_not_chosen_between(tmp_path):
    files = {"host/core.so": linking("libpart.so"), "work/a/libpart.so": "a", "work/b/libpart.so": "b"}
    assert "./a/libpart.so and ./b/libpart.so differ" in install_linked(tmp_path, files, status=1).stderr


@pytest.mark.parametrize(
    ("listed", "shown"),
    [(["include/cute/a.h", "include/cutlass/a.h"], ["cute", "cutlass"]), ([], ["cute", "cutlass", "zlib.h"])],
)
def test_a_submodules_folder_shows_only_its_own_headers_if_its_package_lists_any(tmp_path, listed, shown):
    (root := tmp_path / "project").mkdir()
    write_files(root, draft_of(root, submodules={"deps/cutlass": known_packages()["cutlass"]}).files())
    files = dict.fromkeys(["include/cute/a.h", "include/cutlass/a.h", "include/zlib.h"], "")
    write_files(tmp_path / "host", {**files, "conda-meta/cutlass-4.0-0.json": json.dumps({"files": listed})})
    step = re.search(r"(?ms)^from_host\(\).*?^from_host .*?$", (root / "recipe/build.sh").read_text())[0]
    run("bash", "-euo", "pipefail", "-c", step, cwd=root, env={"PREFIX": str(tmp_path / "host")})
    copy = shutil.copytree(root / "deps/cutlass/include", tmp_path / "copy")
    assert names_in(copy) == shown


def test_vendored_crates_reach_the_build_whatever_git_ignores(tmp_path):
    root = write_files(tmp_path, draft_of(tmp_path, system="cargo", rust=Rust(["Cargo.toml"])).files())
    commit_all(root)
    crate = "fetched/crates/frob/build/probe.rs"
    write_files(root, {".gitignore": "build/\n", "build/old.o": "", crate: ""})
    sources = make_plan(Project(root, root / "dist")).builds[0].inputs.sources
    assert root / crate in sources and root / "build/old.o" not in sources


def test_make_under_pip_gets_no_more_jobs_than_the_build_has(tmp_path):
    draft = draft_of(tmp_path, system="", python=PythonPackage(), driven=frozenset({"make"}))
    step = re.search(r"(?ms)^[^\n]*real-make.*?^chmod .*?$", draft.files()["recipe/build.sh"])[0]
    write_files(tmp_path, {"Makefile": "all:\n\t@echo $(filter -j%,$(MAKEFLAGS))\n", "bin/.keep": ""})
    (tmp_path / "bin/make").symlink_to(shutil.which("make"))
    run("bash", "-euc", step, env={"BUILD_PREFIX": tmp_path, "CPU_COUNT": 3})
    expected = {"-j8": "-j3", "-j 8 all": "-j3", "-j all": "-j3", "--jobs=16": "-j3", "-j2": "-j2", "all": ""}
    for asked, given in expected.items():
        done = run(tmp_path / "bin/make", *asked.split(), cwd=tmp_path, env={"MAKEFLAGS": ""})
        assert done.stdout.strip() == given
