"""Remedies for code that was written for another release of a toolkit, of CMake or of protobuf."""

from collections.abc import Iterator, Sequence

from gpuforge.audit.report import Report
from gpuforge.builders.shims import HEADERS_VARIABLE, chosen_headers, shimmed_packages
from gpuforge.fix.causes import Cause
from gpuforge.fix.failed_build import FailedBuild
from gpuforge.fix.remedy import Edit, Remedy
from gpuforge.gpu.registry import vendors
from gpuforge.plan.builds import Build
from gpuforge.recipes.yaml_text import CannotEdit, with_scalar_replaced
from gpuforge.util.finding import Finding
from gpuforge.util.versions import dotted, parse_version
from gpuforge.variants.files import scalars

# The last generation in which protoc and the library have the same version, and CMake's module all targets.
OLD_PROTOBUF = {"libgrpc": "1.54", "libprotobuf": "3.21", "libabseil": "20230125"}


def for_old_runtime(failed: FailedBuild, report: Report, findings: Sequence[Finding]) -> Iterator[Remedy]:
    for function in dict.fromkeys(finding.symbol for finding in findings if finding.symbol):
        yield _needs_later_release(failed.build, function)


def for_undefined_function(failed: FailedBuild, cause: Cause) -> Remedy:
    return _needs_later_release(failed.build, cause.name)


def _needs_later_release(build: Build, function: str) -> Remedy:
    """Return the advice for code that calls a function which the variant's runtime lacks."""
    toolkit = next(vendor.toolkit for vendor in vendors() if function in vendor.toolkit.function_releases)
    release = f"{toolkit.name} {dotted(toolkit.function_releases[function])}"
    return Remedy(
        f"the code calls {function}, which needs {release} or later",
        f"build a variant for {release} or later in the place of {', '.join(build.variant_names)}, "
        "or a revision of the project that does without it",
    )


def for_undeclared_name(failed: FailedBuild, cause: Cause) -> Remedy:
    """Return the remedy for a name that a toolkit's headers lack. Only a shim's headers can be exchanged."""
    build, name = failed.build, cause.name
    toolkit = next(
        vendor.toolkit
        for vendor in vendors()
        if name in vendor.toolkit.function_releases or name.lower().startswith(vendor.toolkit.package_prefix)
    )
    first = toolkit.function_releases.get(name, ())
    shim = toolkit.shim
    if shim and not chosen_headers(build.output) and shimmed_packages(build.output, build.channels):
        releases = [release for release in shim.newer_headers if (parse_version(release) or ()) >= first]
        if releases:
            since = f", which came with {toolkit.name} {dotted(first)}" if first else ""
            return Remedy(
                f"the shim's headers lack {name}{since}",
                f"set {HEADERS_VARIABLE}={releases[0]} for the build script",
                failed.editing(lambda recipe: recipe.with_variable(HEADERS_VARIABLE, releases[0])),
            )
    if first:
        return _needs_later_release(build, name)
    return Remedy(f"no header declares {name}", f"check which release of {toolkit.name} the project needs")


def for_old_cmake(failed: FailedBuild, cause: Cause) -> Remedy:
    """Return the remedy that makes CMake 4 accept the project or, failing that, takes CMake 3."""
    problem = "CMake 4 refuses the project's cmake_minimum_required"
    edit = failed.editing(lambda recipe: recipe.with_variable("CMAKE_POLICY_VERSION_MINIMUM", "3.5"))
    try:
        edit.change(failed.build.inputs.recipe_text)
    except CannotEdit:
        return _with_cmake_3(failed, problem)
    return Remedy(problem, "set CMAKE_POLICY_VERSION_MINIMUM=3.5 for the build script", edit)


def for_old_policy(failed: FailedBuild, cause: Cause) -> Remedy:
    return _with_cmake_3(failed, f"CMake 4 has dropped the old behaviour of {cause.name}")


def _with_cmake_3(failed: FailedBuild, problem: str) -> Remedy:
    return Remedy(problem, "add cmake <4 to build", failed.adding("build", ["cmake <4"]))


def for_old_protobuf(failed: FailedBuild, cause: Cause) -> Remedy:
    """Return the remedy for CMake files that rely on protobuf's old version numbers or targets."""
    problem = "the project's CMake files look for protobuf in a way that works only up to 3.21"
    variant = failed.build.variants[0]
    keys = [key for key in OLD_PROTOBUF if key in variant.written] or list(OLD_PROTOBUF)
    action = f"pin {', '.join(f'{key} {OLD_PROTOBUF[key]}' for key in keys)}"
    nodes = [(key, node) for key in keys if key in variant.written for node in scalars(variant.written[key])]
    files = {node.start_mark.name for _, node in nodes}
    if len(files) != 1 or len(nodes) != len(keys) or "libprotobuf" not in keys:
        return Remedy(problem, action)

    def change(text: str) -> str:
        if len({node.start_mark.line for _, node in nodes}) != len(nodes):
            raise CannotEdit
        for key, node in nodes:
            text = with_scalar_replaced(text, node, OLD_PROTOBUF[key])
        return text

    return Remedy(problem, action, Edit(failed.project.root / files.pop(), change))
