"""Each folder in projects/ is a tiny project with one trait of real ones. Adding a folder adds a test.

Its expect.toml says what must come of it:

    folder, init, tag   where to run `init`, with which flags, and a git tag to make first
    covers              the build system for which `test` checks this draft. Others are left to `test-all`.
    next_tag            a later tag, whose version the builds must then have
    found, notes        entries of `init --json`, and parts of its notes
    script, [texts]     parts of recipe/build.sh, and of other files by their names
    switches, archs     all that build.sh sets for one back end alone, and the variants' architectures
    builds              every build, as package/variant, in the order of the plan
    builds_of_each      how many builds of a package each variant gives
    sources             the files that the first build reads
    [variant.NAME]      specs that the first package has in build, host, run or constraints, or `lacks`
    [build]             a real `build --fix` of `variant`, with its `fixes`, GPU `code` and `files`, a spec
                        that it is `unsolvable_with`, or else why it is `refused`. Only `test-all` builds it,
                        unless it is the one that `covers` a build system and a back end.
                        `pins` replace those of the variant.
"""

import json
import os
import re
import shutil
import tomllib
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
import yaml

from gpuforge.conda.channel import Channel
from gpuforge.plan.builds import make_plan
from gpuforge.project import Project
from tests.support import GPUFORGE, ROOT, commit_all, git, run

PROJECTS = Path(__file__).with_name("projects")
EXPECTED = {
    path.parent.name: tomllib.loads(path.read_text()) for path in sorted(PROJECTS.glob("*/expect.toml"))
}
KEYS = {
    "folder",
    "init",
    "tag",
    "covers",
    "next_tag",
    "switches",
    "archs",
    "found",
    "notes",
    "script",
    "texts",
    "builds",
    "builds_of_each",
    "sources",
    "variant",
    "build",
}


def gpuforge(root, *arguments, status=0):
    return run(*GPUFORGE, *arguments, "--json", cwd=root, env={"PYTHONPATH": str(ROOT)}, status=status)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def case(name, is_default):
    """Return a project as a parameter. Its tests go to one worker, which runs `init` on it once."""
    marks = [pytest.mark.xdist_group(name)]
    has_recipe = any((PROJECTS / name).glob("**/recipe.yaml")) and "found" not in EXPECTED[name]
    if not has_recipe:  # or else nothing is probed
        marks += [pytest.mark.slow] if is_default else [pytest.mark.slow, pytest.mark.extended]
    return pytest.param(name, marks=marks)


@pytest.fixture(scope="session")
def drafted(tmp_path_factory):
    """Give a function that returns a new copy of a project after `init`, and what `init` has reported."""

    @cache
    def first_draft(name):
        expected, top = EXPECTED[name], tmp_path_factory.mktemp("draft") / name
        assert expected.keys() <= KEYS
        shutil.copytree(PROJECTS / name, top, ignore=shutil.ignore_patterns("expect.toml"))
        if "tag" in expected:
            commit_all(top)
            git(top, "tag", expected["tag"])
        root, before = top / expected.get("folder", ""), contents(top)
        report = json.loads(gpuforge(root, "init", *expected.get("init", ())).stdout)
        # The project's build files have run, and must have left no trace.
        written = {os.path.relpath(root / file, top) for file in report["written"]}
        assert {file: data for file, data in contents(top).items() if file not in written} == before
        return top, report

    def copy_of_draft(name):
        top, report = first_draft(name)
        copy = shutil.copytree(top, tmp_path_factory.mktemp("copy") / name)
        return copy / EXPECTED[name].get("folder", ""), report

    return copy_of_draft


def switches_in(script):
    """Return what a build.sh sets for each back end alone."""
    switches = {}
    pattern = r"(?m)^\[\[ \$BACKEND != (\w+) \]\] \|\| (?:export (.*)|\w+\+=\((.*)\))$"
    for backend, variables, options in re.findall(pattern, script):
        switches.setdefault(backend, []).append(variables or options)
    return {backend: " ".join(words) for backend, words in switches.items()}


@pytest.mark.parametrize(
    "name",
    [case(name, "covers" in expected | expected.get("build", {})) for name, expected in EXPECTED.items()],
)
def test_the_first_draft_is_right(name, drafted):
    expected = EXPECTED[name]
    root, report = drafted(name)
    builds = make_plan(Project(root, root / "dist")).builds
    labels = [f"{build.output.name}/{build.variant_names[0]}" for build in builds]

    assert {key: report[key] for key in expected.get("found", {})} == expected.get("found", {})
    for note in expected.get("notes", ()):
        assert note in "\n".join(report["notes"])
    assert not re.search("does not configure|stopped early", "\n".join(report["notes"])), report["notes"]
    if "switches" in expected:
        assert switches_in((root / "recipe/build.sh").read_text()) == expected["switches"]
    for variant, archs in expected.get("archs", {}).items():
        settings = yaml.safe_load((root / f"variants/{variant}.yaml").read_text())
        assert settings[f"{variant.rstrip('0123456789')}_archs"] == [archs]
    for part in expected.get("script", ()):
        assert part in (root / "recipe/build.sh").read_text()
    for file, parts in expected.get("texts", {}).items():
        assert all(part in (root / file).read_text() for part in parts), file
    for script in root.glob("recipe/*.sh"):  # a project that brings its recipe has none
        run("bash", "-n", script)
    if "builds" in expected:
        assert labels == expected["builds"]
    if "builds_of_each" in expected:
        assert set(Counter(labels).values()) == {expected["builds_of_each"]}
    if "sources" in expected:
        assert sorted(os.path.relpath(path, root) for path in builds[0].inputs.sources) == expected["sources"]
    for variant, sections in expected.get("variant", {}).items():
        output = next(build.output for build in builds if variant in build.variant_names)
        constraints = output.recipe["requirements"].get("run_constraints", ())
        specs = {
            "build": output.build_specs,
            "host": output.host_specs,
            "run": output.run_specs,
            "constraints": constraints,
        }
        for section, wanted in sections.items():
            if section == "lacks":
                assert not set(wanted) & {spec for listed in specs.values() for spec in listed}
            else:
                assert set(wanted) <= set(specs[section])
    if tag := expected.get("next_tag"):
        git(root, "commit", "--allow-empty", "-m", "release")
        git(root, "tag", tag)
        assert make_plan(Project(root, root / "dist")).builds[0].output.version == re.sub(r"^\D+", "", tag)


@pytest.mark.slow
@pytest.mark.extended
def test_a_torch_extension_for_rocm_stops_for_want_of_that_torch(tmp_path):
    root = shutil.copytree(PROJECTS / "optional-torch", tmp_path / "halve")
    notes = json.loads(gpuforge(root, "init", "--backends", "rocm", "--name", "halve").stdout)["notes"]
    assert "It builds a torch extension, and conda-forge has no pytorch for ROCm." in "\n".join(notes)


BUILDS = {name: expected["build"] for name, expected in EXPECTED.items() if "build" in expected}


@pytest.mark.slow
@pytest.mark.parametrize("name", [case(name, "covers" in build) for name, build in BUILDS.items()])
def test_it_builds_with_no_edits(name, drafted):
    expected = BUILDS[name]
    root, _ = drafted(name)
    variant = root / f"variants/{expected['variant']}.yaml"
    if "pins" in expected:
        variant.write_text(yaml.safe_dump(yaml.safe_load(variant.read_text()) | expected["pins"]))
    done = gpuforge(root, "build", "--fix", expected["variant"], status=int("refused" in expected))
    packages = Channel(root / "dist").packages.values()
    if "refused" in expected:
        assert expected["refused"] in done.stderr and not packages
        return

    actions = [fix["action"] for fix in json.loads(done.stdout)["fixes"]]
    assert len(actions) == len(expected.get("fixes", ())), actions
    for fix in expected.get("fixes", ()):
        assert any(action.startswith(fix) for action in actions), actions
    assert set(expected.get("files", ())) <= {file for package in packages for file in package.files}
    # No shim is published, and nothing depends on one.
    names = {
        spec.split()[0] for package in packages for spec in (package.index["name"], *package.index["depends"])
    }
    assert not names & {"hip-devel", "hipcc"}
    artifacts = json.loads(gpuforge(root, "audit", "--offline", "dist").stdout)["artifacts"]
    code = [
        arch for artifact in artifacts for file in artifact["files"] for arch in file["sass"] + file["gfx"]
    ]
    assert " ".join(code) == expected.get("code", "")
    if spec := expected.get("unsolvable_with"):
        machine = ("--gpu", "h100", "--driver", "12.9")
        for specs, verdict in ((["halve-cuda"], "native"), (["halve-cuda", spec], "unsolvable")):
            results = json.loads(gpuforge(root, "verify", *specs, *machine, status=None).stdout)["results"]
            assert results[0]["verdict"] == verdict
