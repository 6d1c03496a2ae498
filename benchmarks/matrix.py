"""Times `gpuforge matrix` as the count of builds grows, beside rattler-build rendering the same variants."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import ROOT, measure

GPUFORGE = [sys.executable, "-m", "gpuforge"]


def heat(root: Path) -> None:
    shutil.copytree(ROOT / "examples/heat", root)
    subprocess.run([*GPUFORGE, "init", "-C", root], cwd=ROOT, check=True, capture_output=True)


def moeferry(root: Path) -> None:
    shutil.copytree(ROOT, root, symlinks=True, ignore=shutil.ignore_patterns(".*", "dist", "build"))


def set_variants(root: Path, count: int) -> list[Path]:
    for old in (root / "variants").glob("*.yaml"):
        if old.stem != "pins":
            old.unlink()
    paths = [root / f"variants/v{rank}.yaml" for rank in range(count)]
    for rank, path in enumerate(paths):
        path.write_text(f'variant_rank: ["{rank}"]\ncuda_compiler_version: ["12.9"]\ncuda_archs: ["90"]\n')
    return paths


def main() -> None:
    print("project   files  builds   first   again  rattler-build, one render a file")
    for make, counts in ((heat, (50, 100, 200)), (moeferry, (31, 64, 131))):
        with tempfile.TemporaryDirectory() as folder:
            make(root := Path(folder, "project"))
            for count in counts:
                paths, matrix = set_variants(root, count), [*GPUFORGE, "matrix", "--json", "-C", str(root)]
                os.environ["GPUFORGE_CACHE"] = f"{folder}/cache-{count}"
                first = measure(matrix)[0]
                builds = len(json.loads(subprocess.check_output(matrix, cwd=ROOT))["builds"])
                ours = sorted(measure(matrix)[0] for _ in range(3))[1]
                render = [
                    "rattler-build",
                    "build",
                    "--render-only",
                    "-r",
                    root / "recipe",
                    "--output-dir",
                    folder,
                ]
                theirs = sum(
                    measure([*render, "-m", root / "variants/pins.yaml", "-m", path])[0] for path in paths
                )
                print(
                    f"{make.__name__:9} {count:5} {builds:7} {first:5.2f} s {ours:5.2f} s {theirs:5.2f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
