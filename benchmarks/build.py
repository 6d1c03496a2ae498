"""Times `gpuforge build` from clean beside plain rattler-build over the same variants.

Both start with no packages and no compiler cache. Run `pixi run build` first, so that downloads are cached.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import ROOT, measure
from gpuforge.project import Project
from gpuforge.util.cache import download_cache
from gpuforge.variants.files import OFF, load_variants

NO_NETWORK = dict.fromkeys(("https_proxy", "HTTPS_PROXY"), "http://127.0.0.1:9")


def plain(folder: Path) -> float:
    """Return the seconds that rattler-build takes for all variants that can be built.

    They go into one folder, so that shared outputs are built once.
    """
    listed = subprocess.check_output([sys.executable, "-m", "gpuforge", "matrix", "--json"], cwd=ROOT)
    rows = json.loads(listed)["builds"]
    skipped = {name for row in rows if row["state"] == "unavailable" for name in row["variants"]}
    total = 0.0
    for variant in load_variants(Project(ROOT, folder)):
        if variant.name not in skipped and not variant.on_request:
            command = ["rattler-build", "build", "-r", "recipe", "-c", "conda-forge", "--skip-existing=local"]
            command += ["-m", "variants/pins.yaml", "-m", f"variants/{variant.name}.yaml"]
            cuda = variant.values("cuda_compiler_version")[0].replace(OFF, "")
            env = {"CONDA_OVERRIDE_CUDA": cuda, "CONDA_BLD_PATH": str(folder / "plain"), "CCACHE_DIR": ""}
            total += measure(command, env)[0]
    return total


def main() -> None:
    # Beside the package cache, so that environments are hard links, as they are in a real build.
    with tempfile.TemporaryDirectory(dir=Path.home(), prefix=".gpuforge-bench-") as name:
        folder = Path(name)
        build = [sys.executable, "-m", "gpuforge", "build", "--output", str(folder / "dist")]
        env = {"GPUFORGE_CACHE": str(folder / "cache"), "CCACHE_DIR": str(folder / "ccache")}
        env["RATTLER_CACHE_DIR"] = str(download_cache())  # so that both builders find the downloads there
        clean, peak = measure(build, env)
        print(
            f"gpuforge build, from clean    {clean:6.1f} s  (its own memory: {peak / 1e6:.0f} MB)", flush=True
        )
        idle = sorted(measure(build, env | NO_NETWORK)[0] for _ in range(5))[2]
        print(f"nothing to do, no network     {idle:6.2f} s  (median of 5)", flush=True)
        print(f"rattler-build, from clean     {plain(folder):6.1f} s")
    print(f"on {len(os.sched_getaffinity(0))} cores")


if __name__ == "__main__":
    main()
