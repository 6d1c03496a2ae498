"""Times a project's wheels for several torches and Pythons, beside separate builds of them and in shards.

    python -m benchmarks.wheels PROJECT VARIANT --torch 2.11,2.14 --python 3.11,3.12,3.13

Build the project once beforehand, so that its downloads are cached. Each case starts from a copy of the
project and an empty compiler cache. The matrix is built without its last torch, which is then added.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.cost import Cost, cost_of
from gpuforge.build.caches import count_compiles

SHARDS = 4


class Case:
    """A copy of the project, with a compiler cache of its own."""

    def __init__(self, project: Path, variant: str, folder: Path) -> None:
        self.folder, self._variant, self._cache = folder, variant, folder / "ccache"
        self.root = shutil.copytree(project, folder / "project", symlinks=True)
        shutil.rmtree(self.root / "dist", ignore_errors=True)
        self._cache.mkdir()
        (self._cache / "ccache.conf").write_text(f"stats_log = {self._cache / 'log'}\n")

    def build(self, title: str, torches: Sequence[str], pythons: Sequence[str], *options: object) -> Cost:
        """Build the wheels for these torches and Pythons, and print and return what that cost."""
        pins = self.folder / "pins.yaml"
        pins.write_text(json.dumps({"pytorch_version": torches, "python": pythons}))
        (self._cache / "log").write_text("")
        command = [sys.executable, "-m", "gpuforge", "build", self._variant, "--wheels", "-C", self.root]
        command += ["-m", pins, *options]
        cost = cost_of(command, {"CCACHE_DIR": str(self._cache)})
        compiles = count_compiles(self.folder, title)
        units = f"; {compiles.misses} compiled, {compiles.hits} cached" if compiles and not options else ""
        print(f"{title}: {cost}{units}", flush=True)
        return cost


def main(arguments: argparse.Namespace, folder: Path) -> None:
    torches, pythons = arguments.torch.split(","), arguments.python.split(",")

    def case(name: str) -> Case:
        return Case(arguments.project, arguments.variant, folder / name)

    together, matrix = case("matrix"), Cost()
    if torches[:-1]:
        matrix += together.build(f"matrix without torch {torches[-1]}", torches[:-1], pythons)
    matrix += together.build(f"adding torch {torches[-1]}", torches, pythons)

    alone = {}
    for torch in torches:
        for python in pythons[:1] if arguments.one_python else pythons:
            title = f"torch {torch} and Python {python} alone"
            alone[torch, python] = case(f"{torch}-{python}").build(title, [torch], [python])
    separate = Cost()
    for torch in torches:
        for python in pythons:
            separate += alone.get((torch, python)) or alone[torch, pythons[0]]
    print(f"matrix: {matrix}\nseparate builds: {separate}\nthe matrix takes {matrix.share_of(separate)}")

    sharded, first = case("shards"), (torches[:1], pythons[:1])
    store = ["--shards", sharded.folder / "shards"]
    shares = [f"{index + 1}/{SHARDS}" for index in range(SHARDS)]
    shards = [sharded.build(f"shard {share}", *first, *store, "--shard", share) for share in shares]
    slowest = Cost(max(shard.wall for shard in shards), max(shard.cpu for shard in shards))
    longest_path = slowest + sharded.build("final build", *first, *store)
    print(f"the slowest shard and the final build take {longest_path.share_of(next(iter(alone.values())))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("variant")
    parser.add_argument("--torch", required=True, help="releases, with commas")
    parser.add_argument("--python", required=True, help="versions, with commas")
    parser.add_argument(
        "--one-python", action="store_true", help="let one separate build stand for a torch's"
    )
    parser.add_argument("--keep", type=Path, help="a new folder for the cases, which is then not removed")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(given, (given.keep or Path(temporary)).resolve())
