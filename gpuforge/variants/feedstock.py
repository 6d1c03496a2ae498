"""Finds the variant configs of a recipe that was written for conda-forge."""

import logging
import os
import re
from pathlib import Path

from conda_package_streaming.package_streaming import stream_conda_component

from gpuforge.errors import BadInput
from gpuforge.gpu.registry import backends
from gpuforge.project import Project
from gpuforge.util.atomic import write_file
from gpuforge.util.cache import cache_folder
from gpuforge.util.platforms import native_platform
from gpuforge.util.text import read_text

_PINNING = "conda-forge-pinning"
_PINS_FILE = "conda_build_config.yaml"


def ci_configs(project: Project) -> list[Path]:
    """Return the config of each job that the feedstock's CI runs for the target platform.

    conda-smithy writes them from the global pins and the recipe's own, so each is complete.
    """
    everything = sorted((project.root / ".ci_support").glob("*.yaml"))
    if asked := [path for path in everything if path in project.variant_configs]:
        return asked
    platform = project.target_platform or native_platform()
    for_platform = [path for path in everything if path.name.startswith(platform.replace("-", "_") + "_")]
    if everything and not for_platform:
        raise BadInput(
            f".ci_support has no config for {platform}",
            "Choose another --target-platform, or add this one to the feedstock and rerender it.",
        )
    return for_platform


def global_pins(project: Project) -> Path:
    """Return conda-forge's global pins, which are downloaded once."""
    path = _cached_pins()
    if not path.exists():
        _download_pins(project, path)
    return path


def pins_environment(project: Project) -> dict[str, str]:
    """Return the variables that the selectors in the global pins read, as conda-smithy sets them."""
    text = read_text(project.recipe, project.relative(project.recipe))
    variables = {"BUILD_PLATFORM": native_platform()}
    for backend in backends():
        has_compiler = re.search(rf"""compiler\(\s*["']{backend}["']""", text)
        variables[f"CF_{backend.upper()}_ENABLED"] = str(bool(has_compiler))
    return {**variables, **os.environ}


def forget_global_pins() -> None:
    """Make the next project that needs the global pins download the newest."""
    _cached_pins().unlink(missing_ok=True)


def _cached_pins() -> Path:
    return cache_folder() / _PINNING / _PINS_FILE


def _download_pins(project: Project, path: Path) -> None:
    from gpuforge.conda import solver  # slow to load

    records = solver.Index(project.channels).query([_PINNING])
    if not records:
        raise BadInput(
            f"the recipe needs conda-forge's pins, and {' and '.join(project.channels)} has no {_PINNING}",
            "Add -c conda-forge, or name a file of pins with --variant-config.",
        )
    newest = max(records, key=lambda record: record.version)
    logging.getLogger(__name__).info("using the global pins of %s %s", _PINNING, newest.version)
    for archive, member in stream_conda_component(str(solver.fetch(newest))):
        if member.name == _PINS_FILE and (content := archive.extractfile(member)):
            write_file(path, content.read())
