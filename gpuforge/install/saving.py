"""`install -o`: saves wheels in a folder that is both a simple index and a place for --find-links."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gpuforge.conda.channel import locked
from gpuforge.errors import BadInput
from gpuforge.facts.built_for import BuiltFor, read_built_for
from gpuforge.gpu.registry import vendor_of
from gpuforge.pypi.index import add_to_flat_index
from gpuforge.pypi.wheel_file import editing_wheel
from gpuforge.util.checksums import cached_sha256


def save_index(wheels: Sequence[Path], folder: Path) -> list[Path]:
    """Add the wheels, built or downloaded, to those in the folder, and return their paths there.

    No wheel is replaced. One whose name another has taken gets a higher build tag, which installers prefer.
    """
    folder = folder.absolute()
    try:
        with locked(folder), tempfile.TemporaryDirectory(prefix="gpuforge-saving-") as scratch:
            saved = []
            for number, wheel in enumerate(wheels):
                labelled = _labelled(wheel, Path(scratch, str(number)))
                saved.append(folder / _free_name(labelled, folder))
                add_to_flat_index(folder, labelled, saved[-1].name)
            return saved
    except OSError as error:
        raise BadInput(
            f"cannot save the wheels in {folder}: {error}", "Give -o a folder that you can write."
        ) from None


def _label(built: BuiltFor) -> str:
    """Return what a wheel is for as a local version, such as cu128.torch2.10.sm80.sm90."""
    parts = []
    if built.backend and built.toolkit:
        vendor = vendor_of(built.backend)
        major, minor = built.toolkit.split(".")
        parts.append((vendor.toolkit.wheel_label or vendor.backend).format(major=major, minor=minor))
    if built.torch:
        parts.append(f"torch{built.torch}")
    return ".".join([*parts, *(re.sub("[^a-z0-9]", "", arch.lower()) for arch in built.architectures)])


def _labelled(wheel: Path, scratch: Path) -> Path:
    """Return a built wheel with its label in its version, by which pip and uv can be told to take it."""
    version = wheel.name.split("-")[1]
    label = _label(read_built_for(wheel) or BuiltFor())
    # A longer local version would no longer meet a requirement on the project's own.
    if not label or Version(version).local:
        return wheel
    with editing_wheel(wheel, scratch) as unpacked:
        unpacked.metadata.replace_header("Version", str(Version(f"{version}+{label}")))
    return unpacked.result


def _free_name(wheel: Path, folder: Path) -> str:
    """Return the name under which the folder has this very wheel, or else one that is not taken."""
    name, version, *tags = wheel.name.split("-")
    start, end = f"{name}-{version}-", "-".join(tags[-3:])
    twins = [path for path in folder.iterdir() if path.name.startswith(start) and path.name.endswith(end)]
    for twin in twins:
        if cached_sha256(twin) == cached_sha256(wheel):
            return twin.name
    if not twins:
        return wheel.name
    builds = (parse_wheel_filename(twin.name)[2] for twin in twins)
    return f"{start}{1 + max(build[0] if build else 0 for build in builds)}-{end}"
