"""Remedies for a build that wanted to download something: with CMake, with cargo, or by itself."""

import re

from gpuforge.facts.known_packages import known_provider
from gpuforge.fix.causes import Cause
from gpuforge.fix.failed_build import FailedBuild
from gpuforge.fix.missing_files import add_provider
from gpuforge.fix.remedy import Remedy
from gpuforge.project import SETTINGS
from gpuforge.recipes.rust import cargo_manifests, vendor_command
from gpuforge.recipes.vendored import fetch_advice


def for_fetch_content(failed: FailedBuild, cause: Cause) -> Remedy:
    """Return the remedy that takes a CMake download from a package, or else advice on fetching it."""
    address, revision = cause.groups["address"], cause.groups["revision"]
    problem = f"FetchContent would download {cause.name}"
    known = known_provider("repository", cause.name)
    cmake_package = known.provides["cmake"][0] if known else cause.name
    release = re.fullmatch(r"v?(\d+\.\d+)[.\d]*", revision)
    remedy = add_provider(failed, problem, ["cmake"], cmake_package, series=release[1] if release else "")
    if remedy.edit:
        return remedy
    return Remedy(f"{problem}, and no package stands in for it", fetch_advice(cause.name, address, revision))


def for_network(failed: FailedBuild, cause: Cause) -> Remedy:
    """Return advice on a download that failed. There is no edit: a person must decide what to trust."""
    problem = "the build wanted the network"
    action = "add that download to the recipe's sources with its checksum, or take it from a package"
    if cause.name:
        problem += f", for {cause.name}"
    if failed.project.sandbox:
        problem += ", and the sandbox has none"
        action += f"; or else set sandbox = false in {SETTINGS}"
    for part in cause.name.split("/")[3:]:
        if known := known_provider("repository", part.removesuffix(".git")):
            return Remedy(problem, f"add {known.name} to host, and tell the project to use it; or {action}")
    return Remedy(problem, action)


def for_missing_crate(failed: FailedBuild, cause: Cause) -> Remedy:
    command = failed.update_command() or vendor_command(cargo_manifests(failed.project.root))
    return Remedy(f"cargo lacks the crate {cause.name}, and builds download none", f"run {command}")


def for_failed_crate(failed: FailedBuild, cause: Cause) -> Remedy:
    action = "fix cargo's first error in the log, which the project's build may have ignored"
    return Remedy(f"cargo could not build the crate {cause.name}", action)
