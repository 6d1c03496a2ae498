"""Finds a requirement's source distribution, on the indexes that uv or pip is set to use."""

import configparser
import os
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
        done = run_uv("pip", "compile", listing.name, *flags, *pip_indexes())
    if done.returncode:
        raise BadInput(
            f"found no sdist of {text}: {' '.join(done.stderr.split())}",
            "Check the name and the version. For a project that publishes only wheels, give its git URL.",
        )
    package = tomllib.loads(done.stdout)["packages"][0]
    sdist = package["sdist"]
    url = sdist.get("url") or Path(sdist["path"]).resolve().as_uri()
    return Sdist(_by_name(url), sdist.get("hashes", {}).get("sha256", ""), package["version"])


def pip_indexes() -> list[str]:
    """Return uv's flags for the indexes in pip's settings, unless uv's own variables name some."""
    if any(os.environ.get(name) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX")):
        return []
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = [Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", user / "pip/pip.conf"]
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    settings = configparser.RawConfigParser()
    try:
        settings.read([] if chosen == os.devnull else [*files, Path(chosen)])
    except configparser.Error as error:
        raise BadInput(f"cannot read pip's settings: {error}", "Correct that file.") from None
    flags = []
    for key in ("index-url", "extra-index-url"):
        variable = f"PIP_{key.upper().replace('-', '_')}"
        urls = os.environ.get(variable, settings.get("global", key, fallback=""))
        flags += [f"--{key}={url}" for url in urls.split()]
    # As pip does, take the newest release on any of them.
    return [*flags, "--index-strategy=unsafe-best-match"] if flags else []


def _by_name(url: str) -> str:
    """Return the file's address with no hash in it, if the server has one. That suits any version."""
    if match := re.fullmatch(r"(https?://.*/packages)/\w\w/\w\w/\w{60}/((.+)-.+)", url):
        folder, file, name = match.groups()
        named = f"{folder}/source/{name[0]}/{name}/{file}"
        with suppress(requests.RequestException), open_session() as session:
            if session.head(named, allow_redirects=True).ok:
                return named
    return url
