"""The back ends that a project is packaged for, and their variants."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpuforge.adopt.cmake import Command
from gpuforge.adopt.switches import BACKENDS, LANGUAGES, Switches
from gpuforge.errors import BadInput, suggest
from gpuforge.globs import Source, list_files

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


def choose_backends(asked: str | None, switches: Switches, notes: list[str]) -> list[str]:
    possible = list(switches.settings or switches.enabling)
    chosen = possible if asked is None else [word for word in re.split(r"[\s,;]+", asked.lower()) if word]
    if not switches.enabling and asked is None:
        notes.append(
            "No project() or enable_language() names CUDA or HIP. If it has GPU code, use --backends."
        )
    for word in chosen or [""]:
        command = switches.enabling.get(word)
        if word not in BACKENDS:
            raise BadInput(f"--backends: '{word}' is not a back end", suggest(word, BACKENDS))
        if word != "cpu" and not command:
            notes.append(
                f"Nothing enables the language {LANGUAGES[word]}. "
                f"Add the options that turn on {word} to build.sh."
            )
        elif word not in switches.settings:
            others = " or ".join(LANGUAGES[other] for other in switches.enabling if other != word)
            notes.append(
                f"No option turns off {others}, so {word} cannot build. Put enable_language() under one."
            )
        elif command and command.conditional and not switches.flags(word) and not _probed(command):
            notes.append(
                f"{command.where}: it is not plain what turns on {word}. Add any option for that to build.sh."
            )
    return [one for one in BACKENDS if one in chosen]


def _probed(command: Command) -> bool:
    return any(test.variable.endswith(("_COMPILER", "_FOUND")) for test in command.tests)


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
