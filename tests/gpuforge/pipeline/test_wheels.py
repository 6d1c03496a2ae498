"""The layout, the staleness and the release of wheels, on a recipe that compiles nothing."""

import json
import sys
import zipfile

import pytest

from gpuforge.conda.tools import program
from gpuforge.gpu.registry import vendor_of
from gpuforge.pipeline.wheels.requirements import pip_bounds
from tests.gpuforge.pet import with_pet
from tests.server import served
from tests.support import run


def wheels(toy, status=0):
    rows = json.loads(toy.run("build", "--wheels", "--json", status=status).stdout)["wheels"]
    return {row["package"]: row["result"] for row in rows}


@pytest.mark.slow
def test_wheels_are_built_kept_tested_and_published(toy, tmp_path):
    with_pet(toy)
    built = dict.fromkeys(("libpet", "pet-core", "pet-toys"), "built")
    assert wheels(toy) == built | {"unrelated": "left out"}
    assert wheels(toy)["pet-core"] == "fresh"
    public = tmp_path / "public"
    assert "Published 7" in toy.run("publish", public).stdout
    toy.run("build", "--wheels", "--force")
    assert "Published 0" in toy.run("publish", public).stdout

    toy.write("src/python/pet/__init__.py", "raise SystemExit('it fails only as a wheel')")
    before = (toy.dist / "wheels/default/gpuforge.json").read_bytes()
    assert wheels(toy, status=1) == {"pet-core": "failed"}
    assert (toy.dist / "wheels/default/gpuforge.json").read_bytes() == before
    assert "wheels of default are stale" in toy.run("publish", public, status=1).stderr

    toy.write("src/python/pet/__init__.py", "new = 1")
    wheels(toy)
    assert (
        "wheels/default/pet/pet-1.0-py3-none-any.whl, with other"
        in toy.run("publish", public, status=1).stderr
    )
    toy.edit("recipe/recipe.yaml", "outputs:", "build: {number: 1}\noutputs:")
    wheels(toy)
    toy.run("publish", public)
    assert [len(list(top.glob("wheels/default/pet/*.whl"))) for top in (toy.dist, public)] == [1, 2]

    site = tmp_path / "site"
    with served(public) as url:
        install = ["pip", "install", "--python", sys.executable, "--target", site, "--no-cache"]
        run(program("uv"), *install, "--index-url", f"{url}/wheels/default", "pet[toys]")
    assert (site / "pet/__init__.py").read_text() == "new = 1"
    assert (site / "pet.prefix/share/pet/toy").read_text() == "ball\n"
    assert (site / "pet.prefix/share/pet/where").read_text() == "/nonexistent/food\n"
    with zipfile.ZipFile(next(toy.dist.glob("wheels/*/pet/*.whl"))) as wheel:
        assert wheel.read("pet-1.0.dist-info/METADATA").decode().endswith("\n\nMiaou é\n")


def test_a_variant_with_pips_torch_gives_no_conda_package(toy):
    toy.only("true", requirements={"host": ["pytorch 2.11.*"]})
    toy.write("variants/pip.yaml", "variant_torch: pip")
    assert toy.build() == {"one/pip": "on request"}
    assert "variants=[]" in toy.run("ci", "--plan").stdout
    toy.write("gpuforge.toml", "wheels = true")
    assert {'variants=["pip"]', "wheels=true"} <= set(toy.run("ci", "--plan").stdout.splitlines())
    toy.write("variants/pip.yaml", "variant_torch: pypi")
    assert "Write conda or pip" in toy.run("matrix", status=2).stderr


@pytest.mark.parametrize(
    ("spec", "bounds"),
    [
        ("numpy", ""),
        ("numpy >=1.23,<3.0a0", "<3,>=1.23"),
        ("numpy >=2.10,<2.11.0a0", "<2.11,>=2.10"),
        ("numpy <2.10a0", "<2.10"),
        ("pytorch 2.10.* cpu_generic*", "==2.10.*"),
        ("pytorch * cuda*", ""),
        ("python=3.11.*", "==3.11.*"),
        ("scipy 1.2|1.4", ""),
    ],
)
def test_condas_bounds_become_pips(spec, bounds):
    assert pip_bounds(spec) == bounds


@pytest.mark.parametrize(
    ("library", "major", "requirement", "folder"),
    [
        ("libcudart.so.12", 12, "nvidia-cuda-runtime-cu12", "nvidia/cuda_runtime/lib"),
        ("libcublasLt.so.13", 13, "nvidia-cublas==13.*", "nvidia/cu13/lib"),
        ("libcusparse.so.12", 13, "nvidia-cusparse==12.*", "nvidia/cu13/lib"),
        ("libnccl.so.2", 13, "nvidia-nccl-cu13", "nvidia/nccl/lib"),
    ],
)
def test_cudas_libraries_come_from_nvidias_wheels(library, major, requirement, folder):
    wheel = vendor_of("cuda").toolkit.library_wheel(library, major)
    assert (wheel.requirement, wheel.folder) == (requirement, folder)


@pytest.mark.slow
def test_an_index_is_mended_and_held_to_its_budget(toy, tmp_path):
    wheels(with_pet(toy))
    page = toy.dist / "wheels/default/pet/index.html"
    before = page.read_bytes()
    for path in (page, *page.parent.glob("*.metadata")):
        path.unlink()
    assert wheels(toy)["pet-core"] == "fresh"
    assert page.read_bytes() == before and list(page.parent.glob("*.metadata"))

    toy.run("publish", tmp_path / "public")
    theirs = tmp_path / "public/wheels/default/pet/index.html"
    theirs.write_bytes(before.replace(b"#sha256=", b"#sha256=old"))
    toy.run("publish", tmp_path / "public")
    assert theirs.read_bytes() == before

    toy.write("gpuforge.toml", "[size_budget]\npet-core = '100 B'")
    assert wheels(toy, status=1) == {"pet-core": "failed"}
    toy.write("gpuforge.toml", "wheel = true")
    assert "Did you mean wheels?" in toy.run("ci", "--plan", status=2).stderr

    toy.write("gpuforge.toml", "")
    toy.only("true")
    assert "has wheels of pet, which this build" in toy.run("build", "--wheels", status=1).stderr
