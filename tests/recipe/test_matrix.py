"""What the real recipe renders to, and which packages an edit reaches."""

import json

import pytest

from gpuforge.plan.builds import make_plan
from gpuforge.project import Project
from gpuforge.util.cache import download_cache
from tests.support import BRIEF, DIST, GPUFORGE, ROOT, copy_checkout, matching, run

PLUGINS = {"moeferry-cuda", "moeferry-rocm", "moeferry-src"}
REQUIRED = ["cpu", "cuda*", "rocm6*"]


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path / "a checkout")


def matrix(*arguments, **options):
    return json.loads(run(*GPUFORGE, "matrix", "--json", *arguments, cwd=ROOT, **options).stdout)["builds"]


def test_the_matrix_adds_instead_of_multiplying():
    names = [build.output.name for build in make_plan(Project(ROOT, DIST)).builds]
    assert {name: names.count(name) for name in names} == {
        "libmoeferry": 1,
        "moeferry-core": 1,
        "moeferry-cuda": 2,
        "moeferry-rocm": 3,
        "moeferry-rpc": 2,
        "moeferry-rdma": 1,
        "moeferry-mpi": 2,
        "moeferry": 3,
        "moeferry-torch-ext": 1,
        "moeferry-torch": 3,
        "moeferry-jax": 1,
        "moeferry-xpu": 1,
        "moeferry-src": 1,
        "gpuforge": 1,
    }


def test_plain_rattler_build_gives_the_same_file_names(tmp_path):
    configs = ["-m", "variants/pins.yaml", "-m", "variants/cuda129.yaml"]
    done = run(
        "rattler-build",
        "build",
        "-r",
        "recipe",
        *configs,
        "--render-only",
        "--output-dir",
        tmp_path,
        cwd=ROOT,
    )
    theirs = {
        (output["recipe"]["package"]["name"], output["recipe"]["build"]["string"])
        for output in json.loads(done.stdout)
    }
    assert theirs == {(row["name"], row["build"]) for row in matrix("cuda129")}


def test_the_matrix_renders_for_arm():
    rows = matrix("cuda*", "--target-platform", "linux-aarch64")
    assert {row["subdir"] for row in rows if row["name"] in ("libmoeferry", "moeferry-cuda")} == {
        "linux-aarch64"
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stale"),
    [
        ("src/gpu/combine.cuh", PLUGINS),
        ("python/moeferry/_ops.py", {"moeferry-core"}),
        ("src/cpu/kernels.cpp", {"libmoeferry", "moeferry-core", "moeferry-torch-ext", "moeferry-jax"}),
        ("src/torch/CMakeLists.txt", {"moeferry-torch-ext"}),
        ("gpuforge/api.py", {"gpuforge"}),
        ("README.md", set()),
    ],
)
def test_an_edit_reaches_only_the_packages_that_hold_it(checkout, name, stale):
    with (checkout / name).open("a") as stream:
        stream.write("\n")
    assert {
        row["name"] for row in matrix(*REQUIRED, "-C", checkout, "-o", DIST) if row["state"] != "fresh"
    } == stale


@pytest.mark.slow
def test_a_build_with_nothing_to_do_needs_no_network(tmp_path):
    matrix()  # the first look at an optional variant asks the channel
    closed = dict.fromkeys(("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"), "http://127.0.0.1:9")
    done = run(*GPUFORGE, "build", "--json", cwd=ROOT, env=closed | {"RATTLER_CACHE_DIR": str(tmp_path)})
    results = {row["result"] for row in json.loads(done.stdout)["builds"]}
    assert results <= {"fresh", "unavailable", "on request"}


@pytest.mark.slow
@pytest.mark.extended
def test_a_failure_shows_the_compilers_own_error(checkout):
    with (checkout / "src/core/error.cpp").open("a") as stream:
        stream.write("int broken = not_declared_anywhere;\n")
    env = {"GPUFORGE_CACHE": str(checkout.with_name("cache")), "RATTLER_CACHE_DIR": str(download_cache())}
    done = run(*GPUFORGE, "build", "libmoeferry", "-C", checkout, cwd=ROOT, env=env, status=1)
    assert "core/error.cpp:" in done.stderr and "was not declared in this scope" in done.stderr
    assert "Full log: " in done.stderr and not list(checkout.glob("dist/*/*.conda"))


@pytest.mark.slow
def test_our_packages_have_no_findings_and_need_no_allowances():
    """test_wheels.py audits the wheels, whose dependencies cannot be checked until they are installed."""
    # The others' requirements, such as torch, JAX and ROCm, take long to download and read.
    names = ["libmoeferry", "moeferry-core", "moeferry-cuda"] if BRIEF else ["*"]
    packages = [package for name in names for package in matching(DIST, f"*/{name}-[0-9]*.conda")]
    artifacts = json.loads(run(*GPUFORGE, "audit", "--deep", "--json", *packages, cwd=ROOT).stdout)[
        "artifacts"
    ]
    plugins = [file for artifact in artifacts for file in artifact["files"] if file["sass"] or file["gfx"]]
    assert len(plugins) >= (2 if BRIEF else 4)
    for artifact in artifacts:
        assert not (artifact["findings"] or artifact["allowed"] or artifact["not_checked"]), artifact["path"]
