"""Times one variant of a project as a whole and in shards, which run one after another.

    python -m benchmarks.shards PROJECT VARIANT

The whole build comes first, and its times divide the units. With 4 shards, all of them and the final build
run. With 8 and 16, only the shard that has most to compile runs, as the final build does the same work.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from gpuforge.build.shards.shares import divide


def timed(project: Path, *arguments: object) -> tuple[float, dict[str, Any]]:
    """Return the seconds that a build takes, and the row of the package that compiled most."""
    start = time.monotonic()
    command = [sys.executable, "-m", "gpuforge", "build", "--json", "-C", project, *arguments]
    rows = json.loads(subprocess.check_output(list(map(str, command))))["builds"]
    return time.monotonic() - start, max(rows, key=lambda row: sum((row["compiles"] or {}).values()))


def main(project: Path, variant: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shards = Path(folder, "shards")
        options = [variant, "--force", "--shards", shards]
        whole, row = timed(project, *options)
        slowest = row["units"][0]
        print(f"whole build: {whole:.0f} s for {row['compiles']['misses']} units", flush=True)
        print(f"slowest unit: {slowest['path']}, {slowest['seconds']:.0f} s", flush=True)

        shutil.rmtree(shards / "objects")
        each = [timed(project, *options, "--shard", f"{index}/4")[0] for index in range(1, 5)]
        final, row = timed(project, *options)
        print(f"4 shards: {list(map(round, each))} s; final build: {final:.0f} s, {row['compiles']}")
        print(f" 4: {max(each):.0f} s + {final:.0f} s is {(max(each) + final) / whole:.0%}", flush=True)

        times = max((json.loads(path.read_bytes()) for path in shards.glob("times/*.json")), key=len)
        for count in (8, 16):
            loads = Counter[int]()
            for unit, owner in divide(times, count).items():
                loads.update({owner: times[unit]})
            ((index, load),) = loads.most_common(1)
            shutil.rmtree(shards / "objects")
            seconds = timed(project, *options, "--shard", f"{index}/{count}")[0]
            share = (seconds + final) / whole
            print(
                f"{count:2}: {seconds:.0f} s ({load:.0f} s of compiles) + {final:.0f} s is {share:.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
