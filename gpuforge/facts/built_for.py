"""The record that `gpuforge install` leaves in a wheel's dist-info: what it was built from, and for."""

import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

FILE_NAME = "gpuforge.json"


@dataclass(frozen=True)
class BuiltFor:
    """The source of a wheel, and the environment that it was built against."""

    source: str = ""  # what `gpuforge install` takes to build it again, with no credentials
    identity: str = ""  # the sdist's hash, the commit, or a digest of the folder's files
    editable: bool = False
    torch: str = ""  # its release, such as 2.10; empty if the wheel links no torch
    torch_abi: str = ""  # "unstable" if it works with only that release, or "stable"
    string_abi: str = ""  # that torch's: "cxx11" or "pre-cxx11"
    backend: str = ""  # such as cuda; empty if the wheel uses no GPU toolkit
    toolkit: str = ""  # that toolkit's release, such as 12.8
    architectures: tuple[str, ...] = ()
    packages: dict[str, str] = field(default_factory=dict)  # the releases of others whose ABI it uses
    environment_libraries: tuple[str, ...] = ()  # those that it takes from a conda environment's lib/

    def dumps(self) -> bytes:
        return json.dumps(asdict(self), indent=2).encode() + b"\n"


def parse_built_for(text: bytes) -> BuiltFor | None:
    """Return the record, or None if the text is none. Keys that a later release adds are ignored."""
    try:
        data = json.loads(text)
        known = {key: type(default)(data.get(key, default)) for key, default in vars(BuiltFor()).items()}
    except (ValueError, TypeError, AttributeError):
        return None
    return BuiltFor(**known)


def read_built_for(path: Path) -> BuiltFor | None:
    """Return the record of a wheel or of an installed dist-info folder, or None if it has none."""
    try:
        if path.is_dir():
            return parse_built_for((path / FILE_NAME).read_bytes())
        with zipfile.ZipFile(path) as wheel:
            names = [name for name in wheel.namelist() if name.endswith(f".dist-info/{FILE_NAME}")]
            return parse_built_for(wheel.read(min(names, key=len))) if names else None
    except (OSError, zipfile.BadZipFile):
        return None
