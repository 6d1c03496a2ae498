"""What `verify` gives a program or the command line."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SolvedPackage:
    """A package that the solver chose."""

    name: str
    version: str
    build: str


@dataclass(frozen=True)
class MachineResult:
    """What one machine would get, and whether that runs on it."""

    machine: str
    specs: tuple[str, ...]
    packages: tuple[SolvedPackage, ...]
    verdict: str  # native, ptx, cpu, fails or unsolvable
    reason: str
    unread: tuple[str, ...]  # dependencies that may hold GPU code, and were not read
    unmet: tuple[str, ...]  # how the result differs from what the machine must get


@dataclass(frozen=True)
class Verification:
    """The result of `verify`."""

    solver: str
    results: tuple[MachineResult, ...]
    warnings: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not any(result.unmet for result in self.results)
