"""The bounds that a package puts on its dependencies, in conda's language or in pip's."""

import re

from gpuforge.facts import Artifact


def spec_name(spec: str) -> str:
    return re.split(r"[\s=<>!~\[(;@]", spec.rpartition("::")[2].strip(), maxsplit=1)[0]


def required(artifact: Artifact) -> list[str]:
    """Without those of a wheel's extras."""
    return [spec for spec in artifact.depends if not re.search(r";.*\bextra\b", spec)]


def bounds_on(artifact: Artifact, *names: str) -> list[str]:
    """The version part of each requirement or constraint on those packages, which may be empty."""
    specs = (spec.partition(";")[0].strip() for spec in (*required(artifact), *artifact.constrains))
    rests = (
        re.sub(r"\[.*?\]|[()]", "", spec[len(spec_name(spec)) :])
        for spec in specs
        if spec_name(spec).lower() in names
    )
    return [next(iter(re.sub(r"(?<=[<>=,])\s+", "", rest).split()), "") for rest in rests]


def _versions(bounds: list[str], operators: str) -> list[tuple[int, ...]]:
    found = (
        match
        for bound in bounds
        for match in re.findall(rf"(?:^|,)(?:{operators})(\d{{1,9}}(?:\.\d{{1,9}})*)", bound)
    )
    return [tuple(map(int, text.split("."))) for text in found]


def lowest(bounds: list[str]) -> tuple[int, ...] | None:
    return max(_versions(bounds, ">=?|=*|~="), default=None)


def highest(bounds: list[str]) -> tuple[int, ...] | None:
    return min(_versions(bounds, "<=?|=*|~="), default=None)


def below(first: list[str], second: list[str]) -> bool:
    """Whether every version that `first` allows comes before all that `second` allows."""
    start, end = lowest(second), min(_versions(first, "<"), default=None)
    if start and end and "|" not in "".join(first + second):
        return (*end, 0, 0)[:3] <= (*start, 0, 0)[:3]
    pinned = min(_versions(first, "=*"), default=None)
    return bool(start and pinned and "|" not in "".join(first + second) and pinned < start[: len(pinned)])


def build_spec(name: str, build: str, version: str = "*") -> str:
    """Asks for this build and its rebuilds: name=*=cuda129_*."""
    flavour = re.sub(r"h[0-9a-f]{7}.*", "*", build)
    return f"{name}={version}={build if flavour == '*' else flavour}"


def stem(name: str) -> str:
    """The name that a package shares with its -cuda and -rocm siblings."""
    return re.sub(r"-(cuda|rocm)$", "", name)
