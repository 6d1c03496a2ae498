"""Whether the code in packages runs on a machine. Pure functions of facts."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from gpuforge import specs
from gpuforge.archs import CudaArch, GfxArch
from gpuforge.facts import Artifact, Binary, dotted
from gpuforge.hardware import OPAQUE_LIBRARIES, driver_for_ptx, show
from gpuforge.machines import Gpu, Machine

Kind = Literal["native", "ptx", "cpu", "fails", "unsolvable"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # best first
_TOOLKIT_TAG = re.compile(r"(?<![a-z])(cuda|cu|rocm|hip|sm|gfx)[_-]?v?(\d[\d.]*[a-f]?)")


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    reason: str

    @property
    def rank(self) -> int:
        return KINDS.index(self.kind)

    @property
    def runs(self) -> bool:
        return self.kind in ("native", "ptx")


def judge(artifacts: Sequence[Artifact], machine: Machine, every_gpu: bool = True) -> Verdict:
    """The worst over the machine's GPUs or, without `every_gpu`, over those whose vendor there is code
    for."""
    holders = [artifact for artifact in artifacts if _runnable(artifact)]
    for artifact in artifacts:
        floors = [one.versions.get("GLIBC", ()) for one in artifact.binaries if one.kind == "linked"]
        if floors and min(floors)[:2] > machine.glibc:
            return Verdict(
                "fails", f"{artifact.label} needs glibc {dotted(min(floors))}, not {show(machine.glibc)}"
            )
    if not holders:
        return Verdict("cpu", "there is no GPU code")
    by_gpu = {
        gpu: [found for one in holders if (found := _package(one, gpu, machine))] for gpu in machine.gpus
    }
    verdicts = [verdict for found in by_gpu.values() for verdict in found]
    unserved = [str(gpu) for gpu, found in by_gpu.items() if not found]
    if verdicts and not (unserved and every_gpu):
        return max(verdicts, key=lambda verdict: verdict.rank)
    has, gpus = _listing(_runnable(holders[0])), " and ".join(unserved) or "no GPU"
    return Verdict("fails", f"{holders[0].label} has {has}, and the machine has {gpus}")


def _runnable(artifact: Artifact) -> list[Binary]:
    holders = (binary for binary in artifact.binaries if binary.code and binary.kind != "static")
    return [binary for binary in holders if not binary.path.rpartition("/")[2].startswith(OPAQUE_LIBRARIES)]


def _listing(binaries: Iterable[Binary]) -> str:
    names = (
        str(one)
        for binary in binaries
        for key in ("sass", "ptx", "gfx", "unknown")
        for one in sorted(getattr(binary.code, key))
    )
    return " ".join(dict.fromkeys(names))


def _package(artifact: Artifact, gpu: Gpu, machine: Machine) -> Verdict | None:
    """Files whose names differ only by a toolkit or an architecture are alternatives: one must fit."""
    declared = (specs.lowest(specs.bounds_on(artifact, "__cuda", "cuda-version")) or (0,))[0]
    tagged = re.search(r"(?:^cuda|[-_+]cu)(1\d)", artifact.build or f"{artifact.name}-{artifact.version}")
    major = max(declared, int(tagged[1]) if tagged else 0)
    has_cuda = isinstance(gpu, CudaArch) and any(binary.code.cuda for binary in _runnable(artifact))
    if has_cuda and machine.driver and major > machine.driver[0]:
        return Verdict(
            "fails", f"{artifact.label}: it is for CUDA {major}, and the driver is {show(machine.driver)}"
        )
    alternatives: dict[str, list[Binary]] = {}
    for binary in _runnable(artifact):
        if binary.code.unknown or binary.code.is_for(gpu):
            key = "" if binary.kind == "kernel" else _TOOLKIT_TAG.sub("", binary.path)
            alternatives.setdefault(key, []).append(binary)
    best = [
        min((_binary(one, gpu, machine) for one in group), key=lambda verdict: verdict.rank)
        for group in alternatives.values()
    ]
    worst = max(best, key=lambda verdict: verdict.rank, default=None)
    return worst and Verdict(worst.kind, f"{artifact.label}: {worst.reason}")


def _binary(binary: Binary, gpu: Gpu, machine: Machine) -> Verdict:
    name = binary.path.rpartition("/")[2]
    if (glibc := binary.versions.get("GLIBC", ()))[:2] > machine.glibc:
        return Verdict("fails", f"{name} needs glibc {dotted(glibc)}, not {show(machine.glibc)}")
    verdict = _amd(binary, gpu) if isinstance(gpu, GfxArch) else _nvidia(binary, gpu, machine)
    verdict = verdict or Verdict(
        "fails", f"has no {'readable ' * bool(binary.code.unknown)}code for {gpu}, only {_listing([binary])}"
    )
    return Verdict(verdict.kind, f"{name} {verdict.reason}")


def _amd(binary: Binary, gpu: GfxArch) -> Verdict | None:
    """With a feature left open, the code must serve either setting."""
    fits = [
        next((one for one in sorted(binary.code.gfx) if one.runs_on(setting)), None)
        for setting in gpu.settings()
    ]
    return Verdict("native", f"has {fits[0]}") if all(fits) else None


def _nvidia(binary: Binary, gpu: CudaArch, machine: Machine) -> Verdict | None:
    if machine.driver is None:
        return Verdict("fails", "needs NVIDIA's driver, and there is none")
    if (major := _toolkit_major(binary)) > machine.driver[0]:
        return Verdict("fails", f"is built with CUDA {major}, and the driver is {show(machine.driver)}")
    if native := [arch for arch in binary.code.sass if arch.runs_on(gpu)]:
        return Verdict("native", f"has {max(native)}")
    if not (usable := [arch for arch in binary.code.ptx if arch.runs_on(gpu)]):
        return None
    isa = binary.code.ptx[arch := max(usable)]
    if (needed := driver_for_ptx(isa)) > machine.driver:
        too_new = f"needs driver {show(needed)}, not {show(machine.driver)}"
        return Verdict("fails", f"has only PTX for {gpu}, whose ISA {show(isa)} {too_new}")
    return Verdict("ptx", f"has {arch}, which the driver compiles for {gpu} at first use")


def _toolkit_major(binary: Binary) -> int:
    """As far as its PTX, its runtime or its name shows. A cubin's entry does not say."""
    majors = [driver_for_ptx(isa)[0] for isa in binary.code.ptx.values()]
    majors += [
        int(found[1]) for name in binary.needed if (found := re.fullmatch(r"libcudart\.so\.(\d\d).*", name))
    ]
    majors += [
        int(number[:2])
        for tag, number in _TOOLKIT_TAG.findall(binary.path)
        if tag in ("cuda", "cu") and re.match(r"1\d", number)
    ]
    return max(majors, default=0)
