"""Runs uv, with the user's own settings for indexes, proxies and logins."""

import os
import re
import subprocess
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from gpuforge.conda import offline
from gpuforge.conda.tools import program
from gpuforge.errors import BadInput
from gpuforge.util.cache import cache_folder
from gpuforge.util.process import capture

# Only wheels are taken, so that nobody's setup.py runs.
ONLY_WHEELS = "--only-binary=:all:"
_NOT_CHECKED = (
    "uv worked from its cache, with no network. Not checked: whether the indexes have newer wheels."
)


def uv_command(*arguments: object) -> list[str]:
    return [program("uv"), "--no-python-downloads", "--no-progress", "--color=never", *map(str, arguments)]


def uv_environment() -> dict[str, str]:
    from gpuforge.conda import gateway  # slow to load

    cache = {"UV_CACHE_DIR": str(cache_folder() / "uv")} if os.environ.get("GPUFORGE_CACHE") else {}
    return cache | dict(os.environ) | gateway.variables()


def run_uv(
    *arguments: object, cwd: Path | None = None, variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run uv. If an index cannot be reached and the verb may work offline, use uv's cache.

    The user's own variables win over `variables`.
    """
    command = uv_command(*arguments)
    env = {**(variables or {}), **uv_environment()}
    session = offline.session()
    if not session:
        return capture(command, env, cwd)
    unrefreshed = [word for word in command if not word.startswith("--refresh")]  # uv refuses to do both
    without_network = partial(capture, unrefreshed, env | {"UV_OFFLINE": "1"}, cwd)
    # With the channels out of reach the indexes probably are too, and finding that out can take minutes.
    if offline.known_outages() and not session.index_outage and not (done := without_network()).returncode:
        offline.warn(_NOT_CHECKED)
        return done
    if not session.index_outage:
        done = capture(command, env, cwd)
        if not done.returncode or not offline.is_outage(done.stderr):
            return done
        session.index_outage = done.stderr
    done = without_network()
    if done.returncode and re.search(
        r"network was disabled|connectivity is disabled", " ".join(done.stderr.split())
    ):
        message = " ".join(f"{done.stderr} {session.index_outage}".split())
        raise BadInput(
            f"an index cannot be reached, and uv's cache lacks what is needed: {message}", offline.NEXT_STEP
        )
    offline.warn(_NOT_CHECKED)
    return done
