"""The rule about optional parts, such as RDMA, which projects leave out if they do not find a header."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from gpuforge.audit import Context, Fault, NotChecked, rule
from gpuforge.errors import GpuforgeError
from gpuforge.facts import Artifact
from gpuforge.facts.file_uses import File, read_files
from gpuforge.facts.parts import OptionalPart


@rule("unused-requirement", "warning")
def unused_requirement(artifact: Artifact, context: Context) -> Iterator[Fault]:
    """The recipe has an RDMA, MPI or gRPC library in `host`, and no built file links it, opens it by name or
    holds a copy of it. It is an error if the part has an output of its own, as after `split`. Only a build
    checks this. A library under `ignore_run_exports` or `run_constraints` is taken to be only a pin."""
    linked = {library for binary in artifact.binaries for library in binary.needed}
    doubtful = [asked for asked in context.asked_parts if not any(map(asked.part.package_of_library, linked))]
    if not doubtful:
        return
    try:
        files = read_files([Path(artifact.path), *context.built_with]).values()
    except GpuforgeError as error:
        raise NotChecked(error.cause) from None
    for asked in doubtful:
        part, package = asked.part, asked.package
        # Its own output may be there for Python's sake, while a later output has the files that link it.
        if not is_left_out(part, files) or (not asked.sees_all_files and _imports(part, files)):
            continue
        yield Fault(
            asked.output or artifact.label,
            f"{package} is in host, but no built file uses it, so the {part.title} part was left out",
            "Look in the build's log for a header or a package that was not found, or for a switch that "
            f"is off. If this variant is not meant to have {part.title}, take {package} out of its host.",
            "error" if asked.output else None,
            requirement=package,
        )


def is_left_out(part: OptionalPart, files: Collection[File]) -> bool:
    """Return whether something was compiled, and no file uses the part's libraries."""
    for file in files:
        if part.name in file.has_code_for or any(map(part.package_of_library, file.links | file.opens)):
            return False
    return any(file.is_compiled for file in files)


def _imports(part: OptionalPart, files: Iterable[File]) -> bool:
    modules = (module for file in files for module in file.imports | file.may_import)
    return any(module.partition(".")[0] in part.modules for module in modules)
