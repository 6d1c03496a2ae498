"""examples/heat gives the same packages from its meta.yaml as from its recipe.yaml."""

import json
import re
import shutil

import pytest

from gpuforge.conda.channel import Channel
from gpuforge.conda.package import is_by_product
from tests.support import GPUFORGE, ROOT, run

pytestmark = [pytest.mark.slow, pytest.mark.extended, pytest.mark.xdist_group("heat")]


def report(*arguments):
    return json.loads(run(*GPUFORGE, *arguments, "--json", cwd=ROOT).stdout)


@pytest.fixture(scope="module")
def twin(heat, tmp_path_factory):
    root = shutil.copytree(
        heat, tmp_path_factory.mktemp("twin") / "heat", ignore=shutil.ignore_patterns("dist")
    )
    (root / "recipe/recipe.yaml").unlink()
    shutil.copy(root / "conda-build/meta.yaml", root / "recipe")
    for project in (heat, root):
        report("build", "cuda129", "-C", project)
    return root


def described(root):
    """Each builder has its own hash, and its own way to spell an exact pin."""
    packages = {}
    for package in Channel(root / "dist").packages.values():
        if package.index["build"].startswith("cuda129"):
            (artifact,) = report("audit", package.path)["artifacts"]
            packages[package.index["name"]] = {
                "release": (package.index["version"], package.index["build_number"]),
                "files": sorted(path for path in package.files if not is_by_product(path)),
                "depends": sorted(re.sub(r"==|_h[0-9a-f]{7}", "", spec) for spec in package.index["depends"]),
                "code": {file["path"]: (file["sass"], file["ptx"]) for file in artifact["files"]},
                "findings": sorted(finding["rule"] for finding in artifact["findings"]),
            }
    return packages


def test_both_builders_give_the_same_files_dependencies_and_gpu_code(heat, twin):
    packages = described(twin)
    assert packages == described(heat)
    assert sorted(packages) == ["heat", "heat-cuda"]
    assert "sm_90" in packages["heat"]["code"]["lib/libheat.so"][0]


def test_the_twin_runs_on_a_described_machine(twin):
    (result,) = report("verify", "heat-cuda", "-c", twin / "dist", "--gpu", "a100", "--driver", "12.2")[
        "results"
    ]
    assert result["verdict"] == "native"


def test_the_twin_is_up_to_date_for_the_variant_that_was_built(twin):
    states = {(row["name"], *row["variants"]): row["state"] for row in report("matrix", "-C", twin)["builds"]}
    assert states == {
        (name, variant): state
        for name in ("heat", "heat-cuda")
        for variant, state in (("cuda129", "fresh"), ("cuda130", "stale"))
    }
