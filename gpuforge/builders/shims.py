"""Shim packages for a toolkit's headers and compiler, where the channels have only its runtime.

They go only into the private channel of a build that asks for them. They export no requirement, so the
package that is built does not depend on them.
"""

import io
import json
import logging
import re
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from conda_package_streaming.package_streaming import stream_conda_component

from gpuforge.builders import Output
from gpuforge.conda import formats
from gpuforge.conda.channel_names import show_channels
from gpuforge.conda.specs import spec_name
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.gpu.registry import vendors
from gpuforge.gpu.toolkit import Shim
from gpuforge.util.atomic import write_file
from gpuforge.util.cache import cache_folder
from gpuforge.util.digest import digest
from gpuforge.util.locks import lock

BUILD_PREFIX = "standin_"
HEADERS_VARIABLE = "STAND_IN_HEADERS"  # in the environment of a recipe's build script
# Each package that a shim can replace, with its vendor's description of the shim.
_SHIMS = {
    name: vendor.toolkit.shim
    for vendor in vendors()
    if vendor.toolkit.shim
    for name in vendor.toolkit.shim.packages
}


def replaceable(specs: Iterable[str]) -> dict[str, str]:
    """Return those of the specs that a shim could serve, each with its toolkit's release."""
    releases = {}
    for spec in specs:
        if shim := _SHIMS.get(spec_name(spec)):
            version = re.search(r"\d+(\.\d+)?", spec)
            release = version[0] if version else shim.default_release
            if re.fullmatch(shim.releases, release):
                releases[spec] = release
    return releases


def shimmed_packages(output: Output, channels: Sequence[str]) -> dict[str, str]:
    """Return the release of each requirement that the channels lack and that we can supply."""
    wanted = replaceable([*output.build_specs, *output.host_specs])
    if not wanted:
        return {}
    from gpuforge.conda import solver  # slow to load

    try:
        index = solver.Index(channels, output.subdir)
        return {spec_name(spec): release for spec, release in wanted.items() if not index.query([spec])}
    except BadInput:
        return {}  # An unreachable channel is not a missing package: the build goes ahead, and fails aloud.


def chosen_headers(output: Output) -> str:
    """Return the release whose headers the recipe asks for in the place of the usual ones, or nothing."""
    # It is in recipe.yaml's env or meta.yaml's script_env, of the output or of what that inherits.
    text = json.dumps([output.recipe, output.context], default=str)
    match = re.search(rf'"{HEADERS_VARIABLE}(?:": "?|=)([^",}}]*)', text)
    return match[1] if match else ""


def shims_for(output: Output, channels: Sequence[str]) -> list[Path]:
    """Return a package for each requirement of the output that the channels lack and that we can supply."""
    lacking, newer = shimmed_packages(output, channels), chosen_headers(output)
    for name in lacking:
        if newer and newer not in (known := _SHIMS[name].newer_headers):
            raise BadInput(
                f"{HEADERS_VARIABLE} is '{newer}' in the recipe, and the shim has no such headers",
                f"Set it to {' or '.join(known)}, or remove it for the {_SHIMS[name].description}.",
            )
    if lacking:
        described = ", ".join(dict.fromkeys(_SHIMS[name].description for name in lacking))
        logging.getLogger(__name__).info(
            "%s %s no %s, so %s is built with gpuforge's shim (%s), which is not published",
            show_channels(channels),
            "has" if len(channels) == 1 else "have",
            " or ".join(lacking),
            output.label,
            f"{described}, with those of {newer} over them" if newer else described,
        )
    return shim_packages(lacking, output.subdir, channels, newer)


def shim_packages(
    releases: Mapping[str, str], subdir: str, channels: Sequence[str], newer: str = ""
) -> list[Path]:
    """Return the shim for each package's name and release."""
    return [_package(name, release, subdir, channels, newer) for name, release in releases.items()]


def _package(name: str, release: str, subdir: str, channels: Sequence[str], newer: str = "") -> Path:
    """Return the path of one shim package, which is made in the cache if it is not there."""
    shim = _SHIMS[name]
    major, minor = release.split(".")
    templates = {path: (shim.folder / Path(path).name).read_text() for path in shim.packages[name]}
    overlay = shim.newer_headers[newer] if newer and name == shim.headers_for else ""
    # Installers cache a package by its file name, so other content needs another name.
    build = BUILD_PREFIX + digest([templates, overlay] if overlay else templates)[:8]
    path = cache_folder() / "stand-ins" / subdir / f"{name}-{release}.0-{build}{formats.LEGACY}"
    with lock(path.with_name(".lock")):
        if not path.exists():
            files = {
                place: text.replace("@MAJOR@", major).replace("@MINOR@", minor).encode()
                for place, text in templates.items()
            }
            if name == shim.headers_for:
                files |= _headers(shim, shim.headers_from, channels)
            if overlay:
                files |= _headers(shim, overlay, channels)
            index = {
                "name": name,
                "version": f"{release}.0",
                "build": build,
                "build_number": 0,
                "subdir": subdir,
                "depends": [f"{shim.runtime} {release}.*"],
            }
            write_package(path, index, files)
    return path


def _headers(shim: Shim, carrier: str, channels: Sequence[str]) -> dict[str, bytes]:
    """Return the toolkit's headers, by their paths in the shim, from a package that carries a copy."""
    from gpuforge.conda import solver

    records = solver.Index(channels, "linux-64").query([carrier])
    headers = {}
    if records:
        smallest = min(records, key=lambda record: record.size or 0)
        for archive, member in stream_conda_component(str(solver.fetch(smallest))):
            name = member.name.partition(shim.headers_below)[2]
            if name.startswith(shim.headers_folder) and (content := archive.extractfile(member)):
                headers[f"include/{name}"] = content.read()
    if not headers:
        raise GpuforgeError(
            f"the channels have no {shim.headers_for}, and no {carrier} to take its headers from",
            "Add a channel that has one of them with -c.",
        )
    return headers


def write_package(path: Path, index: Mapping[str, object], files: Mapping[str, bytes]) -> None:
    """Write a minimal conda package, in the .tar.bz2 format, with this index.json and these files."""
    listing = [
        {"_path": name, "path_type": "hardlink", "size_in_bytes": len(data)} for name, data in files.items()
    ]
    info = {
        "info/index.json": json.dumps(index).encode(),
        "info/paths.json": json.dumps({"paths": listing, "paths_version": 1}).encode(),
        "info/files": "\n".join(files).encode(),
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
        for name, data in {**info, **files}.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755 if name.startswith("bin/") else 0o644
            archive.addfile(member, io.BytesIO(data))
    write_file(path, buffer.getvalue())
