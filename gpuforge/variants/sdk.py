"""A vendor's SDK that is installed on the machine, because no channel has it."""

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Any

from gpuforge.errors import BadInput
from gpuforge.gpu.registry import vendors
from gpuforge.gpu.sdk import SdkLayout
from gpuforge.gpu.vendor import Vendor
from gpuforge.util.digest import digest, file_digest
from gpuforge.util.versions import Version, parse_version, show
from gpuforge.variants.files import Variant

_FOLDER, _ENVIRONMENT, _VERSION = "variant_sdk", "variant_sdk_env", "variant_sdk_version"
_VERSION_FILES = ("[Vv][Ee][Rr][Ss][Ii][Oo][Nn]*", ".info/version", "*/version.info")
_LISTED = ("bin", "include", "lib", "lib64")


@dataclass(frozen=True)
class Sdk:
    variant: str
    folder: Path
    settings: tuple[str, ...]  # NAME=VALUE, as written
    version_file: str  # within the folder; "" leaves it to be found
    vendor: Vendor[Any] | None = None  # whose toolkit the variant turns on
    release: Version | None = None  # of that toolkit, as the variant gives it

    @cached_property
    def layout(self) -> SdkLayout | None:
        """Where the toolkit's parts lie, if the folder has them as the vendor installs them."""
        return self.vendor.read_sdk(self.folder) if self.vendor else None

    @property
    def usual_folder(self) -> str:
        """Where the vendor's installer would have put it, or nothing if it has no known layout."""
        return self.vendor.toolkit.system_folder if self.vendor and self.layout else ""

    @property
    def run_paths(self) -> list[str]:
        """The folders in which what is built with it looks for its libraries."""
        folders = dict.fromkeys([str(self.folder), self.usual_folder]) if self.usual_folder else ()
        return [f"{folder}/lib" for folder in folders]

    @property
    def absence(self) -> str:
        """Why it cannot be used on this machine, or nothing."""
        if not self.folder.is_dir():
            return f"this machine has no SDK at {self.folder}"
        if self.version_file and not (self.folder / self.version_file).is_file():
            return f"the SDK at {self.folder} has no {self.version_file}"
        if self.release and self.layout and self.layout.release != self.release:
            found, wanted = show(self.layout.release), show(self.release)
            return f"the SDK at {self.folder} is release {found}, and {self.variant} is for {wanted}"
        return ""

    @cached_property
    def _version_files(self) -> list[Path]:
        if self.version_file:
            return [self.folder / self.version_file]
        return [path for glob in _VERSION_FILES for path in sorted(self.folder.glob(glob)) if path.is_file()]

    @property
    def version(self) -> str:
        """The first number with a dot in its version file, or nothing."""
        texts = (path.read_text("utf-8", "replace") for path in self._version_files)
        return next((match[0] for text in texts if (match := re.search(r"\d+(\.\w+)+", text))), "")

    @cached_property
    def fingerprint(self) -> str:
        """A digest of its version files, and of the names and sizes of what it compiles and links with."""
        if self.absence:
            return ""
        paths = (path for name in _LISTED for path in sorted((self.folder / name).rglob("*")))
        sizes = {str(path.relative_to(self.folder)): path.stat().st_size for path in paths if path.is_file()}
        return digest([list(map(file_digest, self._version_files)), sizes, self.settings])

    @cached_property
    def libraries(self) -> frozenset[str]:
        return frozenset(name for _, _, names in os.walk(self.folder) for name in names if ".so" in name)

    def environment(self) -> dict[str, str]:
        """Return its variables. A value may use $SDK, $PATH and the names that are set before it."""
        if re.search(r'[$`"\\]', str(self.folder)):
            raise BadInput(
                f"the SDK's folder {self.folder} has a character that the builder's shell would expand",
                "Link to it from a plainer path, and name that in variant_sdk.",
            )
        values = {"SDK": str(self.folder), "PATH": os.environ.get("PATH", os.defpath)}
        for setting in self.settings:
            name, _, value = setting.partition("=")
            filled = Template(value).safe_substitute({name: "", **values})
            values[name] = filled.strip(":") if name.endswith("PATH") else filled
        return values


def sdk_of(variant: Variant) -> Sdk | None:
    """Return the SDK that a variant names, if any, after checking its keys."""
    folders, settings = variant.values(_FOLDER), variant.values(_ENVIRONMENT)
    for key in (_ENVIRONMENT, _VERSION):
        if variant.values(key) and not folders:
            where = variant.where(key, variant.values(key)[0])
            raise BadInput(f"{where}: {key} does nothing without {_FOLDER}", "Name the SDK's folder there.")
    if not folders:
        return None
    if len(folders) > 1 or not folders[0].startswith(("/", "$", "~")):
        where = variant.where(_FOLDER, folders[-1])
        raise BadInput(f"{where}: {_FOLDER} is not one whole path", "Write it like /opt/sdk or $SDK_HOME.")
    for setting in settings:
        if not re.match(r"[A-Za-z_]\w*=", setting, re.ASCII):
            where = variant.where(_ENVIRONMENT, setting)
            raise BadInput(f"{where}: '{setting}' sets no variable", "Write it like PATH=$SDK/bin:$PATH.")
    folder = Path(os.path.expandvars(folders[0])).expanduser()
    if not folder.is_absolute():  # its variable is empty or not set
        folder = Path(folders[0])
    sdk = Sdk(variant.name, folder, tuple(settings), "".join(variant.values(_VERSION)[:1]))
    for vendor in vendors():
        if release := parse_version("".join(variant.values(vendor.toolkit.version_keys[0])[:1])):
            return replace(sdk, vendor=vendor, release=release)
    return sdk
