"""Rules: pure functions from facts to findings. docs/reference/rules.md is generated from them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuforge.facts import Artifact, is_for_linking
from gpuforge.facts.parts import OptionalPart
from gpuforge.gpu.arch import Arch
from gpuforge.util.finding import Finding, Severity


@dataclass(frozen=True)
class Fault:
    """A `Finding` as a rule yields it, before the rule's id and usual severity are added."""

    file: str
    message: str
    fix: str
    severity: Severity | None = None  # if not the rule's usual one
    library: str | None = None
    symbol: str | None = None
    requirement: str | None = None
    archs: tuple[str, ...] = ()


class NotChecked(Exception):
    """A rule lacks something that it needs. That is not a pass."""


@dataclass(frozen=True)
class Provided:
    """The file names that a package's dependencies hold, each with the package that holds it."""

    direct: dict[str, str] = field(default_factory=dict)
    indirect: dict[str, str] = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)  # of all their files


def loadable(paths: Iterable[str]) -> set[str]:
    """Return the file names of these paths, less the libraries that exist only to be linked against."""
    return {path.rpartition("/")[2] for path in paths if not is_for_linking(path)}


@dataclass(frozen=True)
class Loading:
    """The loader model's findings about one package."""

    findings: Sequence[Finding] = ()
    unread: Sequence[str] = ()  # libraries that its requirements were taken to have


@dataclass(frozen=True)
class AskedPart:
    """An optional part whose library a recipe has in host."""

    part: OptionalPart
    package: str  # that library's
    output: str = ""  # the part's own, among the outputs that share a compile
    sees_all_files: bool = True  # whether the audit is given every package of that compile


@dataclass(frozen=True)
class Context:
    """What the rules know besides the package itself."""

    # Raises NotChecked if it cannot say. It is asked only when a package needs a library that it lacks.
    provided: Callable[[Artifact], Provided]
    expected: Sequence[Arch] = ()
    must_have_code: bool = True  # whether a package with no GPU code at all misses the expected architectures
    neighbours: Sequence[Artifact] = ()
    # Why no solver can install the package, or "" if one can. Only a build, which knows its channels, has it.
    refusal: Callable[[Artifact], str] | None = None
    loading: Callable[[Artifact], Loading] | None = None
    budgets: Mapping[str, int] = field(default_factory=dict)  # the most bytes, by a glob of names
    asked_parts: Sequence[AskedPart] = ()
    built_with: Sequence[Path] = ()  # other packages of the same compile


Check = Callable[[Artifact, Context], Iterable[Fault | Finding]]


@dataclass(frozen=True)
class Rule:
    id: str
    severity: Severity
    check: Check  # its docstring is its entry in the docs


def rule(name: str, severity: Severity) -> Callable[[Check], Rule]:
    """Return a decorator that makes a function into a rule."""
    return lambda check: Rule(name, severity, check)
