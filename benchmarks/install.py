"""Times `gpuforge install` of a source release beside `pip install --no-build-isolation`.

    python -m benchmarks.install SPEC --gpu h100 --torch 2.11.0 --toolkit /usr/local/cuda

pip runs twice: as the project is, and with an nvcc that holds it to the GPU's architecture. Each case has
a new venv and an empty compiler cache. Install another project once beforehand, so that the toolchain is
cached, and this one never, or its wheel would be.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.cost import Cost, cost_of
from gpuforge.pypi.uv import uv_command

# Takes the project's -gencode flags out of a command that has any, and puts one in their place.
HELD_NVCC = """#!/bin/bash
words=() target=()
while (($#)); do
  case $1 in
    -gencode) shift ;&
    -gencode=*) target=(-gencode arch=compute_{number},code=sm_{number}) ;;
    *) words+=("$1") ;;
  esac
  shift
done
exec {nvcc} "${{target[@]}}" "${{words[@]}}"
"""


class Cases:
    """The ways of installing the release, each into a venv of its own within the folder."""

    def __init__(self, given: argparse.Namespace, folder: Path) -> None:
        self._given, self._folder = given, folder

    def _venv(self) -> Path:
        venv = Path(tempfile.mkdtemp(dir=self._folder))
        subprocess.run(uv_command("venv", "-q", "--seed", "-p", self._given.python, venv), check=True)
        wanted = [f"torch=={self._given.torch}", "numpy", "ninja", "packaging"]
        subprocess.run(uv_command("pip", "install", "-q", "-p", venv, *wanted), check=True)
        return venv

    def gpuforge(self) -> Cost:
        command = [self._given.program, "install", self._given.spec, "--gpu", self._given.gpu]
        return cost_of([*command, "-p", self._venv()], {"CCACHE_DIR": str(self._folder / "ccache")})

    def pip(self, **variables: str) -> Cost:
        venv = self._venv()
        variables |= {
            "CUDA_HOME": str(self._given.toolkit),
            "CPATH": os.pathsep.join(map(str, venv.glob("lib/*/site-packages/nvidia/*/include"))),
            "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "MAX_JOBS": str(len(os.sched_getaffinity(0))),
        }
        command = [venv / "bin/pip", "install", "--no-build-isolation", "--no-cache-dir", self._given.spec]
        return cost_of(command, variables)

    def held_pip(self) -> Cost:
        nvcc, real = self._folder / "nvcc", shlex.quote(str(self._given.toolkit / "bin/nvcc"))
        nvcc.write_text(HELD_NVCC.format(number=self._given.architecture, nvcc=real))
        nvcc.chmod(0o700)
        return self.pip(PYTORCH_NVCC=str(nvcc))


def main(given: argparse.Namespace, folder: Path) -> None:
    cases = Cases(given, folder)
    known: dict[str, Callable[[], Cost]] = {
        "gpuforge": cases.gpuforge,
        "second-environment": cases.gpuforge,
        "held-pip": cases.held_pip,
        "pip": cases.pip,
    }
    costs = {}
    for name in given.cases.split(","):
        costs[name] = known[name]()
        print(f"{name}: {costs[name]}", flush=True)
    for peer in ("held-pip", "pip"):
        if {"gpuforge", peer} <= costs.keys():
            print(f"beside {peer}, gpuforge takes {costs['gpuforge'].share_of(costs[peer])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spec")
    parser.add_argument("--gpu", default="h100")
    parser.add_argument("--architecture", default="90", help="that GPU's, as nvcc numbers it")
    parser.add_argument("--torch", required=True, help="its version")
    parser.add_argument("--toolkit", type=Path, required=True, help="pip's CUDA_HOME")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--program", default="gpuforge", help="the gpuforge to time")
    parser.add_argument("--cases", default="gpuforge,second-environment,held-pip,pip")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args(), Path(temporary))
