"""Rules about what the dynamic linker needs to find."""

from collections.abc import Iterator

from gpuforge.audit import Context, Fault, loadable, rule
from gpuforge.facts import Artifact, Binary
from gpuforge.facts.requirements import allowed_versions, manylinux_level, specs_on
from gpuforge.gpu.registry import versioned_driver
from gpuforge.loader.manylinux import GLIBC, is_manylinux, too_new_versions
from gpuforge.loader.packages import TORCH
from gpuforge.loader.survey import TORCH_LIBRARY
from gpuforge.loader.system import from_the_machine
from gpuforge.util.versions import dotted

_CONDA_GLIBC = (2, 17)  # what a conda package with no bound is taken to run on
# The gcc that first had each GLIBCXX_3.4.N and CXXABI_1.3.N.
_GCC = {
    "GLIBCXX": {21: 5, 22: 6, 23: 7, 25: 8, 26: 9, 29: 11, 30: 12, 31: 13, 33: 14, 34: 15, 35: 16},
    "CXXABI": {9: 5, 10: 6, 11: 7, 12: 9, 13: 11, 14: 13, 15: 14},
}
_LIBSTDCXX = ("libstdcxx", "libstdcxx-ng")


def _outside_sysroot(artifact: Artifact) -> list[Binary]:
    """Return the package's binaries outside a compiler's sysroot, which is only linked against."""
    return [binary for binary in artifact.binaries if "/sysroot/" not in binary.path]


@rule("glibc-floor", "error")
def glibc_floor(artifact: Artifact, context: Context) -> Iterator[Fault]:
    """A binary imports a newer glibc than its package's `__glibc` bound or manylinux tag. No bound counts as
    2.17."""
    floor = manylinux_level(artifact)
    if artifact.kind == "conda":
        floor = allowed_versions(artifact, "__glibc").lowest() or _CONDA_GLIBC
    for binary in _outside_sysroot(artifact):
        if floor and (used := binary.versions.get("GLIBC", ()))[:2] > floor:
            message = f"it imports GLIBC_{dotted(used)}, but the package installs on glibc {dotted(floor)}"
            how = "with stdlib('c')" if artifact.kind == "conda" else "in that manylinux image"
            yield Fault(binary.path, message, f"Build {how}, or declare glibc {dotted(used)}.")


def _oldest_gcc_with(used: dict[str, tuple[int, ...]]) -> tuple[int, str]:
    """Return the first gcc whose libstdc++ has these symbol versions, and which of them decides that."""
    needs = [(0, "")]
    for name, version in used.items():
        needs += [(gcc, name) for introduced, gcc in _GCC[name].items() if introduced <= version[2]]
    return max(needs)


@rule("libstdcxx-floor", "error")
def libstdcxx_floor(artifact: Artifact, context: Context) -> Iterator[Fault]:
    """A binary imports a newer libstdc++ than its package's `libstdcxx` bound (by gcc's major version)
    gives, or a newer libstdc++, libgcc_s, libatomic or zlib than its manylinux tag gives."""
    is_required = bool(specs_on(artifact, *_LIBSTDCXX))
    level = manylinux_level(artifact)
    declared = (allowed_versions(artifact, *_LIBSTDCXX).lowest() or (4,))[0]
    for binary in artifact.binaries:
        used = {name: version for name, version in binary.versions.items() if name in _GCC and version[2:]}
        gcc, name = _oldest_gcc_with(used)
        if is_required and gcc > declared:
            message = f"it imports {name}_{dotted(used[name])}, from gcc {gcc}, but allows {declared}"
            yield Fault(
                binary.path, message, f"Require libstdcxx >={gcc}; compiler('cxx') does that by itself."
            )
        elif level and (version := next(too_new_versions(binary, level), None)):
            allowed = f"only {dotted(version.allowed)}" if version.allowed else "none"
            message = f"it imports {version.prefix}_{dotted(version.needed)}, but its tag gives {allowed}"
            yield Fault(binary.path, message, "Build in that manylinux image, or use a later tag.")


@rule("host-path", "error")
def host_path(artifact: Artifact, context: Context) -> Iterator[Fault]:
    """RPATH or RUNPATH has an absolute entry outside the environment, or one that depends on the working
    folder. The folders of an SDK that the package names are allowed."""
    allowed = [*artifact.prefixes, *(artifact.sdk.run_paths if artifact.sdk else ())]
    for binary in artifact.binaries:
        inside = ("$ORIGIN/", "${ORIGIN}/", *(f"{prefix}/" for prefix in allowed))
        outside = [
            entry or "." for entry in dict.fromkeys(binary.runpath) if not f"{entry}/".startswith(inside)
        ]
        if outside:
            message = f"it loads libraries from {', '.join(outside)}, whatever the user has there"
            yield Fault(
                binary.path, message, "Use only run paths that start with $ORIGIN (CMake: INSTALL_RPATH)."
            )


@rule("undeclared-library", "error")
def undeclared_library(artifact: Artifact, context: Context) -> Iterator[Fault]:
    """A binary needs a library that is neither in its package nor in a direct dependency. It is a warning if
    an indirect dependency has it. glibc, GPU drivers, an SDK that the package names, manylinux's list and
    ROCm for wheels, and torch's own libraries where torch is required or constrained, count as present."""
    present = loadable([*artifact.members, *from_the_machine(artifact)])
    given = [GLIBC, versioned_driver().libraries]
    if artifact.kind == "wheel":
        present |= {name for binary in artifact.binaries for name in binary.needed if is_manylinux(name)}
    if specs_on(artifact, *TORCH):
        given.append(TORCH_LIBRARY)
    external = [
        (binary.path, library)
        for binary in _outside_sysroot(artifact)
        for library in binary.needed
        if library not in present and not any(pattern.fullmatch(library) for pattern in given)
    ]
    if not external:
        return
    provided = context.provided(artifact)
    for path, library in external:
        if library in provided.direct:
            continue
        if supplier := provided.indirect.get(library):
            message = f"it needs {library}, which only an indirect dependency has"
            yield Fault(path, message, f"Depend on {supplier}.", "warning", library=library)
        else:
            message = f"it needs {library}, which no dependency has"
            yield Fault(path, message, "Depend on the package that holds it, or ship it.", library=library)


@rule("sdk-needed", "warning")
def sdk_needed(artifact: Artifact, context: Context) -> Iterator[Fault]:
    """A package was built with a vendor's own SDK, and needs libraries of it that no solver will install."""
    if artifact.sdk and artifact.sdk.libraries:
        yield Fault(
            artifact.label,
            f"it needs {', '.join(artifact.sdk.libraries)} from {artifact.sdk}",
            f"Install that SDK where the package runs, {artifact.sdk.placement}.",
        )
