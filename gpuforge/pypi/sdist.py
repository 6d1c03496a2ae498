"""Finds a requirement's source distribution, on the indexes that uv or pip is set to use."""

import re
import sys
import tempfile
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import requests
from packaging.requirements import InvalidRequirement, Requirement

from gpuforge.conda.http import open_session
from gpuforge.errors import BadInput
from gpuforge.pypi.pip_settings import index_flags
from gpuforge.pypi.uv import run_uv


@dataclass(frozen=True)
class Sdist:
    url: str
    sha256: str  # empty if the index gives none
    version: str


def find_sdist(text: str, usage: str) -> Sdist:
    """Return the newest sdist that meets a requirement. `usage` is the advice for a text that is none."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if not requirement or requirement.url:
        raise BadInput(f"'{text}' is neither a requirement nor a URL", usage)
    with tempfile.NamedTemporaryFile("w", suffix=".in") as listing:
        print(f"{requirement.name}{requirement.specifier}", file=listing, flush=True)
        # With --no-deps uv needs no metadata, so it runs no setup.py.
        flags = (
            "--no-deps",
            "--no-binary=:all:",
            "--format=pylock.toml",
            f"--python={sys.executable}",
        )
        done = run_uv("pip", "compile", listing.name, *flags, *index_flags())
    if done.returncode:
        raise BadInput(
            f"found no sdist of {text}: {' '.join(done.stderr.split())}",
            "Check the name and the version. For a project that publishes only wheels, give its git URL.",
        )
    package = tomllib.loads(done.stdout)["packages"][0]
    sdist = package["sdist"]
    url = sdist.get("url") or Path(sdist["path"]).resolve().as_uri()
    return Sdist(_by_name(url), sdist.get("hashes", {}).get("sha256", ""), package["version"])


def _by_name(url: str) -> str:
    """Return the file's address with no hash in it, if the server has one. That suits any version."""
    if match := re.fullmatch(r"(https?://.*/packages)/\w\w/\w\w/\w{60}/((.+)-.+)", url):
        folder, file, name = match.groups()
        named = f"{folder}/source/{name[0]}/{name}/{file}"
        with suppress(requests.RequestException), open_session() as session:
            if session.head(named, allow_redirects=True).ok:
                return named
    return url
