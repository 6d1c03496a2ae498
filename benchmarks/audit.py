"""Times `gpuforge audit` on conda-forge's llama.cpp beside unpacking it and running cuobjdump."""

import asyncio
import statistics
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import rattler

from benchmarks.measure import measure
from gpuforge.conda import solver
from gpuforge.util.zstd import ZstdFile

PACKAGE = "llama.cpp 7700 cuda129*"
LIBRARY = "lib/libggml-cuda.so.0.9.5"
REPEATS = 7


def tenfold(package: Path, unpacked: Path, folder: Path) -> Path:
    """Return a copy of the package with only its CUDA library, whose fat binary is repeated ten times."""
    section, library, result = folder / "section", folder / "large.so", folder / "large-1-0.conda"
    objcopy = folder / "tools/bin/objcopy"
    subprocess.run([objcopy, "-O", "binary", "-j", ".nv_fatbin", unpacked / LIBRARY, section], check=True)
    with (folder / "sections").open("wb") as stream:
        stream.writelines([section.read_bytes()] * 10)
    options = ["--rename-section=.nv_fatbin=.old", unpacked / LIBRARY, library]
    subprocess.run([objcopy, *map(str, options)], check=True)
    subprocess.run([objcopy, f"--add-section=.nv_fatbin={folder}/sections", library], check=True)
    with zipfile.ZipFile(package) as old, zipfile.ZipFile(result, "w") as new:
        info = next(name for name in old.namelist() if name.startswith("info-"))
        new.writestr(info, old.read(info))
        with (
            new.open("pkg-large.tar.zst", "w", force_zip64=True) as packed,
            ZstdFile(packed, "w", level=1) as plain,
            tarfile.open(fileobj=plain, mode="w|") as archive,
        ):
            archive.add(library, LIBRARY)
    return result


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        specs = ["cuda-cuobjdump 12.9.*", "conda-package-handling", "binutils"]
        tools = solver.Index(["conda-forge"]).solve(specs)
        asyncio.run(rattler.install(tools, folder / "tools", show_progress=False))
        records = solver.Index(["conda-forge"]).solve([PACKAGE])
        package = solver.fetch(next(record for record in records if record.name.normalized == "llama.cpp"))
        programs, unpacked = folder / "tools/bin", folder / "unpacked"
        audit = [sys.executable, "-m", "gpuforge", "audit", "--offline", "--json"]
        dump = [[programs / "cuobjdump", flag, unpacked / LIBRARY] for flag in ("-lelf", "-lptx")]
        ours, theirs = [], []
        for _ in range(REPEATS):
            ours.append(measure([*audit, package]))
            subprocess.run(["rm", "-rf", unpacked], check=True)
            steps = [
                measure(step) for step in ([programs / "cph", "extract", package, "--dest", unpacked], *dump)
            ]
            theirs.append((sum(step[0] for step in steps), max(step[1] for step in steps)))
        large = tenfold(package, unpacked, folder)
        rows = {"gpuforge audit": ours, "cph extract, then cuobjdump twice": theirs}
        rows[f"gpuforge audit, a library of {(folder / 'large.so').stat().st_size / 1e9:.1f} GB"] = [
            measure([*audit, large])
        ]
    for label, runs in rows.items():
        seconds, peak = statistics.median(run[0] for run in runs), max(run[1] for run in runs)
        print(f"{label:40} {seconds:5.2f} s {peak / 1e6:5.0f} MB")


if __name__ == "__main__":
    main()
