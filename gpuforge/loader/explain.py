"""Says why a load failed, which package is at fault, and what may fix it."""

import os
import re
import shlex
from os.path import commonprefix, relpath
from typing import NamedTuple

from gpuforge.conda.specs import spec_name
from gpuforge.facts import Artifact
from gpuforge.facts.dynamic import TORCH_CXX, TORCH_STABLE
from gpuforge.gpu.frameworks import is_vendor_package
from gpuforge.gpu.registry import vendors
from gpuforge.loader import Library, packages
from gpuforge.loader.headers import not_elf
from gpuforge.loader.names import demangled, stem_and_major
from gpuforge.loader.process import Failure, LoadedLibrary
from gpuforge.loader.survey import TORCH_LIBRARY, Survey
from gpuforge.loader.system import command_to_add, installed_toolkit_folder
from gpuforge.util.finding import Cause, Remedy
from gpuforge.util.text import first_few

_SYMBOLS_WIDTH = 200
_ONE_INSTALL_SECONDS = 300  # packages whose records are this close in time may have come together


class Explanation(NamedTuple):
    rule: str
    message: str
    fix: str
    may_be_optional: bool = False  # nothing shows that the user was meant to have what is lacking
    cause: Cause | None = None
    remedies: tuple[Remedy, ...] = ()


def explain(failure: Failure, owner: Artifact, survey: Survey) -> Explanation:
    """Return the rule, message and fix for a failure in a file of the package `owner`."""
    if failure.kind == "library":
        return _explain_missing_library(failure.library, owner, survey)
    if failure.kind == "version":
        needed = failure.file.needs[failure.library]
        message = (
            f"it needs version {failure.version}, which {_label_and_route(needed, survey)} does not have"
        )
        return _blame_library(needed, message, owner, survey)
    torch_symbols = sorted(name for name in failure.symbols if _is_torch_symbol(name))
    if torch_symbols and survey.torch and owner not in survey.torch:
        return _torch_mismatch(failure, torch_symbols, owner, survey)
    symbols = _symbol_list(sorted(failure.symbols), failure.version)
    if torch_symbols and not survey.torch:
        message = f"it imports {symbols}, and torch is not installed"
        return Explanation("missing-symbol", message, "If you use this part, install torch.", True)
    if supplier := failure.file.needs.get(failure.library) or _likely_supplier(failure, survey):
        message = f"it imports {symbols}, which {_label_and_route(supplier, survey)} does not have"
        return _blame_library(supplier, message, owner, survey)
    message = f"it imports {symbols}, which none of its libraries has"
    suspects = _unpinned_suppliers(failure, owner, survey)
    remedies = tuple(Remedy(other_release=package.name) for package in (*suspects, owner))
    if not suspects:
        fix = f"Try `{packages.upgrade(owner)}`."
        return Explanation("missing-symbol", message, fix, True, remedies=remedies)
    labels = " or ".join(package.label for package in suspects)
    cause = Cause(f"symbols:{labels}", f"{labels} has probably dropped a symbol that {owner.name} needs")
    names = " or ".join(package.name for package in suspects)
    fix = f"Install the release of {names} that {owner.label} was built with, which is probably an older one."
    return Explanation("missing-symbol", f"{message}: it should be in {labels}", fix, True, cause, remedies)


def _unpinned_suppliers(failure: Failure, owner: Artifact, survey: Survey) -> list[Artifact]:
    """Return the owner's requirements that may have had an unversioned symbol when the file was linked.

    The file links one of their libraries and takes no versioned symbol from it, and no pin holds them to
    the release of that time.
    """
    dynamic = failure.file.library.dynamic
    required = survey.packages.required_by(owner)
    suppliers = []
    for name, need in failure.file.needs.items():
        package = need.library.owner
        if not package or package is owner or package not in required:
            continue
        if not (dynamic and dynamic.needed_versions.get(name)) and not survey.packages.pins(owner, package):
            suppliers.append(package)
    return list(dict.fromkeys(suppliers))


def _explain_missing_library(name: str, owner: Artifact, survey: Survey) -> Explanation:
    """Explain why the loader did not find a library, trying the most specific reasons first."""
    rule = "missing-library"
    if copies := survey.named(name):
        folder = copies[0].path.rpartition("/")[0]
        message = f"it needs {name}, and no run path leads to {_library_label(copies[0], survey)}"
        fix = "Add that folder to the file's run path, starting from $ORIGIN."
        remedies: tuple[Remedy, ...] = ()
        if owner.environment:
            export = command_to_add(folder)
            fix = f"Run `{export}`, until {owner.name} fixes its run path."
            remedies = (Remedy(shell=export),)
        cause = Cause(f"unreachable:{folder}", f"{owner.label} does not find the libraries in {folder}")
        return Explanation("unreachable-library", message, fix, False, cause, remedies)
    if damaged := _package_that_lost(name, survey):
        message = f"it needs {name}, which is gone from {damaged.label} or damaged"
        fix = f"Run `{packages.reinstall(damaged)}`."
        return Explanation(
            rule, message, fix, False, lost_files(damaged), (Remedy(reinstall=(damaged.name,)),)
        )
    for package in survey.packages.artifacts:
        for path in package.not_elf:
            if path.rpartition("/")[2] == name:
                found = not_elf(package, path)
                message = f"it needs {name} of {package.label}, but {found.message}"
                return Explanation(found.rule, message, found.fix, False, found.cause, found.remedies)
    absent = survey.packages.absent(owner)
    stem, major = stem_and_major(name)
    namesakes = (library for library in survey.libraries if stem_and_major(library.soname)[0] == stem)
    installed = next((library for library in namesakes if library.owner), None)
    is_runtime = any(stem == vendor.toolkit.runtime_library for vendor in vendors())
    # A package for another torch also lacks that torch's toolkit, and to install it would not help.
    wanted = _unmet_torch(owner, survey)
    is_other_major = installed and major != stem_and_major(installed.soname)[1]
    if installed and installed.owner and is_other_major and (wanted or not absent):
        message = f"it needs {name}, but the environment has {_library_label(installed, survey)}"
        fix = packages.other_build(owner, f"for {installed.soname}")
        summary = f"{owner.label} was built for another release of {installed.owner.name}"
        cause = Cause(f"other-major:{owner.name}", summary)
        supplier = Remedy(other_release=installed.owner.name)
        if wanted:  # the library came with a torch that the owner refuses
            cause, supplier = _other_torch(owner, survey), Remedy(install=wanted)
        remedies = (Remedy(other_release=owner.name), supplier)
        rule = "runtime-version" if is_runtime else rule
        return Explanation(rule, message, fix, not is_runtime, cause, (*remedies, Remedy(advice=fix)))
    if TORCH_LIBRARY.fullmatch(name) and survey.torch:
        message = f"it needs {name}, which {survey.torch[0].label} does not have"
        fix = f"Install the GPU build of torch that {owner.name} was made for, or its build for this one."
        cause = Cause(f"torch-mismatch:{owner.name}", f"{owner.label} needs another GPU build of torch")
        remedies = (Remedy(framework="torch"), Remedy(advice=fix))
        return Explanation("torch-mismatch", message, fix, False, cause, remedies)
    if survey.system.is_this_machine and not absent and (folder := installed_toolkit_folder(name)):
        export = command_to_add(folder)
        cause = Cause(f"unreachable:{folder}", f"{owner.label} does not find the libraries in {folder}")
        message = f"it needs {name}, which is in {folder}, where the loader does not look"
        return Explanation(rule, message, f"Run `{export}`.", False, cause, (Remedy(shell=export),))
    if owner.sdk and name in owner.sdk.libraries:
        fix = f"Install that SDK, {owner.sdk.placement}."
        return Explanation(rule, f"it needs {name}, from {owner.sdk}", fix, True)
    if absent:
        return _explain_absent_requirements(name, owner, survey.packages)
    lacks, fix = "this machine", f"Install the conda or system package that has {stem}."
    if not survey.system.is_this_machine:
        lacks = "a machine with only manylinux's libraries"
        fix += " A real machine may have it already: run gpuforge doctor there, without --gpu."
    cause = Cause(f"missing-library:{name}", f"{owner.label} needs {name}, which is not installed")
    return Explanation(rule, f"it needs {name}, which is in no package and not on {lacks}", fix, True, cause)


def _explain_absent_requirements(library: str, owner: Artifact, installed: packages.Packages) -> Explanation:
    """Explain a missing library by the requirements that are not installed, which are one fault together."""
    absent = installed.absent(owner)
    supplier = _named_after(library, absent) or (absent[0] if len(absent) == 1 else "")
    of_vendors = tuple(spec for spec in absent if is_vendor_package(spec_name(spec)))
    wanted = {*of_vendors, supplier} - {""} or set(absent)
    # An extension lacks all that its framework lacks, and the fault is the framework's.
    askers = (asker for asker in installed.required_by(owner) if wanted <= set(installed.absent(asker)))
    asker = min(askers, key=lambda package: len(installed.required_by(package)))
    absent = installed.absent(asker)
    names = list(dict.fromkeys(map(spec_name, absent)))
    lacking = f"{absent[0]}, which is" if len(names) == 1 else f"{first_few(names)}, which are"
    cause = Cause(f"absent:{asker.name}", f"{asker.label} requires {lacking} not installed")
    message = f"it needs {library}, which may be in a package that is required but not installed"
    if supplier:
        message = f"it needs {library}, and {supplier} is required but not installed"
    remedies = tuple(Remedy(install=specs) for specs in dict.fromkeys((tuple(absent), of_vendors)) if specs)
    fix = f"Run `{packages.install(owner, *absent)}`."
    return Explanation("missing-library", message, fix, False, cause, remedies)


def _named_after(library: str, specs: list[str]) -> str:
    """Return the one requirement whose name shows that it has the library, or else nothing."""
    stem = stem_and_major(library)[0]
    is_runtime = any(stem == vendor.toolkit.runtime_library for vendor in vendors())
    stem = stem.removeprefix("lib").lower()
    fits: dict[int, dict[str, str]] = {}
    for spec in specs:
        for word in re.split("[-_]", spec_name(spec).lower().removeprefix("lib")):
            # libcublasLt is in cublas, but a start as short as "cuda" says nothing.
            if (
                word == stem
                or (len(word) > 4 and stem.startswith(word))
                or (is_runtime and word == "runtime")
            ):
                fits.setdefault(len(word), {}).setdefault(spec_name(spec), spec)
    best = list(fits[max(fits)].values()) if fits else []
    return best[0] if len(best) == 1 else ""


def lost_files(artifact: Artifact) -> Cause:
    """Return the cause of all that fails because some of the package's files are gone or damaged."""
    return Cause(f"lost-files:{artifact.name}", f"files of {artifact.label} are gone or damaged")


def _package_that_lost(name: str, survey: Survey) -> Artifact | None:
    """Return the package whose copy of the library is gone or damaged, if there is one."""
    for artifact in survey.packages.artifacts:
        lost = (path.rpartition("/")[2] for path in (*artifact.gone, *artifact.damaged))
        if any(f"{file}.".startswith(f"{name}.") for file in lost):
            return artifact
    return None


def _is_torch_symbol(symbol: bytes) -> bool:
    name = symbol.decode("latin-1")
    return name.startswith(TORCH_STABLE) or bool(TORCH_CXX.match(name))


def _torch_mismatch(failure: Failure, symbols: list[bytes], owner: Artifact, survey: Survey) -> Explanation:
    """Explain symbols that the installed torch lacks, because the file was built for another."""
    torch = survey.torch[0]
    binaries = (binary for artifact in survey.torch for binary in artifact.binaries)
    torch_abi = next((binary.string_abi for binary in binaries if binary.string_abi), None)
    file_abi = failure.file.library.binary.string_abi if failure.file.library.binary else None
    cause = "another torch"
    if file_abi and torch_abi and file_abi != torch_abi:
        cause = f"a torch with the {file_abi} string ABI"
    message = f"it was built for {cause}: {torch.label} does not have {_symbol_list(symbols)}"
    wanted = _unmet_torch(owner, survey)
    rebuild = packages.other_build(owner, f"for {torch.label}")
    fix = f"Run `{packages.install(torch, *wanted)}`, or `{packages.upgrade(owner)}`." if wanted else rebuild
    other_torch = Remedy(install=wanted) if wanted else Remedy(other_release=torch.name)
    remedies = (Remedy(other_release=owner.name), other_torch, Remedy(advice=rebuild))
    is_optional = torch not in survey.packages.required_by(owner)
    return Explanation("torch-mismatch", message, fix, is_optional, _other_torch(owner, survey), remedies)


def _unmet_torch(owner: Artifact, survey: Survey) -> tuple[str, ...]:
    """Return the package's requirements that the installed torch does not meet."""
    unmet = (pair for torch in survey.torch for pair in survey.packages.unmet(torch))
    return tuple(spec for asker, spec in unmet if asker is owner)


def _other_torch(owner: Artifact, survey: Survey) -> Cause:
    """Return the cause for a package that does not fit the installed torch. It blames the later one."""
    torch = survey.torch[0]
    summary = f"{owner.label} was built for another torch than {torch.label}"
    if _came_later(torch, owner):
        summary = f"{torch.label} has replaced the torch that {owner.label} was built for"
    return Cause(f"torch-mismatch:{owner.name}", summary)


def _came_later(package: Artifact, other: Artifact) -> bool:
    """Return whether a package was installed well after another, going by the times of their records."""
    if not (package.environment and other.environment):
        return False
    return os.lstat(package.path).st_mtime - os.lstat(other.path).st_mtime > _ONE_INSTALL_SECONDS


def _likely_supplier(failure: Failure, survey: Survey) -> LoadedLibrary | None:
    """Return the needed library that should have an unversioned symbol.

    It is one whose other installed copy has the symbol, or else the one with the most similar symbols.
    """
    for name, need in failure.file.needs.items():
        if any(copy.lacking("", failure.symbols) != failure.symbols for copy in survey.named(name)):
            return need
    symbol = min(failure.symbols)
    best = None
    longest = 6 if symbol.startswith(b"_Z") else 2  # a common start up to this length means nothing
    for need in failure.file.needs.values():
        start = symbol[: longest + 1]
        alike = [name for _, _, names in need.library.exports for name in names if name.startswith(start)]
        if alike:
            best, longest = need, max(len(commonprefix((name, symbol))) for name in alike)
    return best


def _blame_library(loaded: LoadedLibrary, message: str, owner: Artifact, survey: Survey) -> Explanation:
    """Explain a failure that is the fault of a library which was found, and lacks something."""
    library = loaded.library
    supplier = library.owner
    culprit = supplier.label if supplier else library.path
    cause = Cause(f"symbols:{culprit}", f"{culprit} lacks symbols that {owner.name} needs")

    def advise(fix: str, *remedies: Remedy) -> Explanation:
        return Explanation("missing-symbol", message, fix, False, cause, remedies)

    hidden = next((copy for copy in survey.named(library.soname) if copy is not library), None)
    if hidden and loaded.route == "LD_LIBRARY_PATH":
        command = survey.system.command_to_drop(loaded.origin)
        summary = f"{loaded.origin}, on LD_LIBRARY_PATH, hides the environment's own libraries"
        cause = Cause(f"hides:{loaded.origin}", summary)
        return advise(f"Run `{command}`: it hides {_library_label(hidden, survey)}.", Remedy(shell=command))
    if supplier is None and (damaged := _package_that_lost(library.soname, survey)):
        cause = lost_files(damaged)
        fix = f"Run `{packages.reinstall(damaged)}`: the environment's own copy is gone."
        return advise(fix, Remedy(reinstall=(damaged.name,)))
    if supplier is None and hidden:
        command = f"export LD_PRELOAD={shlex.quote(hidden.path)}"
        return advise(f"Run `{command}`, so that the environment's copy is used.", Remedy(shell=command))
    if supplier is None:
        fix = f"Install a newer {library.soname}, on the system or in the environment."
        return advise(fix, Remedy(other_release=owner.name), Remedy(advice=fix))
    other_releases = [Remedy(other_release=name) for name in dict.fromkeys((supplier.name, owner.name))]
    if wanted := list(survey.packages.unmet(supplier)):
        asker, spec = wanted[0]
        fix = f"Run `{packages.install(supplier, spec)}`, which {asker.name} requires."
        return advise(fix, Remedy(install=(spec,)), *other_releases)
    for package in survey.packages.artifacts:
        if package is not supplier and library.binary and library.binary.path in package.members:
            fix = (
                f"Run `{packages.remove(supplier)} && {packages.reinstall(package)}`: both install this file."
            )
            return advise(fix, Remedy(remove=(supplier.name,), reinstall=(package.name,)))
    return advise(f"Run `{packages.upgrade(supplier)}`.", *other_releases)


def _label_and_route(loaded: LoadedLibrary, survey: Survey) -> str:
    route = ", found through LD_LIBRARY_PATH," if loaded.route == "LD_LIBRARY_PATH" else ""
    return _library_label(loaded.library, survey) + route


def _library_label(library: Library, survey: Survey) -> str:
    """Return how a message names a library: with its package, or else by its path."""
    if library.owner:
        return f"{library.soname} of {library.owner.label}"
    inside = relpath(library.path, survey.files.prefix)
    return library.path if inside.startswith("..") else inside


def _symbol_list(symbols: list[bytes], version: str = "") -> str:
    """Return as many symbols as fit in a message, since the user looks for the one in their own error."""
    shown: list[str] = []
    for symbol in symbols:
        name = demangled(symbol) + (f"@{version}" if version else "")
        if shown and len(", ".join([*shown, name])) > _SYMBOLS_WIDTH:
            break
        shown.append(name if len(name) <= _SYMBOLS_WIDTH else name[:_SYMBOLS_WIDTH] + "…")
    more = f" and {len(symbols) - len(shown)} more" if len(symbols) > len(shown) else ""
    return ", ".join(shown) + more
