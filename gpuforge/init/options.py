"""What only the maintainer knows, and passes to `init`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuforge.conda.specs import normalised
from gpuforge.errors import BadInput
from gpuforge.gpu.arch import Arch
from gpuforge.gpu.hardware import release
from gpuforge.gpu.registry import parse_mixed
from gpuforge.gpu.vendor import Vendor
from gpuforge.init.backends import BACKENDS, parse_backends
from gpuforge.init.overrides import Overrides, parse_overrides
from gpuforge.init.sdk_variant import find_sdk, sdk_folder
from gpuforge.machines.gpu_names import read_gpus
from gpuforge.util.secrets import MASK, is_secret_name
from gpuforge.util.versions import show

_OLDEST_CUDA = (12, 0)


@dataclass(frozen=True)
class InitOptions:
    backends: str | None = None
    name: str | None = None
    # A name in these two may start with a back end, as in cuda:NAME.
    defines: Mapping[str, str] = field(default_factory=dict)  # for the build system
    environment: Mapping[str, str] = field(default_factory=dict)
    host: Sequence[str] = ()
    overrides: Overrides = field(default_factory=dict)
    pythons: Sequence[str] = ()
    gpus: Sequence[str] = ()  # their architectures, such as sm_90
    cudas: Sequence[str] = ()
    torches: Sequence[str] = ()
    target: str | None = None  # for make
    sdk: str | None = None  # a whole path, or "" to take back an earlier one

    @property
    def sdk_backend(self) -> str:
        """The back end that takes its toolkit from --sdk, or nothing."""
        return find_sdk(self.sdk)[0].backend if self.sdk else ""


def checked_options(
    backends: str | None,
    name: str | None,
    defines: Mapping[str, str],
    environment: Mapping[str, str],
    host: Iterable[str],
    pythons: Iterable[str],
    gpus: Sequence[str] = (),
    cudas: Sequence[str] = (),
    torches: Sequence[str] = (),
    target: str = "",
    sdk: str | None = None,
    overrides: Iterable[str] = (),
) -> InitOptions:
    """Return the options, after refusing whatever could not be written into a recipe as it is."""
    _check_names("-D", defines, r"(--)?\w[\w.+-]*(:(BOOL|STRING|(FILE)?PATH|INTERNAL))?")
    _check_names("--env", environment, r"[A-Za-z_]\w*")
    host_fix = "Give one package for each --host, like --host 'fftw >=3.3'."
    archs, cudas = _gpu_archs(gpus), _releases("--cuda", cudas, "12.9,13.0")
    _check_toolkits(backends, archs, cudas)
    if sdk is not None and (sdk := sdk_folder(sdk)):
        _check_sdk(backends, archs, find_sdk(sdk)[0])
    return InitOptions(
        backends,
        name,
        # CMake also takes a type, as in -DFAST:BOOL=ON, which it can do without.
        {re.sub(r":(BOOL|STRING|(FILE)?PATH|INTERNAL)$", "", key): value for key, value in defines.items()},
        dict(environment),
        tuple(normalised(spec, "--host", host_fix) for spec in host),
        parse_overrides(overrides),
        tuple(version for text in pythons for version in re.split(r"[\s,;]+", text.strip(" ,"))),
        gpus=tuple(map(str, archs)),
        cudas=cudas,
        torches=_releases("--torch", torches, "2.9,2.10"),
        target=target.strip() or None,
        sdk=sdk,
    )


def _gpu_archs(names: Sequence[str]) -> list[Arch]:
    """Return the architectures of the GPUs of --gpu."""
    cards = read_gpus(",".join(names))
    if names and not cards:
        raise BadInput("--gpu names no GPU", "Write it like --gpu a100,h100, or use --backends cpu.")
    return list(dict.fromkeys(arch.gpu for card in cards for arch in parse_mixed(card.arch)))


def _releases(flag: str, texts: Sequence[str], example: str) -> tuple[str, ...]:
    """Return the releases in a flag's lists, each once."""
    words = [word for text in texts for word in re.split(r"[\s,;]+", text.strip(" ,"))]
    for word in words:
        if not re.fullmatch(r"[1-9]\d?\.(0|[1-9]\d?)", word, re.ASCII):
            raise BadInput(f"{flag}: '{word}' is not MAJOR.MINOR", f"Write it like {flag} {example}.")
    return tuple(dict.fromkeys(words))


def _check_toolkits(backends: str | None, gpus: Sequence[Arch], cudas: Sequence[str]) -> None:
    """Refuse a CUDA that has no compiler on conda-forge, and flags that contradict each other."""
    for cuda in cudas:
        if release(cuda) < _OLDEST_CUDA:
            raise BadInput(
                f"--cuda: conda-forge has no nvcc for {cuda}", f"Choose {show(_OLDEST_CUDA)} or later."
            )
    if cudas and gpus and all(gpu.backend != "cuda" for gpu in gpus):
        raise BadInput("--cuda was given, but --gpu names no GPU that uses CUDA", "Leave one of them out.")
    for gpu in gpus:
        if backends is not None and gpu.backend not in parse_backends(backends):
            raise BadInput(f"--gpu: {gpu} needs {gpu.backend}, which --backends leaves out", "Add it there.")


def _check_sdk(backends: str | None, gpus: Sequence[Arch], vendor: Vendor[Any]) -> None:
    """Refuse flags that leave out the back end of --sdk."""
    name = vendor.toolkit.name
    if backends is not None and vendor.backend not in parse_backends(backends):
        raise BadInput(f"--sdk names a {name}, but --backends leaves out {vendor.backend}", "Add it there.")
    if gpus and all(gpu.backend != vendor.backend for gpu in gpus):
        raise BadInput(f"--sdk was given, but --gpu names no GPU that uses {name}", "Leave one of them out.")


def _check_names(flag: str, assignments: Mapping[str, str], pattern: str) -> None:
    backends = "|".join(BACKENDS)
    for name, value in assignments.items():
        if not re.fullmatch(f"(({backends}):)?{pattern}", name, re.ASCII):
            raise BadInput(
                f"{flag}: '{name}={MASK if is_secret_name(name) else value}' is not NAME=VALUE",
                f"Write it like {flag} USE_MPI=1, or for one back end like {flag} cuda:USE_MPI=1.",
            )
