"""Architecture lists, read as people write them and written as CMake reads them."""

import re
from dataclasses import dataclass
from itertools import product

from gpuforge import hardware
from gpuforge.errors import BadInput, suggest
from gpuforge.hardware import Span

_CUDA = re.compile(
    r"(?P<prefix>sm_?|compute_)?(?P<number>\d+\.\d|\d{2,3})(?P<suffix>[af]?)(?P<kind>-real|-virtual|\+ptx)?"
)
_HOST_DEPENDENT = ("native", "all", "all-major", "auto", "common")


@dataclass(frozen=True, order=True)
class CudaArch:
    """Machine code (sm_90a) or, with `ptx`, code that the driver compiles (compute_90a)."""

    number: int
    suffix: str = ""
    ptx: bool = False

    def __str__(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.number}{self.suffix}"

    @property
    def span(self) -> Span:
        base = hardware.CUDA_ARCHS[self.number]
        if not self.suffix:
            return base
        return Span(max(base.first, hardware.CUDA_SUFFIXES[self.suffix][1]), base.dropped)

    def runs_on(self, gpu: "CudaArch") -> bool:
        """Plain PTX serves every later GPU, `a` code only its own, and the rest the later ones of a major."""
        if self.suffix == "a" or (gpu.number in hardware.TEGRA and not self.ptx):
            return gpu.number == self.number
        portable = self.ptx and not self.suffix
        return gpu.number >= self.number and (portable or gpu.number // 10 == self.number // 10)


@dataclass(frozen=True, order=True)
class GfxArch:
    """An AMD target, with the features that it forces: ("sramecc+", "xnack-")."""

    target: str
    features: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ":".join((self.target, *self.features))

    @property
    def span(self) -> Span:
        return hardware.GFX_TARGETS[self.target]

    def settings(self) -> list["GfxArch"]:
        """The GPUs that this stands for: one for each setting of the features that it leaves open."""
        choices = [
            [one for one in self.features if one.startswith(name)] or [f"{name}+", f"{name}-"]
            for name, targets in hardware.GFX_FEATURES.items()
            if self.target in targets
        ]
        return [GfxArch(self.target, features) for features in product(*choices)]

    def runs_on(self, gpu: "GfxArch") -> bool:
        serves = gpu.target in (self.target, *hardware.GFX_GENERIC.get(self.target, ()))
        return serves and set(self.features) <= set(gpu.features)


def _words(text: str) -> list[str]:
    words = [word for word in re.split(r"[\s,;]+", re.sub(r"\s+(?=\+ptx)", "", text.lower())) if word]
    if not words:
        raise BadInput("the architecture list is empty", "Name at least one, such as 8.0 or gfx942.")
    for word in words:
        if word in _HOST_DEPENDENT:
            raise BadInput(
                f"'{word}' leaves the choice of architectures to the build machine", "List them by name."
            )
    return words


def parse_cuda(text: str) -> list[CudaArch]:
    """`9.0` and `sm_90` mean machine code, as for torch and nvcc. A bare `90` adds PTX, as for CMake."""
    archs: set[CudaArch] = set()
    for word in _words(text):
        match = _CUDA.fullmatch(word)
        number = int(match["number"].replace(".", "")) if match else 0
        if not match or number not in hardware.CUDA_ARCHS:
            known = (f"sm_{known}" for known in hardware.CUDA_ARCHS)
            raise BadInput(f"'{word}' is not a CUDA architecture", suggest(word, known))
        suffix, kind = match["suffix"], match["kind"]
        if suffix and number < (lowest := hardware.CUDA_SUFFIXES[suffix][0]):
            raise BadInput(f"'{word}': the suffix '{suffix}' starts at sm_{lowest}", "Remove the suffix.")
        virtual = kind == "-virtual" or match["prefix"] == "compute_"
        if not virtual:
            archs.add(CudaArch(number, suffix))
        if virtual or kind == "+ptx" or word == f"{number}{suffix}":
            archs.add(CudaArch(number, suffix, ptx=True))
    return sorted(archs)


def cuda_for_cmake(archs: list[CudaArch]) -> str:
    kinds: dict[str, list[str]] = {}
    for arch in archs:
        kinds.setdefault(f"{arch.number}{arch.suffix}", []).append("-virtual" if arch.ptx else "-real")
    return ";".join(name + (found[0] if len(found) == 1 else "") for name, found in kinds.items())


def parse_gfx(text: str) -> list[GfxArch]:
    archs: list[GfxArch] = []
    for word in _words(text):
        target, *features = word.split(":")
        if target not in hardware.GFX_TARGETS:
            raise BadInput(f"'{target}' is not an AMD GPU target", suggest(target, hardware.GFX_TARGETS))
        names = [feature[:-1] for feature in features]
        for name, feature in zip(names, features, strict=True):
            if name not in hardware.GFX_FEATURES or feature[-1] not in "+-" or names.count(name) > 1:
                raise BadInput(f"'{word}' has a bad feature", "Use xnack and sramecc once each, with + or -.")
            if target not in hardware.GFX_FEATURES[name]:
                raise BadInput(f"'{word}': {target} has no {name} setting", f"Remove ':{feature}'.")
        arch = GfxArch(target, tuple(sorted(features)))
        for other in archs:
            if other.target == target and sorted(names) != [feature[:-1] for feature in other.features]:
                raise BadInput(f"{other} and {arch} cannot share a binary", "Set the same features on both.")
        if arch not in archs:
            archs.append(arch)
    return archs


def gfx_for_cmake(archs: list[GfxArch]) -> str:
    return ";".join(map(str, archs))


def parse_mixed(text: str) -> list[CudaArch | GfxArch]:
    """Either vendor's, to look for in a binary. Here a bare `90` asks only for machine code."""
    words = [f"sm_{word}" if re.fullmatch(r"\d+[af]?", word) else word for word in _words(text)]
    amd = " ".join(word for word in words if word.startswith("gfx"))
    nvidia = " ".join(word for word in words if not word.startswith("gfx"))
    return [*(parse_cuda(nvidia) if nvidia else ()), *(parse_gfx(amd) if amd else ())]
