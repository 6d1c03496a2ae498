"""gpuforge itself, installed in each way, outside the checkout and with no builder or solver on PATH."""

import json
import shutil
import sys
import tomllib

import pytest

from tests.gpuforge.conftest import Toy
from tests.support import DIST, ROOT, commit_all, copy_checkout, create, extended, indexed, run

pytestmark = pytest.mark.slow


def from_conda(prefix, folder):
    create("micromamba", prefix, "gpuforge", "python=3.11")
    return DIST.as_uri()


def from_wheel(prefix, folder):
    run(sys.executable, "-m", "venv", prefix)
    run(prefix / "bin/pip", "wheel", "--no-deps", "-w", folder, copy_checkout(folder / "source"))
    run(
        prefix / "bin/pip",
        "install",
        "--no-compile",
        wheel := next(folder.glob("gpuforge-*-py3-none-any.whl")),
    )
    return str(wheel)


def from_git(prefix, folder):
    source = copy_checkout(folder / "source")
    commit_all(source)
    run(sys.executable, "-m", "venv", prefix)
    run(prefix / "bin/pip", "install", "--no-compile", f"git+{source.as_uri()}")
    return source.as_uri()


@pytest.mark.parametrize("install", [extended(from_conda), from_wheel, extended(from_git)])
def test_it_builds_verifies_and_adopts(install, prefix, tmp_path):
    origin, toy = install(prefix, tmp_path), Toy(tmp_path)
    (tools := tmp_path / "bin").mkdir()
    for name in ("sh", "bash", "cat", "cp", "grep", "mkdir", "env"):
        (tools / name).symlink_to(shutil.which(name))

    def gpuforge(*arguments, cwd=toy.root):
        env = toy.env | {"PATH": str(tools), "PYTHONPATH": "", "CONDA_PREFIX": ""}
        return run(prefix / "bin/gpuforge", *arguments, cwd=cwd, env=env)

    assert "fetching rattler-build" in gpuforge("build", "-c", toy.upstream).stderr
    assert len(indexed(toy.dist)) == 4 and (toy.dist / "index.html").exists()
    assert "fetching" not in gpuforge("matrix", "-c", toy.upstream).stderr
    done = gpuforge(
        "verify", "toy-base", "-c", toy.dist.as_uri(), "--gpu", "none", "--solver", "conda", "--json"
    )
    assert "fetching conda" in done.stderr and json.loads(done.stdout)["results"][0]["verdict"] == "cpu"

    heat = shutil.copytree(ROOT / "examples/heat", tmp_path / "heat")
    gpuforge("init", "--backends=cuda", cwd=heat)
    manifest = tomllib.loads((heat / "pixi.toml").read_text())
    assert origin in [
        *manifest["workspace"]["channels"],
        *manifest.get("pypi-dependencies", {}).get("gpuforge", {}).values(),
    ]
    assert (
        "4 stale"
        in run(sys.executable, ROOT / "pixiw", "run", "--manifest-path", heat, "matrix", cwd=heat).stdout
    )
    shutil.rmtree(heat)
