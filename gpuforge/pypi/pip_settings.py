"""Reads the indexes that pip would use in an environment, since uv does not."""

import configparser
import os
from contextlib import suppress
from pathlib import Path

from gpuforge.util.secrets import remember_address

_UV_FLAGS = {"index-url": "--default-index", "extra-index-url": "--index", "find-links": "--find-links"}


def index_options(prefix: Path) -> list[str]:
    """Return the options with which uv sees the releases that the environment's pip would."""
    settings = _settings(prefix)
    # pip takes the best release from any of its indexes, and it is pip that will install.
    options = ["--index-strategy=unsafe-best-match"]
    has_no_index = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    if has_no_index:
        options.append("--no-index")
    for key, flag in _UV_FLAGS.items():
        for address in settings.get(key, "").split():
            remember_address(address)
            folder = address.removeprefix("file://")
            is_lost = folder.startswith("/") and not Path(folder).exists()  # pip only warns of it
            if not is_lost and (key == "find-links" or not has_no_index):
                options.append(f"{flag}={address}")
    return options


def _settings(prefix: Path) -> dict[str, str]:
    """Return the settings of `pip install`, from its files and then from the environment's variables."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf")]
    if not (chosen and Path(chosen).exists()):
        files += [Path.home() / ".pip/pip.conf", user / "pip/pip.conf"]
    files += [prefix / "pip.conf", *([Path(chosen)] if chosen else [])]
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):  # pip will name the fault itself
        parser.read([] if chosen == os.devnull else files)
    settings: dict[str, str] = {}
    for section in filter(parser.has_section, ("global", "install")):
        settings |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    for key in (*_UV_FLAGS, "no-index"):
        if value := os.environ.get(f"PIP_{key.upper().replace('-', '_')}"):
            settings[key] = value
    return settings
