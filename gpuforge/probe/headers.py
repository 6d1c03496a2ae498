"""Asks the preprocessor which headers the recorded commands include, and which of them are missing."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuforge.facts.known_packages import known_provider
from gpuforge.gpu.registry import vendor_of
from gpuforge.probe.calls import Call
from gpuforge.util.digest import digest


@dataclass(frozen=True)
class Headers:
    """Each header is named as in an #include."""

    found: frozenset[str]  # those in the build and host environments
    missing: tuple[str, ...]


def write_scan(calls: Sequence[Call], folder: Path) -> list[str]:
    """Write the inputs of the scan into the folder, and return a shell command for each of them.

    The sources that share their flags are scanned as one, so a large header is read once for all of them.
    """
    groups: dict[tuple[Path, bool, tuple[str, ...]], dict[Path, None]] = {}
    for call in calls:
        macros = vendor_of(call.backend).patterns.macros if call.backend else ()
        for source in call.sources:
            is_c = source.suffix == ".c" and not call.backend
            groups.setdefault((call.folder, is_c, (*macros, *call.preprocessor_flags)), {})[source] = None
    commands = []
    for (cwd, is_c, flags), sources in groups.items():
        unit = folder / f"{digest([str(cwd), is_c, flags])[:16]}.scan"
        unit.write_text("".join(f'#include "{source}"\n' for source in sources if source.exists()), "utf-8")
        words = shlex.join(["-x", "c" if is_c else "c++", "-M", "-MG", "-w", *flags, str(unit)])
        commands.append(
            f'cd {shlex.quote(str(cwd))}; "${{CXX:-$CC}}" {words} $CPPFLAGS >{shlex.quote(str(unit))}.d'
        )
        unit.with_suffix(".scan.cwd").symlink_to(cwd)
    return commands


def read_scan(folder: Path, sources: Path) -> Headers:
    """Return what the commands of `write_scan` have found. The project's files lie in `sources`."""
    found: set[str] = set()
    missing: dict[str, None] = {}
    for rule in sorted(folder.glob("*.scan.d")):
        cwd = rule.with_suffix(".cwd")
        for word in re.findall(r"(?:\\ |[^\s\\])+", rule.read_text("utf-8", "replace"))[2:]:
            name = word.replace("\\ ", " ")
            if not name.startswith("/") and not (cwd / name).exists():
                missing[name] = None
            elif not name.startswith(str(sources)) and "/include/" in name:
                found.add(name.rpartition("/include/")[2])
    # One that has the name of a file of the project is generated from it, or lies on another search path.
    own = {path.name.partition(".")[0] for path in sources.rglob("*.h*")} if missing else set()
    foreign = [name for name in missing if known_provider("header", name) or Path(name).stem not in own]
    return Headers(frozenset(found), tuple(foreign))
