"""Architecture lists. Each entry is a kind of code: sm_90 (machine code), compute_90 (PTX) or gfx942."""

import re

from _moeferry_toolkits import BadSetting

_CUDA = re.compile(r"(sm_?|compute_)?(\d{1,2}\.\d|\d{2,3})([af]?)(-real|-virtual|\+ptx)?")
_GFX = re.compile(r"gfx(\d{1,2}[\da-f]{2}|\d{1,2}(-\d)?-generic)(:(xnack|sramecc)[+-])*")


def parse(text: str, source: str) -> dict[str, list[str]]:
    """Each back end's entries. `9.0` is machine code, as for torch, and a bare `90` adds PTX, as for
    CMake."""
    found: dict[str, set[str]] = {}
    for word in re.findall(r"[^\s,;]+", re.sub(r"\s+\+ptx", "+ptx", text.lower())) or [""]:
        if _GFX.fullmatch(word):
            found.setdefault("rocm", set()).add(word)
        elif match := _CUDA.fullmatch(word):
            name, own = match[2].replace(".", "") + match[3], found.setdefault("cuda", set())
            virtual = match[1] == "compute_" or match[4] == "-virtual"
            if not virtual:
                own.add(f"sm_{name}")
            if virtual or match[4] == "+ptx" or word == name:
                own.add(f"compute_{name}")
        else:
            raise BadSetting(f"{source} has '{word}'; list architectures like sm_90, 9.0+PTX or gfx942")
    return {
        backend: sorted(own, key=lambda code: (number(code), code[0] == "c", code))
        for backend, own in found.items()
    }


def number(code: str) -> int:
    return int(code.partition("_")[2].rstrip("af") or 0)


def runs_on(code: str, gpu: str) -> bool:
    """As in the plugin, which has the last word."""
    if code.startswith("gfx"):
        if "-generic" in code:
            return gpu.startswith(code.partition("-generic")[0].replace("-", ""))
        return code.split(":")[0] == gpu.split(":")[0] and set(code.split(":")) <= set(gpu.split(":"))
    built, has = number(code), number(gpu)
    if code.endswith("a"):
        return built == has
    return has >= built and (has // 10 == built // 10 or (code[0] == "c" and code[-1] != "f"))


def for_cmake(codes: list[str]) -> str:
    return ";".join(
        re.sub(r"compute_(.*)", r"\1-virtual", re.sub(r"sm_(.*)", r"\1-real", code)) for code in codes
    )
