"""Reads the indexes that pip would use in an environment, since uv does not."""

import configparser
import os
import sys
from pathlib import Path
from urllib.parse import unquote

from gpuforge.errors import BadInput
from gpuforge.util.secrets import remember_address

_UV_FLAGS = {"index-url": "--default-index", "extra-index-url": "--index", "find-links": "--find-links"}


def index_flags(prefix: Path = Path(sys.prefix)) -> list[str]:
    """Return the options with which uv fetches from pip's indexes, unless uv's own variables name some."""
    flags = index_options(prefix, is_strict=True)
    if any(os.environ.get(name) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX")):
        flags = [flag for flag in flags if flag.startswith("--find-links=")]
    # Only where pip itself mixes indexes may a public package outbid one on a private index.
    if not any(flag.startswith("--index=") for flag in flags):
        flags = [flag for flag in flags if not flag.startswith("--index-strategy=")]
    return flags


def index_options(prefix: Path, is_strict: bool = False) -> list[str]:
    """Return the options with which uv sees the releases that the environment's pip would."""
    settings = _settings(prefix, is_strict)
    # pip takes the best release from any of its indexes, and it is pip that will install.
    options = ["--index-strategy=unsafe-best-match"]
    has_no_index = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    if has_no_index:
        options.append("--no-index")
    for key, flag in _UV_FLAGS.items():
        for address in settings.get(key, "").split():
            remember_address(address)
            folder = unquote(address.removeprefix("file://")) if address.startswith("file:") else address
            is_lost = folder.startswith("/") and not Path(folder).exists()  # pip only warns of it
            if not is_lost and (key == "find-links" or not has_no_index):
                options.append(f"{flag}={address}")
    return options


def _settings(prefix: Path, is_strict: bool) -> dict[str, str]:
    """Return the settings of `pip install`, from its files and then from the environment's variables."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf")]
    if not (chosen and Path(chosen).exists()):
        files += [Path.home() / ".pip/pip.conf", user / "pip/pip.conf"]
    files += [prefix / "pip.conf", *([Path(chosen)] if chosen else [])]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([] if chosen == os.devnull else files)
    except (configparser.Error, UnicodeError) as error:
        # The public index must not stand in for a private one. Where pip will run, it names the fault itself.
        if is_strict:
            file = getattr(error, "source", "a pip.conf")  # the error's own text may quote a password
            raise BadInput(f"cannot read pip's settings in {file}", "Correct that file.") from None
    settings: dict[str, str] = {}
    for section in filter(parser.has_section, ("global", "install")):
        settings |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    for key in (*_UV_FLAGS, "no-index"):
        if value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}"):
            settings[key] = value
    return settings
