"""Installs a build's Python requirements into a folder that lies over the environment during the build."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.install.source.metadata import BuildSystem, parse_requirement
from gpuforge.pypi.installed import Installed, read_installed
from gpuforge.pypi.uv import run_uv
from gpuforge.toolchain.target import Target
from gpuforge.util.folders import remove_folder

# What is compiled against these must fit the copies that it will be loaded with.
_ENVIRONMENTS_OWN = ("torch", "numpy", "jax", "jaxlib")
# Projects count on an isolated build's new setuptools: this reads `license = "MIT"`, and needs no `wheel`.
_NEW_SETUPTOOLS = "77"


def build_requirements(system: BuildSystem, found: Iterable[str], target: Target) -> list[Requirement]:
    """Return the declared requirements and those `found`, as far as they apply to the target's Python."""
    python = {"python_version": target.python_version, "python_full_version": target.python_full_version}
    requirements = [parse_requirement(text) for text in (*system.requires, *found)]
    requirements = [item for item in requirements if not item.marker or item.marker.evaluate(python)]
    if system.is_setuptools:
        bounds = [item.specifier for item in requirements if canonicalize_name(item.name) == "setuptools"]
        if target.python_version != "3.8" and all(_NEW_SETUPTOOLS in bound for bound in bounds):
            return [*requirements, Requirement(f"setuptools>={_NEW_SETUPTOOLS}")]
        requirements += [Requirement("setuptools"), Requirement("wheel")]
    return requirements


def missing_torch(label: str) -> BadInput:
    return BadInput(
        f"{label} is built against torch, and this environment has none",
        "Install it first, with `gpuforge install torch`, and then run this again.",
    )


def fill_overlay(
    overlay: Path, requirements: Sequence[Requirement], target: Target, label: str, index_flags: Sequence[str]
) -> None:
    """Make the overlay hold the requirements that the environment does not meet, and nothing else."""
    installed = read_installed(target.import_path)
    own = [name for name in _ENVIRONMENTS_OWN if name in installed or name == "torch"]
    names = [canonicalize_name(requirement.name) for requirement in requirements]
    if "torch" in names and not target.torch:
        raise missing_torch(label)
    unmet = {
        name
        for name, item in zip(names, requirements, strict=True)
        if name not in own and not _is_met(item, installed.get(name))
    }
    wanted = sorted({str(item) for name, item in zip(names, requirements, strict=True) if name in unmet})
    # It is written last, and so says that the overlay is whole.
    record, contents = overlay / ".requirements", "\n".join([*wanted, *own])
    if record.is_file() and record.read_text("utf-8") == contents:
        return
    remove_folder(overlay)
    overlay.mkdir(parents=True)
    if wanted:
        logging.getLogger(__name__).info("%s: fetching %s for the build", label, ", ".join(sorted(unmet)))
        overrides = overlay / ".overrides.txt"
        overrides.write_text("".join(f"{name}; sys_platform == 'never'\n" for name in own), "utf-8")
        flags = [f"--python={target.python}", f"--target={overlay}", f"--overrides={overrides}"]
        done = run_uv("pip", "install", *flags, *index_flags, "--", *wanted)
        if done.returncode:
            raise GpuforgeError(
                f"cannot get what {label} needs to be built: {' '.join(done.stderr.split())}",
                "Check the network and the index, or install those packages into the environment.",
            )
    record.write_text(contents, "utf-8")


def _is_met(requirement: Requirement, package: Installed | None) -> bool:
    if package is None or requirement.extras or requirement.url:
        return False
    return requirement.specifier.contains(package.version, prereleases=True)
