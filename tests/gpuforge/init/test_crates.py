"""`init` vendors crates with the real cargo, from a mirror in a folder and from a git repository."""

import re
import shutil

import pytest

from gpuforge.conda import tools
from gpuforge.init.crates import supply_crates
from gpuforge.recipes.rust import find_rust
from tests.gpuforge.drafts import draft_of
from tests.support import commit_all, run, write_files

pytestmark = pytest.mark.slow  # it fetches cargo if the machine has none


def crate(name, dependencies=""):
    manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\n[dependencies]\n{dependencies}\n'
    return {"Cargo.toml": manifest, "src/lib.rs": ""}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Give a project that needs frob, which only the mirror in the user's cargo settings has."""
    write_files(tmp_path / "mirror/frob", crate("frob") | {".cargo-checksum.json": '{"files": {}}'})
    settings = f'[source]\ncrates-io.replace-with = "mirror"\nmirror.directory = "{tmp_path}/mirror"\n'
    monkeypatch.setenv("CARGO_HOME", str(write_files(tmp_path / "home", {"config.toml": settings})))
    write_files(tmp_path / "project/core", crate("core-part", 'frob = "1"'))
    return tmp_path / "project"


def supply(root, project=None):
    notes = []
    supply_crates(find_rust(root), root, project or root, notes)
    return "\n".join(notes)


def test_the_build_script_finds_all_crates_with_their_origins_gone(project, tmp_path):
    commit_all(write_files(tmp_path / "repository", crate("from-git")))
    write_files(project / "other", crate("other", f'from-git.git = "{(tmp_path / "repository").as_uri()}"'))
    assert "git add -f fetched/crates" in supply(project)
    assert not list(project.glob("*/Cargo.lock"))
    for origin in ("repository", "mirror", "home"):
        shutil.rmtree(tmp_path / origin)
    script = draft_of(project, system="", rust=find_rust(project)).files()["recipe/build.sh"]
    step = re.search(r"(?ms)^export CARGO_HOME.*?^fi$", script)[0]
    trees = 'for part in core other; do (cd $part && PATH=${0%/*}:$PATH "$0" tree); done'
    env = {"BUILD_PREFIX": str(tmp_path / "build"), "CPU_COUNT": "1"}
    listed = run("bash", "-ec", f"{step}\n{trees}", tools.program("cargo"), cwd=project, env=env).stdout
    assert "frob v1.0.0" in listed and "from-git v1.0.0" in listed


def test_a_patched_crate_and_the_lock_file_stay_as_they_are(project):
    kept = {"fetched/crates/frob/src/lib.rs": "// patched", "core/Cargo.lock": "version = 3\n"}
    write_files(project, {"fetched/crates/frob/Cargo.toml": crate("frob")["Cargo.toml"], **kept})
    assert "could not" not in supply(project)
    assert {name: (project / name).read_text() for name in kept} == kept
    assert [path.name for path in (project / "fetched/crates").glob("frob*")] == ["frob"]


def test_a_crate_that_cannot_be_had_is_named_and_the_others_reach_a_releases_recipe(project, tmp_path):
    write_files(project / "broken", crate("broken", 'absent = "1"'))
    notes = supply(project, tmp_path / "packaging")
    assert "broken/Cargo.toml could not be vendored" in notes and "`absent`" in notes
    assert (tmp_path / "packaging/fetched/crates/frob-1.0.0/src/lib.rs").is_file()


def test_no_program_that_the_projects_cargo_settings_name_is_run(project, monkeypatch):
    write_files(project, {".cargo/config.toml": '[build]\nrustc = "/bin/false"\n'})
    monkeypatch.chdir(project)
    assert "could not" not in supply(project)


def test_nothing_is_written_through_a_link_out_of_the_project(project, tmp_path):
    (project / "fetched").symlink_to(tmp_path / "home")
    assert "leads out of the project" in supply(project)
    assert not (tmp_path / "home/crates").exists()
