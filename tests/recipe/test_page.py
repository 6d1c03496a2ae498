"""The page of the real channel, whose commands are put to real solvers."""

import pytest

from tests.browser import Page
from tests.server import served
from tests.support import DIST, ROOT, create, extended, run

pytestmark = pytest.mark.slow


def visit(choices):
    return Page(f"{(DIST / 'index.html').as_uri()}#{choices}")


@pytest.mark.parametrize(
    ("gpu", "driver", "specs", "plugin", "build"),
    [
        ("h100", "13.0", ["moeferry"], "moeferry-cuda", "cuda130"),
        extended("h100", "12.4", ["moeferry"], "moeferry-cuda", "cuda129"),
        ("v100", "13.0", ["moeferry=*=cuda129_*"], "moeferry-cuda", "cuda129"),
        ("mi300x", "", ["moeferry", "moeferry-rocm"], "moeferry-rocm", "rocm"),
    ],
)
def test_the_command_gets_the_plugin_for_the_machine(prefix, gpu, driver, specs, plugin, build):
    page = visit(f"gpu={gpu}&driver={driver}")
    assert page.words[:3] == ["conda", "install", "-c"] and page.words[4:] == ["-c", "conda-forge", *specs]
    chosen = create("micromamba", prefix, *specs, channels=page.words[3:6:2], driver=driver, dry=True)
    assert chosen[plugin]["build"].startswith(build)


@pytest.mark.parametrize("installer", [extended("conda"), "micromamba"])
@pytest.mark.parametrize("features", ["moeferry,moeferry-torch", "moeferry-rpc,moeferry-torch"])
def test_torch_beside_another_feature_is_a_cuda_torch(prefix, installer, features):
    page = visit(f"gpu=h100&driver=13.0&with={features}")
    chosen = create(installer, prefix, *page.words[6:], driver="13.0", dry=True)
    assert chosen["pytorch"]["build"].startswith("cuda") and "Runs natively" in page.text["notes"]


def test_no_gpu_gets_the_cpu_build_where_there_is_a_driver(prefix):
    chosen = create("micromamba", prefix, *visit("gpu=none").words[6:], driver="13.0", dry=True)
    assert "moeferry-core" in chosen and "moeferry-cuda" not in chosen


def test_six_features_are_offered_and_pinned_together():
    page = visit("gpu=v100&driver=13.0&with=moeferry,moeferry-torch,moeferry-rdma")
    assert page.words[6:] == ["moeferry=*=cuda129_*", "moeferry-rdma", "moeferry-torch=*=cuda129_*"]
    assert page.text["features"].count("Mixture-of-Experts") == 6
    assert next(row for row in page.rows if row[0] == "sm_70")[-2:] == ["native", "fails"]


@pytest.mark.parametrize(
    ("choices", "specs", "step"),
    [
        ("gpu=mi355x", ["moeferry=*=cpu_*", "moeferry-src"], "python -m moeferry compile"),
        ("gpu=mi300x&with=moeferry-torch", ["moeferry-torch-ext", "moeferry-rocm"], "ROCm build of pytorch"),
        ("gpu=mi300x&with=moeferry-cuda", ["moeferry-rocm"], "gives way to moeferry-rocm"),
        (
            "gpu=mi300x&with=moeferry,moeferry-jax",
            ["moeferry", "moeferry-jax", "moeferry-rocm"],
            "ROCm build of jaxlib",
        ),
        ("gpu=b200&driver=12.4", [], "12.4 driver cannot drive sm_100"),
    ],
)
def test_no_choice_is_a_dead_end(choices, specs, step):
    page = visit(choices)
    assert page.words[6:] == specs and step in page.text["notes"]


@pytest.mark.parametrize(
    "before", ["true", extended("pixi init && pixi workspace system-requirements add cuda 12.0")]
)
def test_the_pixi_command_works_as_pasted_in_a_new_and_in_an_existing_project(tmp_path, before):
    with served(DIST) as address:
        command = Page(f"{address}/#gpu=v100&driver=13.0&tool=pixi").text["command"]
        script = f'unset PIXI_PROJECT_MANIFEST; pixi() {{ "$0" "$@"; }}; {before} && {command}'
        run("sh", "-c", script, ROOT / "pixiw", cwd=tmp_path, env={"PIXI_NO_INSTALL": "true"})
    assert f"{address}/linux-64/moeferry-cuda-" in (lock := (tmp_path / "pixi.lock").read_text())
    assert "-cuda129_" in lock and "-cuda130_" not in lock


def test_torch_with_jax_gets_a_command_that_solves(prefix):
    specs = visit("gpu=none&with=moeferry,moeferry-jax,moeferry-torch").words[6:]
    assert {"pytorch", "jax"} <= create("micromamba", prefix, *specs, dry=True).keys()
