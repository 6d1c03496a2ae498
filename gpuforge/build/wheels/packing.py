"""Writes a part's wheel, which auditwheel completes with other packages' libraries, checks and tags."""

import csv
import os
import re
import shutil
import zipfile
from pathlib import Path
from typing import IO

from gpuforge.build.wheels.layout import NO_PREFIX, lay_out, unpack
from gpuforge.build.wheels.metadata import outside_specs, stem_of, tags_of, write_metadata
from gpuforge.build.wheels.parts import WheelGroup, WheelSource, is_the_machines
from gpuforge.build.wheels.sources import GLIBC, WheelFailure, needs_newer_libstdcxx
from gpuforge.conda.tools import program
from gpuforge.facts.folders import read_path
from gpuforge.loader.system import is_manylinux
from gpuforge.plan.builds import Plan
from gpuforge.util.digest import as_in_record, file_digest
from gpuforge.util.folders import remove_folder
from gpuforge.util.graphs import reachable
from gpuforge.util.platforms import processor
from gpuforge.util.process import capture


def link_requirements(plan: Plan, part: WheelSource, prefix: Path, to_copy: bool) -> Path:
    """Install the other people's packages that it runs with, once. Return their folder of libraries.

    Libraries that are `to_copy` into a wheel must not name the folder, which differs between checkouts.
    """
    from gpuforge.conda import solver  # slow to load

    if not prefix.exists():
        index = solver.Index(part.build.channels, part.build.output.subdir, to_install=True)
        records, named = index.solve(outside_specs(plan, part)), NO_PREFIX if to_copy else None
        solver.link(records, prefix, platform=part.build.output.subdir, named_prefix=named)
    return prefix / "lib"


def why_not_to_copy(family: WheelGroup, part: WheelSource, folder: Path) -> str:
    """Return why the libraries in the folder that its wheel would need cannot go into it, or nothing."""
    reasons = []

    def needs(name: str) -> list[str]:
        path = (folder / name).resolve()
        (library,) = read_path(path)
        # A package may hold only a link to the machine's copy.
        if library.errors or not path.is_relative_to(folder.parent.resolve()):
            reasons.append(f"it needs {name}, which none of its requirements has in lib/")
        elif needs_newer_libstdcxx(library):
            reasons.append(
                f"it needs {name}, which conda-forge builds for a newer libstdc++ than manylinux has"
            )
        names = [one for binary in library.binaries for one in binary.needed if not is_manylinux(one)]
        reasons.extend(f"it needs {name}, which needs {one}" for one in names if is_of_a_gpu(one))
        return [] if reasons else names

    def is_of_a_gpu(name: str) -> bool:
        return bool(family.library_wheel(name)) or is_the_machines(name)

    reachable(family.to_copy(part), needs)
    return reasons[0] if reasons else ""


def pack(plan: Plan, family: WheelGroup, part: WheelSource, folder: Path, libraries: Path | None) -> Path:
    """Return the wheel, which is written in the folder. The package's own files stay there, in prefix/."""
    stem, tree = stem_of(family, part), folder / "tree"
    unpack(part.package, folder / "prefix")
    tree.mkdir()
    lay_out(family, part, folder / "prefix", tree, stem)
    write_metadata(plan, family, part, tree / f"{stem}.dist-info")
    wheel = folder / ("-".join(filter(None, (stem, *tags_of(part)))) + ".whl")
    _zip(tree, stem, wheel, zipfile.ZIP_STORED if part.linked else zipfile.ZIP_DEFLATED)
    remove_folder(tree)
    return _repaired(family, part, wheel, libraries) if part.linked else wheel


def _zip(tree: Path, stem: str, wheel: Path, compression: int) -> None:
    record = tree / f"{stem}.dist-info/RECORD"
    files = {path.relative_to(tree).as_posix(): path for path in sorted(tree.rglob("*")) if path.is_file()}
    rows = [(name, as_in_record(file_digest(path)), path.stat().st_size) for name, path in files.items()]
    with record.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, lineterminator="\n").writerows([*rows, (record.relative_to(tree), "", "")])
    with zipfile.ZipFile(wheel, "w", compression) as archive:
        for path in (*files.values(), record):
            with path.open("rb") as source:
                name, status = path.relative_to(tree).as_posix(), path.stat()
                _add(archive, name, source, status.st_size, status.st_mode)


def _add(archive: zipfile.ZipFile, name: str, source: IO[bytes], size: int, mode: int) -> None:
    """Add a file with a fixed time and one of two modes, so that equal files give equal wheels."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (0o100755 if mode & 0o100 else 0o100644) << 16
    entry.compress_type, entry.file_size = archive.compression, size
    with archive.open(entry, "w") as target:
        shutil.copyfileobj(source, target)


def _repaired(family: WheelGroup, part: WheelSource, wheel: Path, libraries: Path | None) -> Path:
    platform = "manylinux_{}_{}_{}".format(*GLIBC, processor(part.build.output.subdir))
    command = [program("auditwheel"), "repair", f"--plat={platform}", "--only-plat", str(wheel)]
    command += [
        f"--wheel-dir={wheel.parent}/repaired",
        *(f"--exclude={one}" for one in family.not_to_copy(part)),
    ]
    env = {
        "PATH": f"{Path(program('patchelf')).parent}{os.pathsep}{os.defpath}",
        "PYTHONHASHSEED": "0",  # it patches libraries in the order of its sets
        "AUDITWHEEL_ZIP_COMPRESSION_LEVEL": "0",
    }
    if libraries:
        env["LD_LIBRARY_PATH"] = str(libraries)
    done = capture(command, env)
    if done.returncode:
        said = re.sub(r"^.*?error: ", "", done.stderr.strip().splitlines()[-1])
        raise WheelFailure(part.build, f"auditwheel refuses it: {said}")
    wheel.unlink()
    (repaired,) = (wheel.parent / "repaired").glob("*.whl")
    # Its zip file has the time of day, and modes that depend on the umask.
    final = wheel.with_name(repaired.name)
    with zipfile.ZipFile(repaired) as old, zipfile.ZipFile(final, "w", zipfile.ZIP_DEFLATED) as new:
        for entry in (entry for entry in old.infolist() if not entry.is_dir()):
            with old.open(entry) as source:
                _add(new, entry.filename, source, entry.file_size, entry.external_attr >> 16)
    repaired.unlink()
    return final
