"""What only the maintainer knows, and passes to `init`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpuforge.conda.specs import normalised
from gpuforge.errors import BadInput


@dataclass(frozen=True)
class InitOptions:
    backends: str | None = None
    name: str | None = None
    defines: Mapping[str, str] = field(default_factory=dict)  # for CMake or make
    environment: Mapping[str, str] = field(default_factory=dict)
    host: Sequence[str] = ()
    pythons: Sequence[str] = ()


def checked_options(
    backends: str | None,
    name: str | None,
    defines: Mapping[str, str],
    environment: Mapping[str, str],
    host: Iterable[str],
    pythons: Iterable[str],
) -> InitOptions:
    """Return the options, after refusing whatever could not be written into a recipe as it is."""
    _check_names("-D", defines, r"\w[\w.+-]*(:[A-Z]+)?")
    _check_names("--env", environment, r"[A-Za-z_]\w*")
    host_fix = "Give one package for each --host, like --host 'fftw >=3.3'."
    return InitOptions(
        backends,
        name,
        # CMake also takes a type, as in -DFAST:BOOL=ON, which it can do without.
        {key.partition(":")[0]: value for key, value in defines.items()},
        dict(environment),
        tuple(normalised(spec, "--host", host_fix) for spec in host),
        tuple(version for text in pythons for version in re.split(r"[\s,;]+", text.strip(" ,"))),
    )


def _check_names(flag: str, assignments: Mapping[str, str], pattern: str) -> None:
    for name, value in assignments.items():
        if not re.fullmatch(pattern, name, re.ASCII):
            raise BadInput(f"{flag}: '{name}={value}' is not NAME=VALUE", f"Write it like {flag} USE_MPI=1.")
