"""Each folder in projects/ is a tiny project with one trait of real ones. Adding a folder adds a test.

Its expect.toml says what must come of it:

    folder, init, tag   where to run `init`, with which flags, and a git tag to make first
    found, notes        entries of `init --json`, and parts of its notes
    script, [texts]     parts of recipe/build.sh, and of other files by their names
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
import shutil
import tomllib
from collections import Counter
from pathlib import Path

import pytest
import yaml

from gpuforge.conda.channel import Channel
from gpuforge.plan.builds import make_plan
from gpuforge.project import Project
from tests.support import GPUFORGE, ROOT, commit_all, extended, run

PROJECTS = Path(__file__).with_name("projects")
EXPECTED = {
    path.parent.name: tomllib.loads(path.read_text()) for path in sorted(PROJECTS.glob("*/expect.toml"))
}
KEYS = {
    "folder",
    "init",
    "tag",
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


def adopt(name, folder):
    """Return the project's root, and what `init` reports."""
    expected = EXPECTED[name]
    assert expected.keys() <= KEYS
    top = shutil.copytree(PROJECTS / name, folder / name, ignore=shutil.ignore_patterns("expect.toml"))
    if "tag" in expected:
        commit_all(top)
        run("git", "tag", expected["tag"], cwd=top)
    root = top / expected.get("folder", "")
    return root, json.loads(gpuforge(root, "init", *expected.get("init", ())).stdout)


@pytest.mark.parametrize("name", [name for name, expected in EXPECTED.items() if expected.keys() - {"init"}])
def test_the_first_draft_is_right(name, tmp_path):
    expected = EXPECTED[name]
    root, report = adopt(name, tmp_path)
    builds = make_plan(Project(root, root / "dist")).builds
    labels = [f"{build.output.name}/{build.variant_names[0]}" for build in builds]

    assert {key: report[key] for key in expected.get("found", {})} == expected.get("found", {})
    for note in expected.get("notes", ()):
        assert note in "\n".join(report["notes"])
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


BUILDS = {name: expected["build"] for name, expected in EXPECTED.items() if "build" in expected}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name if "covers" in BUILDS[name] else extended(name) for name in BUILDS])
def test_it_builds_with_no_edits(name, tmp_path):
    expected = BUILDS[name]
    root, _ = adopt(name, tmp_path)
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
