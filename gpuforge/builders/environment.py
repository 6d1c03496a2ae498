"""The environment variables that a builder runs with."""

import os
from pathlib import Path

from gpuforge.builders import Job
from gpuforge.conda.specs import override_variable
from gpuforge.gpu.registry import versioned_driver
from gpuforge.util.cache import cache_folder

HOST_SETTINGS = ("CCACHE_DIR", "CONDA_BLD_PATH", "CPU_COUNT", "PYTHONHOME", "PYTHONPATH")


def environment(cuda: str) -> dict[str, str]:
    """Return this process's variables, less those that would bring the machine's state into a package."""
    inherited = {key: value for key, value in os.environ.items() if key not in HOST_SETTINGS}
    driver = versioned_driver()
    overrides = {override_variable(driver.virtual_package): cuda, override_variable(driver.arch_package): ""}
    return inherited | overrides | {"NO_COLOR": "1"}


def network_environment(cuda: str) -> dict[str, str]:
    """Return `environment`, with the user's proxies and credentials and the folder for downloads."""
    from gpuforge.conda import gateway  # slow to load

    return environment(cuda) | gateway.variables()


def build_environment(job: Job, cores: int) -> dict[str, str]:
    """Return the variables that a builder runs the job with, after making its temporary folder."""
    temporary = job.channel.with_name("tmp")
    temporary.mkdir()
    path = {"PATH": job.variables["PATH"]} if "PATH" in job.variables else {}  # scripts get the builder's
    return (
        network_environment(job.cuda)
        | path
        | {
            "CCACHE_DIR": str(job.compiler_cache or compiler_cache()),
            "CPU_COUNT": str(cores),
            "SOURCE_DATE_EPOCH": source_date(),
            "TMPDIR": str(temporary),
        }
    )


def source_date() -> str:
    """Return the time that builds take for the present. The default is the first that a zip file can hold."""
    return os.environ.get("SOURCE_DATE_EPOCH") or "315532800"


def compiler_cache() -> Path:
    """Return ccache's folder on this machine."""
    return Path(os.environ.get("CCACHE_DIR") or cache_folder() / "ccache").resolve()
