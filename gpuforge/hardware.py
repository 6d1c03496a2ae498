"""What is known about GPUs and their toolkits, from the vendors' release notes."""

import re
from dataclasses import dataclass

Version = tuple[int, int]


def parse_version(text: str) -> Version | None:
    """The major and minor of `12.9`, `12.9.1` or `12.9.*`. A bare `12` counts as 12.0."""
    match = re.fullmatch(r"(\d+)(?:\.(\d+))?(?:\.\d+)*(?:\.?\*)?", text)
    return (int(match[1]), int(match[2] or 0)) if match else None


def show(version: Version) -> str:
    return "{}.{}".format(*version)


@dataclass(frozen=True)
class Span:
    """The toolkit releases that can compile for an architecture."""

    first: Version
    dropped: Version | None = None


CUDA_ARCHS: dict[int, Span] = {
    35: Span((5, 0), (12, 0)),
    37: Span((6, 5), (12, 0)),
    50: Span((6, 0), (13, 0)),
    52: Span((6, 5), (13, 0)),
    53: Span((7, 0), (13, 0)),
    60: Span((8, 0), (13, 0)),
    61: Span((8, 0), (13, 0)),
    62: Span((8, 0), (13, 0)),
    70: Span((9, 0), (13, 0)),
    72: Span((9, 1), (13, 0)),
    75: Span((10, 0)),
    80: Span((11, 0)),
    86: Span((11, 1)),
    87: Span((11, 4)),
    88: Span((13, 0)),
    89: Span((11, 8)),
    90: Span((11, 8)),
    100: Span((12, 8)),
    101: Span((12, 8), (13, 0)),  # CUDA 13 calls it sm_110
    103: Span((12, 9)),
    110: Span((13, 0)),
    120: Span((12, 8)),
    121: Span((12, 9)),
}

# Suffix: the lowest architecture that takes it, and the first toolkit that does.
CUDA_SUFFIXES: dict[str, tuple[int, Version]] = {"a": (90, (12, 0)), "f": (100, (12, 9))}

# The newest gcc that nvcc accepts, from each CUDA release on. Releases after the last row are not judged.
NEWEST_GCC: dict[Version, int] = {
    (11, 0): 9,
    (11, 1): 10,
    (11, 4): 11,
    (12, 0): 12,
    (12, 4): 13,
    (12, 8): 14,
    (13, 0): 15,
    (13, 2): 15,
}


def _since(first: Version, names: str) -> dict[str, Span]:
    return dict.fromkeys(names.split(), Span(first))


GFX_TARGETS: dict[str, Span] = {
    **_since((4, 0), "gfx803 gfx900 gfx902 gfx904 gfx906 gfx908 gfx909 gfx90c gfx1010 gfx1011 gfx1012"),
    **_since((5, 0), "gfx90a gfx1013 gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035"),
    **_since((5, 5), "gfx1036 gfx1100 gfx1101 gfx1102 gfx1103"),
    **_since((6, 0), "gfx942"),
    **_since((6, 1), "gfx1150 gfx1151"),
    **_since((6, 3), "gfx1152 gfx1200 gfx1201"),
    **_since((6, 4), "gfx9-generic gfx10-1-generic gfx10-3-generic gfx11-generic gfx12-generic"),
    **_since((7, 0), "gfx950 gfx1153 gfx9-4-generic"),
    **_since((7, 2), "gfx1250"),
    **dict.fromkeys(["gfx940", "gfx941"], Span((5, 7), (7, 0))),
}

# The targets that can be compiled with a feature forced on or off, as in gfx90a:xnack-.
_SRAMECC = frozenset({"gfx906", "gfx908", "gfx90a", "gfx940", "gfx941", "gfx942", "gfx950", "gfx9-4-generic"})
GFX_FEATURES: dict[str, frozenset[str]] = {
    "sramecc": _SRAMECC,
    "xnack": frozenset(name for name in GFX_TARGETS if name.startswith(("gfx9", "gfx101", "gfx10-1"))),
}


# The GPUs that each generic target's code runs on.
GFX_GENERIC: dict[str, tuple[str, ...]] = {
    "gfx9-generic": ("gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"),
    "gfx9-4-generic": ("gfx942", "gfx950"),
    "gfx10-1-generic": tuple(name for name in GFX_TARGETS if re.fullmatch(r"gfx101\d", name)),
    "gfx10-3-generic": tuple(name for name in GFX_TARGETS if re.fullmatch(r"gfx103\d", name)),
    "gfx11-generic": tuple(name for name in GFX_TARGETS if re.fullmatch(r"gfx11\d\d", name)),
    "gfx12-generic": ("gfx1200", "gfx1201"),
}


def newest_gcc(cuda: Version) -> int | None:
    if not min(NEWEST_GCC) <= cuda <= max(NEWEST_GCC):
        return None
    return NEWEST_GCC[max(release for release in NEWEST_GCC if release <= cuda)]


TEGRA = (53, 62, 72, 87, 101, 110)  # NVIDIA promises no binary compatibility for these
GRACE = ("gh200", "gb200", "gb300", "gb10")  # these come only with an Arm processor

CARDS: dict[str, str] = {
    card: arch
    for arch, cards in {
        "sm_37": "k80",
        "sm_60": "p100",
        "sm_61": "p40 gtx1080 gtx1080ti",
        "sm_70": "v100",
        "sm_75": "t4 t400 rtx2060 rtx2070 rtx2080 rtx2080ti",
        "sm_80": "a100 a30 a800",
        "sm_86": "a2 a10 a10g a16 a40 rtxa4000 rtxa5000 rtxa6000 rtx3050 rtx3060 rtx3070 rtx3080 rtx3090",
        "sm_89": "l4 l40 l40s rtx6000ada rtx4060 rtx4070 rtx4080 rtx4090",
        "sm_90": "h100 h200 h800 h20 gh200",
        "sm_100": "b100 b200 gb200",
        "sm_103": "b300 gb300",
        "sm_120": "rtx5060 rtx5070 rtx5080 rtx5090 rtxpro6000",
        "sm_121": "gb10",
        "gfx906": "mi50",
        "gfx908": "mi100",
        "gfx90a": "mi210 mi250 mi250x",
        "gfx942": "mi300a mi300x mi325x",
        "gfx950": "mi350x mi355x",
        "gfx1030": "rx6800 rx6900xt",
        "gfx1100": "rx7900xt rx7900xtx w7900",
        "gfx1101": "rx7800xt",
        "gfx1201": "rx9070 rx9070xt",
    }.items()
    for card in cards.split()
}

# Libraries that keep their kernels in a format of their own. The fat binary in them says nothing of where
# they run.
OPAQUE_LIBRARIES = ("libcufft",)

# The CUDA version of each NVIDIA driver branch.
DRIVERS: dict[int, Version] = {
    450: (11, 0),
    455: (11, 1),
    460: (11, 2),
    465: (11, 3),
    470: (11, 4),
    495: (11, 5),
    510: (11, 6),
    515: (11, 7),
    520: (11, 8),
    525: (12, 0),
    530: (12, 1),
    535: (12, 2),
    545: (12, 3),
    550: (12, 4),
    555: (12, 5),
    560: (12, 6),
    565: (12, 7),
    570: (12, 8),
    575: (12, 9),
    580: (13, 0),
    590: (13, 1),
    595: (13, 2),
}


def driver_for_ptx(isa: Version) -> Version:
    """The first CUDA that knows a PTX ISA version. They count in step, but for 8.6 to 8.8, and before 7.0."""
    major, minor = isa
    return (10, 0) if major < 7 else (major + 4, minor + (major == 8 and minor >= 6))
