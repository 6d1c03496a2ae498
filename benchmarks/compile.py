"""Times an on-demand plugin: its first compile, and its load from the cache beside that of a packaged one.

Run it where moeferry-src is installed and the back end's own package is not: `compile.py sm_90`.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Nothing else is imported first, so the cache pays for every module that it needs.
FIRST_USE = """
import sys, time
start = time.perf_counter()
from moeferry import _native
imported = time.perf_counter()
plugin = _native.plugin_query(int(sys.argv[1]))
print(imported - start, time.perf_counter() - imported, plugin["path"] if plugin["usable"] else "")
"""


def main(arch: str) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def python(*arguments: str, **variables: str) -> str:
            env = os.environ | {"MOEFERRY_CACHE": folder, "PYTHONDONTWRITEBYTECODE": ""} | variables
            return subprocess.check_output([sys.executable, *arguments], env=env, text=True).strip()

        start = time.perf_counter()
        plugin = python("-m", "moeferry", "compile", "--arch", arch)
        print(f"first compile for {arch}: {time.perf_counter() - start:.1f} s")
        ways = {"from the cache": "", "as if packaged": str(Path(plugin).parent)}
        index = "2" if arch.startswith("gfx") else "1"
        rounds = [
            [
                python("-c", FIRST_USE, index, MOEFERRY_PLUGIN_PATH=path).split(maxsplit=2)
                for path in ways.values()
            ]
            for _ in range(21)
        ]
        imports = statistics.median(float(cached[0]) * 1e3 for cached, _ in rounds)
        print(f"import: {imports:.0f} ms")
        if not rounds[0][0][2:]:  # the loader then tries the cache in both ways
            print("loads are not compared, as there is no such GPU here")
            return
        for way, runs in zip(ways, zip(*rounds, strict=True), strict=True):
            if any(run[2:] != [plugin] for run in runs):
                sys.exit("another plugin was loaded; remove the back end's own package")
            loads = sorted(float(run[1]) * 1e3 for run in runs)
            print(f"first use, {way}: {loads[10]:.0f} ms (quartiles {loads[5]:.0f} to {loads[15]:.0f})")


if __name__ == "__main__":
    main(sys.argv[1])
