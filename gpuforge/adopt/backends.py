"""Which back ends a project has, how each is turned on, and the variants that it gets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuforge.adopt.cmake import Command
from gpuforge.errors import BadInput, suggest
from gpuforge.globs import Source, list_files

BACKENDS = ("cpu", "cuda", "rocm")
LANGUAGES = {"cuda": "CUDA", "rocm": "HIP"}
_GFX = "gfx908;gfx90a;gfx942;gfx1030;gfx1100;gfx1101;gfx1102;gfx1151;gfx1200;gfx1201"
# By rank. Only CUDA builds can ask for a driver, so ROCm's stand below the CPU's, or every machine would get
# them.
_VARIANTS = {
    "rocm63": {"rocm_version": "6.3", "rocm_clang_version": "19", "rocm_archs": _GFX},
    "rocm72": {
        "rocm_version": "7.2",
        "hip_compiler": "hip-clang",
        "hip_compiler_version": "7.2",
        "rocm_archs": f"{_GFX};gfx950",
    },
    "cpu": {},
    "cuda129": {"cuda_compiler_version": "12.9", "cuda_archs": "70-real;80-real;90-real;100-real;120"},
    "cuda130": {"cuda_compiler_version": "13.0", "cuda_archs": "75-real;80-real;90-real;100-real;120"},
}
_DEVELOPMENT = re.compile(r"(^|_)(TESTS?|TESTING|BENCHMARKS?|DOCS?)$")
_ON = ("ON", "TRUE", "YES", "1")


@dataclass(frozen=True)
class Switches:
    """The project's own CMake options."""

    defaults: Mapping[str, bool]
    by_backend: Mapping[str, Mapping[str, str]]  # back end: {variable: the value that turns it on}
    always: Sequence[str]  # the back ends whose language it enables whatever is set

    @property
    def development(self) -> list[str]:
        """Those for tests and docs, which a package is built without."""
        return sorted({"BUILD_TESTING", *filter(_DEVELOPMENT.search, self.defaults)})

    def flags(self, backend: str) -> list[str]:
        others = {key: "OFF" for found in self.by_backend.values() for key in found if key in self.defaults}
        return [f"-D{key}={value}" for key, value in {**others, **self.by_backend.get(backend, {})}.items()]

    def backend_of(self, command: Command) -> str:
        """The only back end with which the command runs, or nothing."""
        found = [
            backend
            for backend, own in self.by_backend.items()
            if f"CMAKE_{LANGUAGES.get(backend)}_COMPILER" in command.needs
            or (
                own
                and all(
                    key in command.needs and (value == "ON" or value in command.needs)
                    for key, value in own.items()
                )
            )
        ]
        return found[0] if len(found) == 1 else ""

    def turned_off(self, command: Command) -> str:
        """An option that keeps the command from running in every variant, or nothing."""
        ours = {key for own in self.by_backend.values() for key in own}
        off = {*self.development, *(key for key, default in self.defaults.items() if not default)}
        return min(command.needs & off - ours, default="")


def find_switches(commands: Sequence[Command]) -> Switches:
    options = [one.args for one in commands if one.name in ("option", "cmake_dependent_option") and one.args]
    options += [
        (one.args[0], "", one.args[1])
        for one in commands
        if one.name == "set" and one.after("CACHE") == "BOOL"
    ]
    # A default that is a variable, such as PROJECT_IS_TOP_LEVEL, may well be true.
    defaults = {
        args[0]: len(args) > 2 and (args[2].upper() in _ON or "$" in args[2])
        for args in options
        if re.fullmatch(r"\w+", args[0])
    }
    choices = {one.args[0] for one in commands if one.name == "set" and one.after("CACHE") == "STRING"}
    by_backend: dict[str, dict[str, str]] = {}
    always = []
    for backend, language in LANGUAGES.items():
        enabling = [
            one
            for one in commands
            if one.name in ("project", "enable_language") and language in one.args[one.name == "project" :]
        ]
        if any(not one.conditions for one in enabling):
            always.append(backend)
        for command in enabling[:1]:
            by_backend[backend] = dict.fromkeys(sorted(command.needs & defaults.keys()), "ON")
            for words in command.conditions:
                if (
                    len(words) == 3
                    and words[0] in choices
                    and words[1] == "STREQUAL"
                    and re.fullmatch(r"\w+", words[0] + words[2])
                ):
                    by_backend[backend][words[0]] = words[2]
    for key in {key for own in by_backend.values() for key in own} & choices:
        listed = (word for one in commands if key in one.args for word in one.args)
        if cpu := next((word for word in listed if word.lower() in ("cpu", "none", "host", "off")), None):
            by_backend.setdefault("cpu", {})[key] = cpu
    return Switches(defaults, by_backend, always)


def choose_backends(asked: str | None, switches: Switches, notes: list[str]) -> list[str]:
    if asked is None:
        if not switches.by_backend:
            notes.append(
                "No project() or enable_language() names CUDA or HIP. If it has GPU code, use --backends."
            )
        return list(switches.always) or [
            one for one in BACKENDS if one == "cpu" or one in switches.by_backend
        ]
    chosen = [word for word in re.split(r"[\s,;]+", asked.lower()) if word]
    for word in chosen or [""]:
        if word not in BACKENDS:
            raise BadInput(f"--backends: '{word}' is not a back end", suggest(word, BACKENDS))
        if word != "cpu" and word not in switches.by_backend:
            notes.append(
                f"Nothing enables the language {LANGUAGES[word]}. "
                f"Add the options that turn on {word} to build.sh."
            )
        for other in set(switches.always) - {word}:
            notes.append(
                f"{LANGUAGES[other]} is always enabled, so {word} cannot build until "
                f"enable_language({LANGUAGES[other]}) is under an option."
            )
    return [one for one in BACKENDS if one in chosen]


def choose_variants(
    root: Path, backends: Sequence[str], torch: bool, notes: list[str]
) -> dict[str, dict[str, str]]:
    """Each variant's settings."""
    variants = {
        name: {"variant_rank": str(rank), **settings}
        for rank, (name, settings) in enumerate(_VARIANTS.items())
        if name.startswith(tuple(backends))
    }
    if "rocm" in backends and _needs_hip_headers(root):
        del variants["rocm63"]
        notes.append(
            "The sources include HIP's headers, which conda-forge's ROCm 6 lacks, so ROCm gets only rocm72."
        )
    for name in {"rocm72", *["cuda130"] * torch} & variants.keys():
        if len(variants) > 1:  # passed over where the channel lacks its compiler, or its pytorch
            variants[name]["variant_optional"] = "true"
    if torch and "rocm" in backends:
        notes.append("conda-forge has no ROCm pytorch, so the ROCm variants build against the CPU one.")
    return variants


def _needs_hip_headers(root: Path) -> bool:
    paths = list_files(Source(root, ("*.hip", "*.cu", "*.cuh", "*.h", "*.hpp", "*.cpp", "*.cc")), root, ())
    texts = (path.read_bytes() for path in paths if path.is_file())
    return any(re.search(rb"include\s*[<\"]hip/", text) and b"__has_include" not in text for text in texts)
