"""Reads what the user asks for: requirements, addresses, paths and requirements files."""

import logging
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from gpuforge.conda import offline
from gpuforge.errors import BadInput
from gpuforge.pypi.pip_settings import index_flags
from gpuforge.util.secrets import remember_address

_log = logging.getLogger(__name__)
UNNAMED = "unnamed-project"  # stands for the name that only a project's sources can tell
_URL = re.compile(r"[\w+]+://|file:|git@[\w.-]+:")
_FILE = re.compile(r"\.(whl|tar(\.(gz|bz2|xz))?|tgz|zip)$")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_FORMS = "Give NAME, NAME==VERSION, git+URL, a folder such as ./project, a wheel or an sdist."
_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
# These say how pip is to build or choose, which is what this verb decides by itself.
_IGNORED_OPTIONS = (
    "--no-build-isolation",
    "--prefer-binary",
    "--only-binary",
    "--no-binary",
    "--use-feature",
)


@dataclass(frozen=True)
class Request:
    """One package that the user has named."""

    text: str  # as it was typed
    requirement: Requirement  # with no URL
    address: str = ""  # of a wheel, an archive, a repository or a folder
    editable: bool = False

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    @property
    def is_wheel(self) -> bool:
        return urlsplit(self.address).path.endswith(".whl")


@dataclass
class Wanted:
    """All that the arguments and the requirements files ask for."""

    requests: list[Request] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    hashes: dict[str, set[str]] = field(default_factory=dict)  # by name: the SHA-256 that its file may have
    options: list[str] = field(default_factory=list)  # uv's, for the indexes
    arguments: list[str] = field(default_factory=list)  # those that ask for the packages on a command line

    def use_index(self, url: str | None, no_index: bool) -> None:
        """Put another index in PyPI's place, or use none."""
        if url:
            self.options.insert(0, f"--default-index={_location(url, Path())}")
        if no_index:
            self.options.append("--no-index")

    def index_flags(self, prefix: Path) -> list[str]:
        """Return uv's flags for the indexes that were named, and then for those in pip's settings."""
        flags = list(dict.fromkeys([*self.options, *index_flags(prefix)]))
        indexes = ("--index=", "--default-index=")
        if "--no-index" in self.options:
            flags = [flag for flag in flags if not flag.startswith(indexes)]
        elif "--no-index" in flags and any(flag.startswith(indexes) for flag in self.options):
            flags.remove("--no-index")
        defaults = [flag for flag in flags if flag.startswith("--default-index=")]
        return [flag for flag in flags if flag not in defaults[1:]]


def read_wanted(
    specs: Sequence[str],
    editables: Sequence[str],
    files: Sequence[Path],
    indexes: Sequence[str],
    find_links: Sequence[str],
) -> Wanted:
    """Return what the arguments of `install` ask for."""
    if not (specs or editables or files):
        raise BadInput("there is nothing to install", f"{_FORMS} Or give -r FILE.")
    wanted = Wanted(arguments=list(specs))
    wanted.options += [f"--index={_location(index, Path())}" for index in indexes]
    wanted.options += [f"--find-links={_location(folder, Path())}" for folder in find_links]
    for spec in specs:
        wanted.requests.append(parse_request(spec))
        if "/" not in spec and not wanted.requests[-1].address and _is_project(Path(spec)):
            _log.info("%s is taken for a name on the indexes. For the folder, write ./%s", spec, spec)
    for spec in editables:
        wanted.requests.append(_editable(spec))
        wanted.arguments += ["-e", spec]
    for file in files:
        _read_file(file, wanted, (), are_constraints=False)
        wanted.arguments += ["-r", str(file)]
    return wanted


def parse_request(text: str) -> Request:
    """Return the request in one argument, or in one line of a requirements file."""
    text = text.strip()
    _refuse_lookalike(text)
    if named := re.match(r"([\w.-]+)\s*(\[[^]]*\])?\s*@\s*(?=[\w+]+://|file:|[.~]*/)", text):
        name, extras, address = named[1], named[2] or "", text[named.end() :]
    elif _URL.match(text) or _is_path(re.split(r"[;\[]", text)[0].strip()):
        name, extras, address = "", "", text
    else:
        return Request(text, _requirement(text, text))
    # A URL may hold a semicolon, so its marker comes after a space.
    address, *marker = re.split(r"\s+;|;\s+" if _URL.match(address) else ";", address, maxsplit=1)
    if ending := re.search(r"\[[\w ,.-]*\]$", address := address.strip()):
        address, extras = address[: ending.start()], ending[0]
    if egg := re.search(r"[#&]egg=([\w.-]+)", address):
        name = name or egg[1]
    if _URL.match(address):
        remember_address(address.removeprefix("git+"), is_source=True)
    else:
        address = _location(address, Path())
    if (file := unquote(urlsplit(address).path).rpartition("/")[2]).endswith(".whl"):
        try:
            name = parse_wheel_filename(file)[0]
        except InvalidWheelFilename:
            raise BadInput(
                f"{file} is not named as a wheel must be", "Give the file back its original name."
            ) from None
    return Request(text, _requirement(";".join([f"{name or UNNAMED}{extras}", *marker]), text), address)


def _refuse_lookalike(text: str) -> None:
    """Raise BadInput for a file that is no package. On an index, its name could be a stranger's."""
    path = Path(text)
    if "://" in text or os.path.isdir(text):  # noqa: PTH112 (it raises nothing for a long line)
        return
    if path.name in _PROJECT_FILES:
        folder = shlex.quote(os.path.join(".", os.path.dirname(text)))  # noqa: PTH118, PTH120 (they keep ./)
        raise BadInput(f"{text} is only one file of a project", f"Give its folder: {folder}")
    if re.search(r"\.txt$|requirements[\w.-]*\.in$", path.name):
        raise BadInput(f"{text} is not a package", f"For a requirements file, write -r {shlex.quote(text)}")


def _is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in _PROJECT_FILES)  # noqa: PTH113 (as above)


def _is_path(text: str) -> bool:
    return "/" in text or text.startswith((".", "~")) or bool(_FILE.search(text))


def _requirement(line: str, typed: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement:
        step = _FORMS
        if re.fullmatch(r"[\w.-]+=[\d.]+", line):
            step = f"Write {line.replace('=', '==')}."
        raise BadInput(f"'{typed}' is not a requirement", step) from None


def _location(text: str, base: Path) -> str:
    """Return the URL itself, or the URL of a path that exists, from `base` or from the current folder."""
    if _URL.match(text):
        remember_address(text)
        return text
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (it leaves an unknown user's ~ as it is)
    for candidate in (base / path, path):
        if candidate.exists():
            return Path(os.path.normpath(candidate.absolute())).as_uri()
    raise BadInput(f"there is no file or folder {text}", "Check the path. A repository's is git+https://…")


def _editable(text: str) -> Request:
    # After -e, a bare word is a folder.
    is_bare = re.fullmatch(r"\w[\w.-]*(\[.*\])?", text)
    request = parse_request(f"./{text}" if is_bare else text)
    if not request.address.startswith("file:") or _FILE.search(request.address):
        raise BadInput(f"-e needs a folder, and {text} is none", "Clone or unpack it, and give that folder.")
    return replace(request, editable=True)


def _read_file(path: Path, wanted: Wanted, parents: tuple[Path, ...], are_constraints: bool) -> None:
    """Add what a requirements file holds, in pip's format."""
    if path.resolve() in parents:
        raise BadInput(f"{path} includes itself", "Remove the line that does so.")
    try:
        content = path.read_bytes()
        # PowerShell's `pip freeze >` writes UTF-16.
        text = content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace"
        )
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}", "Check the path.") from None
    line = ""
    for number, part in enumerate([*text.splitlines(), ""], 1):
        line += re.sub(r"(^|\s)#.*", "", part).rstrip()
        if line.endswith("\\"):
            line = line.removesuffix("\\")
            continue
        line = re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], match[0]), line).strip()
        try:
            if line.startswith("-"):
                _read_options(line, path, wanted, (*parents, path.resolve()), are_constraints)
            elif line:
                _read_requirement(line, wanted, are_constraints)
        except BadInput as error:
            raise BadInput(f"{path}, line {number}: {error.cause}", error.fix) from None
        line = ""


def _read_requirement(line: str, wanted: Wanted, is_constraint: bool) -> None:
    spec, *options = re.split(r"\s+(?=--)", line)
    request = parse_request(spec)
    for option in options:
        if not (checksum := re.fullmatch(r"--hash[= ]\s*sha256:(\w{64})", option)):
            raise BadInput(f"{option} is not supported", "After a requirement, give only --hash=sha256:HEX.")
        wanted.hashes.setdefault(request.address or request.name, set()).add(checksum[1].lower())
    if is_constraint:
        wanted.constraints.append(request.requirement)
    else:
        wanted.requests.append(request)


def _read_options(
    line: str, path: Path, wanted: Wanted, parents: tuple[Path, ...], are_constraints: bool
) -> None:
    for text in re.split(r"\s+(?=--)", line):
        option, value = re.split(r"(^--[\w-]*|^-.?)[=\s]*", text)[1:]
        option = _SHORT_OPTIONS.get(option, option)
        if re.fullmatch(r"(['\"]).*\1", value):
            value = " ".join(shlex.split(value))
        if option in ("--requirement", "--constraint"):
            _read_file(path.parent / value, wanted, parents, are_constraints or option == "--constraint")
        elif option == "--editable":
            wanted.requests.append(_editable(value))
        elif option == "--index-url":
            wanted.options.append(f"--default-index={_location(value, path.parent)}")
        elif option == "--extra-index-url":
            # To pip, this line means the best release on any index.
            wanted.options += [
                f"--index={_location(value, path.parent)}",
                "--index-strategy=unsafe-best-match",
            ]
        elif option == "--find-links":
            wanted.options.append(f"--find-links={_location(value, path.parent)}")
        elif option == "--trusted-host":
            wanted.options.append(f"--allow-insecure-host={value}")
        elif option == "--no-index":
            wanted.options.append(option)
        elif option == "--pre":
            wanted.options.append("--prerelease=allow")
        elif option in _IGNORED_OPTIONS:
            offline.warn(f"{option} in {path} has no effect: a wheel is built only if none runs here.")
        elif option != "--require-hashes":
            raise BadInput(f"the option {option} is not supported", "Remove it.")
