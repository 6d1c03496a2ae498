"""Finds out which of the known build tools a dry build has looked for."""

import os
import re
from pathlib import Path

from gpuforge.facts.known_packages import known_packages
from gpuforge.gpu.registry import vendors

_UNSEEN = 1  # the access time that a link starts with


def _programs() -> list[str]:
    return [name for package in known_packages().values() for name in package.provides.get("program", ())]


def watch_tools(records: Path) -> None:
    """Make a broken link for each tool, in a folder that the dry build has on its PATH.

    Any search of the PATH follows the link, which sets its access time, and then goes on as if it were not
    there. So the build behaves as it would, and a tool that this machine happens to have is noticed too.
    """
    folder = records / "tools"
    folder.mkdir()
    for name in _programs():
        (folder / name).symlink_to("../absent")
        os.utime(folder / name, (_UNSEEN, _UNSEEN), follow_symlinks=False)


def sought_on_path(records: Path) -> set[str]:
    """Return the tools whose links from `watch_tools` have been followed."""
    links = (records / "tools").glob("*")
    return {link.name for link in links if link.lstat().st_atime != _UNSEEN}


def missed_in_host(log: Path, host: Path) -> set[str]:
    """Return the tools that a failed build's log names by a path in the host environment, which lacks them.

    A toolkit's usual folder counts too, since the recipe puts the host environment in its place.
    """
    folders = [str(host), *filter(None, (vendor.toolkit.system_folder for vendor in vendors()))]
    pattern = rf"(?:{'|'.join(map(re.escape, folders))})/+bin/([\w+-]+)"
    named = set(re.findall(pattern, log.read_text("utf-8", "replace")))
    return {name for name in _programs() if name in named and not (host / "bin" / name).exists()}
