"""Remedies for code that was written for another release of a toolkit or of protobuf."""

from collections.abc import Callable

from gpuforge.builders.shims import HEADERS_VARIABLE, chosen_headers, shimmed_packages
from gpuforge.fix.remedy import Edit, Remedy
from gpuforge.gpu.registry import vendors
from gpuforge.plan.builds import Build
from gpuforge.recipes.editing import CannotEdit, RecipeText, with_scalar_replaced
from gpuforge.util.versions import dotted, parse_version
from gpuforge.variants.files import scalars

# The last generation in which protoc and the library have the same version, and CMake's module all targets.
_OLD_PROTOBUF = {"libgrpc": "1.54", "libprotobuf": "3.21", "libabseil": "20230125"}


def for_newer_function(build: Build, function: str) -> Remedy:
    """Return the advice for code that calls a function which the variant's runtime lacks."""
    toolkit = next(one.toolkit for one in vendors() if function in one.toolkit.function_releases)
    release = f"{toolkit.name} {dotted(toolkit.function_releases[function])}"
    return Remedy(
        f"the code calls {function}, which needs {release} or later",
        f"build a variant for {release} or later in the place of {', '.join(build.variant_names)}, "
        "or a revision of the project that does without it",
    )


def for_undeclared_name(build: Build, name: str, recipe: Callable[[str], RecipeText]) -> Remedy:
    """Return the remedy for a name that a toolkit's headers lack. Only a stand-in's can be exchanged."""
    toolkits = [vendor.toolkit for vendor in vendors()]
    toolkit = next(
        one
        for one in toolkits
        if name in one.function_releases or name.lower().startswith(one.package_prefix)
    )
    shim, first = toolkit.shim, toolkit.function_releases.get(name, ())
    if shim and not chosen_headers(build.output) and shimmed_packages(build.output, build.channels):
        for release in shim.newer_headers:
            if (parse_version(release) or ()) >= first:
                since = f", which came with {toolkit.name} {dotted(first)}" if first else ""
                return Remedy(
                    f"the stand-in's headers lack {name}{since}",
                    f"set {HEADERS_VARIABLE}={release} for the build script",
                    Edit(build.recipe, _setting(recipe, release)),
                )
    if first:
        return for_newer_function(build, name)
    return Remedy(f"no header declares {name}", f"check which release of {toolkit.name} the project needs")


def _setting(recipe: Callable[[str], RecipeText], release: str) -> Callable[[str], str]:
    return lambda text: recipe(text).with_variable(HEADERS_VARIABLE, release)


def for_old_protobuf(build: Build) -> Remedy:
    """Return the remedy for CMake files that rely on protobuf's old version numbers or targets."""
    problem = "the project's CMake files look for protobuf in a way that works only up to 3.21"
    variant = build.variants[0]
    keys = [key for key in _OLD_PROTOBUF if key in variant.written] or list(_OLD_PROTOBUF)
    action = f"pin {', '.join(f'{key} {_OLD_PROTOBUF[key]}' for key in keys)}"
    nodes = [(key, node) for key in keys if key in variant.written for node in scalars(variant.written[key])]
    files = {node.start_mark.name for _, node in nodes}
    if len(files) != 1 or len(nodes) != len(keys) or "libprotobuf" not in keys:
        return Remedy(problem, action)

    def change(text: str) -> str:
        if len({node.start_mark.line for _, node in nodes}) != len(nodes):
            raise CannotEdit
        for key, node in nodes:
            text = with_scalar_replaced(text, node, _OLD_PROTOBUF[key])
        return text

    return Remedy(problem, action, Edit(build.inputs.project.root / files.pop(), change))
