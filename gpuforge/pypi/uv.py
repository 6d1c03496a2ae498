"""Runs uv, with the user's own settings for indexes, proxies and logins."""

import os
import subprocess

from gpuforge.conda.tools import program
from gpuforge.util.cache import cache_folder
from gpuforge.util.process import capture

# Only wheels are taken, so that nobody's setup.py runs.
ONLY_WHEELS = "--only-binary=:all:"


def uv_command(*arguments: object) -> list[str]:
    return [program("uv"), "--no-python-downloads", "--no-progress", "--color=never", *map(str, arguments)]


def uv_environment() -> dict[str, str]:
    from gpuforge.conda import gateway  # slow to load

    own = {"UV_CACHE_DIR": str(cache_folder() / "uv")} if os.environ.get("GPUFORGE_CACHE") else {}
    return own | dict(os.environ) | gateway.variables()


def run_uv(*arguments: object) -> subprocess.CompletedProcess[str]:
    return capture(uv_command(*arguments), uv_environment())
