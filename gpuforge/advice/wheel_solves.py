"""Resolves pip's requirements for a described machine with uv, and judges the wheels that it chooses."""

import json
import os
import re
import sys
import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from packaging import tags
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from gpuforge.advice.wheel_files import Wheel, WheelReader
from gpuforge.conda import offline
from gpuforge.errors import BadInput
from gpuforge.gpu.registry import vendors
from gpuforge.gpu.verdict import Verdict
from gpuforge.machines import Machine
from gpuforge.pypi.uv import ONLY_WHEELS, run_uv
from gpuforge.util.cache import cache_folder, cache_json
from gpuforge.util.digest import digest
from gpuforge.util.platforms import processor
from gpuforge.util.versions import Version, show
from gpuforge.verdicts.loading import PackageJudge

FRAMEWORKS = ("torch", "jax")  # their code runs beside a project's, so it decides the verdict too
_UV_LEVELS = (17, 28, *range(31, 41))  # the manylinux_2_N that uv can resolve for
_OLD_TAGS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}

Resolution = tuple[Wheel, ...] | str  # the wheels that would be installed, or else why none would


@dataclass(frozen=True)
class WheelSolve:
    """What pip or uv installs on a machine, and the verdict on it."""

    wheels: tuple[Wheel, ...]
    verdict: Verdict
    unread: tuple[str, ...] = ()  # wheels that may hold GPU code, and were not read


@dataclass(frozen=True)
class ReleaseFiles:
    """What the indexes have of one version of a project."""

    name: str
    version: str
    wheels: tuple[Wheel, ...]
    sdist: Wheel | None  # its address and hash


class WheelChecker:
    """Resolves with uv, and judges the result. `indexes` come before those of uv's own settings.

    `in_bulk` is for hundreds of questions: resolutions are cached for the day, and each release is read for
    one Python only. `options` are more of uv's. Packages keep their `preferred` versions where they can.
    """

    def __init__(
        self,
        indexes: Sequence[str] = (),
        deep: bool = False,
        in_bulk: bool = False,
        options: Sequence[str] = (),
        preferred: Mapping[str, str] | None = None,
    ) -> None:
        self._options, self._preferred = options, preferred or {}
        self._indexes, self._deep, self.in_bulk = indexes, deep, in_bulk
        self._judge = PackageJudge(has_all_requirements=deep)
        self._resolve = cache(self._from_cache if in_bulk else self._run_uv)
        # By project and platform: each minor release that was resolved, with its toolkit's major version.
        self.toolkits: defaultdict[tuple[str, str], dict[Version, int]] = defaultdict(dict)
        addresses = [option.partition("=")[2] for option in options if "://" in option]
        reader = WheelReader([*indexes, *addresses], one_python=in_bulk)
        self.read, self.download_size = cache(reader.read), cache(reader.download_size)
        self.open = reader.open

    def attempt(self, specs: tuple[str, ...], machine: Machine, python: str) -> WheelSolve:
        """Return what the requirements install, and how that fares on the machine."""
        named = tuple(map(name_in, specs))
        wheels = self.resolve(specs, machine, python)
        if isinstance(wheels, str):
            return WheelSolve((), Verdict("unsolvable", wheels))
        return self.check(wheels, machine, named)

    def check(self, wheels: tuple[Wheel, ...], machine: Machine, named: tuple[str, ...] = ()) -> WheelSolve:
        """Judge the `named` wheels with their plugins, the local ones and, for a GPU, the frameworks."""
        named += FRAMEWORKS if machine.gpus else ()
        read = [wheel for wheel in wheels if self._deep or wheel.is_local or belongs_to(wheel.name, named)]
        unread = tuple(wheel.name for wheel in wheels if _may_hold_code(wheel) and wheel not in read)
        return WheelSolve(wheels, self.judge(read, machine), unread)

    def judge(self, wheels: Sequence[Wheel], machine: Machine) -> Verdict:
        """Return the verdict on just these wheels: on their GPU code, and on whether they load together."""
        return self._judge.judge(tuple(map(self.read, wheels)), machine)

    def resolve(self, specs: tuple[str, ...], machine: Machine, python: str) -> Resolution:
        """Return the wheels that would be installed, or else why none would."""
        return self._resolve(specs, machine.platform, machine.glibc, python) if specs else ()

    def _from_cache(self, specs: tuple[str, ...], platform: str, glibc: Version, python: str) -> Resolution:
        """Return today's resolution from the cache, or else run uv and cache that."""
        settings = {name: value for name, value in os.environ.items() if name.startswith("UV_")}
        key = digest([sorted(specs), platform, glibc, python, self._indexes, settings])
        file = cache_folder() / "solves" / f"{key}.json"
        with suppress(OSError, ValueError, TypeError):
            day, stored = json.loads(file.read_bytes())
            if day == str(date.today()):
                return stored if isinstance(stored, str) else tuple(Wheel(*fields) for fields in stored)
        wheels = self._run_uv(specs, platform, glibc, python)
        if not ((session := offline.session()) and session.index_outage):
            stored = wheels if isinstance(wheels, str) else list(map(astuple, wheels))
            cache_json(file, [str(date.today()), stored])
        return wheels

    def _run_uv(self, specs: tuple[str, ...], platform: str, glibc: Version, python: str) -> Resolution:
        levels = [level for level in _UV_LEVELS if (2, level) <= glibc]
        if not levels:
            raise BadInput(f"uv cannot resolve for glibc {show(glibc)}", "Give 2.17 or later.")
        options = [ONLY_WHEELS, f"--python-version={python}", *self._options]
        # Else uv starts the active environment's Python, which runs the code in its .pth files.
        options.append(f"--python={sys.executable}")
        options += [f"--index={index}" for index in self._indexes]
        options.append(f"--python-platform={processor(platform)}-manylinux_2_{levels[-1]}")
        releases = resolve_releases(specs, options, self._preferred or None)
        if isinstance(releases, str):
            return releases
        wheels = tuple(filter(None, (preferred(found.wheels, python, platform, glibc) for found in releases)))
        return wheels if len(wheels) == len(releases) else f"not all of it has wheels for Python {python}"


def resolve_releases(
    specs: Sequence[str],
    options: Sequence[str],
    versions: Mapping[str, str] | None = None,
    variables: Mapping[str, str] | None = None,
) -> list[ReleaseFiles] | str:
    """Return the releases that uv chooses, or else why it finds none. It keeps `versions` where it can."""
    with tempfile.TemporaryDirectory() as folder:
        wanted, lock = Path(folder, "requirements.in"), Path(folder, "pylock.toml")
        wanted.write_text("\n".join(specs), "utf-8")
        if versions:  # uv keeps what its output file already has
            lock.write_text(_lock_file(versions), "utf-8")
        done = run_uv("pip", "compile", wanted, f"--output-file={lock}", *options, variables=variables)
        message = " ".join(re.sub(r"[×╰├│─▶]", " ", done.stderr).split())  # noqa: RUF001
        # To follow this hint of uv's would let any index's package of the same name win.
        message = "".join(part for part in re.split("(?= hint: )", message) if not _is_unsafe_hint(part))
        if done.returncode and "No solution found" in message:
            return message
        if done.returncode:
            raise BadInput(f"uv failed: {message}", "Check the requirement, the indexes and the network.")
        extra = re.search(r"`[^`]*` does not have an extra named `[^`]*`", message)
        if extra and versions is None:  # an installed package's other releases may lack its extras
            return extra[0].strip()
        packages = tomllib.loads(lock.read_text("utf-8")).get("packages", ())
        if not packages:
            return "its marker leaves nothing to install on this machine"
        return [_files_of(package, Path(folder)) for package in packages]


def _lock_file(versions: Mapping[str, str]) -> str:
    tables = (f'[[packages]]\nname = "{name}"\nversion = "{version}"' for name, version in versions.items())
    return "\n".join(['lock-version = "1.0"', 'created-by = "gpuforge"', *tables])


def _is_unsafe_hint(text: str) -> bool:
    return text.startswith(" hint: ") and "unsafe-" in text


def _files_of(package: Mapping[str, Any], folder: Path) -> ReleaseFiles:
    """Return the files of a package in a pylock.toml that lies in `folder`."""

    def described(file: Mapping[str, Any]) -> Wheel:
        url = file.get("url") or (folder / file["path"]).resolve().as_uri()
        sha256 = file.get("hashes", {}).get("sha256", "")
        return Wheel(package["name"], package["version"], url, sha256, file.get("size", 0))

    wheels = [package["archive"]] if "archive" in package else package.get("wheels", ())
    sdist = described(package["sdist"]) if "sdist" in package else None
    return ReleaseFiles(package["name"], package["version"], tuple(map(described, wheels)), sdist)


def preferred(wheels: Sequence[Wheel], python: str, platform: str, glibc: Version) -> Wheel | None:
    """Return the wheel of one release that an installer would take, if any fits."""
    places = supported_tags(python, platform, glibc)
    fitting = {}
    for wheel in wheels:
        _, _, build, wheel_tags = parse_wheel_filename(wheel.file_name)
        if supported := [places[tag] for tag in wheel_tags if tag in places]:
            fitting[wheel] = (-min(supported), build)
    return max(fitting, key=fitting.__getitem__, default=None)


@cache
def name_in(spec: str) -> str:
    """Return the project that a requirement names, as an index spells it."""
    try:
        return canonicalize_name(Requirement(spec).name)
    except InvalidRequirement:
        raise BadInput(f"'{spec}' is not a requirement for pip", "Write it like torch==2.10.0.") from None


@cache
def belongs_to(name: str, projects: tuple[str, ...]) -> bool:
    """Return whether the name is that of one of the projects, or of a plugin such as NAME-cuda."""
    return any(f"{name}-".startswith(f"{project}-") for project in projects)


@cache
def supported_tags(python: str, platform: str, glibc: Version, abi: str = "") -> dict[tags.Tag, int]:
    """Return the place of each fitting tag, such as cp312-cp312-manylinux_2_28_x86_64. The best has 0."""
    version = tuple(map(int, python.split(".")))
    cpu = processor(platform)
    platforms = []
    for level in range(glibc[1], 4, -1):
        platforms += [f"{name}_{cpu}" for name in (f"manylinux_2_{level}", _OLD_TAGS.get(level)) if name]
    platforms.append(f"linux_{cpu}")
    name = f"cp{python.replace('.', '')}"
    abi = abi or (f"{name}m" if version < (3, 8) else name)
    fitting = [
        *tags.cpython_tags(version, [abi], platforms),
        *tags.compatible_tags(version, name, platforms),
    ]
    return {tag: place for place, tag in enumerate(fitting)}


@cache
def _may_hold_code(wheel: Wheel) -> bool:
    """Return whether the wheel's name or version suggests GPU code."""
    toolkits = [vendor.toolkit for vendor in vendors()]
    words = "|".join(word for toolkit in toolkits for word in toolkit.library_words)
    is_of_toolkit = any(wheel.name.startswith(toolkit.wheel_prefixes) for toolkit in toolkits)
    is_named = is_of_toolkit or wheel.name == "torch" or re.search(words, f"{wheel.name} {wheel.version}")
    return bool(is_named) and not wheel.file_name.endswith("-any.whl") and not wheel.version.endswith("+cpu")
