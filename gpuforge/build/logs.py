"""Finds the lines of a build log that say what went wrong."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

# Colours and cursor moves, titles and links, other escapes, and then any control character.
_ESCAPES = re.compile(
    r"(\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[]P^_X][^\x07\x1b]*(\x07|\x1b\\)?|\x1b[ -/]*[0-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)
_PREAMBLE = re.compile(r"^\d{4}-\S+Z +(ERROR|WARN) (.*? )?rattler\w*(::\w+)*: ")
_FAULT = re.compile(
    r"(^|[:)] )(fatal )?error( #[\w-]+)?: |^(nvcc|ptxas) (fatal|error)|CMake Error|undefined reference to"
    r"|Error compiling Cython|No space left on device|cannot find -l\w"
)

_CHATTER = re.compile(
    r"export \w+=/|Renaming work dir|shutil\.move|WARNING: Number of parsed outputs|\s+environment location"
    r"|\W*(Sandbox Configuration|Network Access:|Read-(only|execute|write) paths:)"
)


def _clean(line: str) -> str:
    return _ESCAPES.sub("", line).rstrip()[:400]


def excerpt(log: Path) -> str:
    """The first error from a compiler, linker or test, with its context, or else how the build ended."""
    before: deque[str] = deque(maxlen=8)
    lines = essential_lines(log)
    for line in lines:
        if line.lstrip().startswith("Traceback (most"):
            traceback = _traceback(line, lines)
            # Where Python only reports that a command failed, that command's last words say why.
            relayed = any("CalledProcessError" in one for one in traceback)
            return "\n".join([*list(before)[-3:], *traceback] if relayed else traceback)
        if _FAULT.search(line.lstrip()):
            lead = [one for one in list(before)[-2:] if re.search(r"In (function|file|instantiation)", one)]
            return "\n".join([*lead, line, *islice(lines, 14)])
        if line.startswith("Error:"):  # the builder's own closing report
            return "\n".join([*before, line, *islice(lines, 20)])
        before.append(line)
    return "\n".join(before)


def _traceback(first: str, lines: Iterator[str]) -> list[str]:
    """Python names the cause last, in the first line that is indented no deeper than the heading."""
    margin = first[: len(first) - len(first.lstrip())] + " "
    frames = []
    for line in lines:
        frames.append(line)
        if not line.startswith(margin):
            break
    cut = [f"{margin} ..."] if len(frames) > 10 else []
    return [first, *cut, *frames[-10:], *islice(lines, 3)]


def essential_lines(log: Path) -> Iterator[str]:
    with log.open(errors="replace") as stream:
        yield from _essentials(stream)


def _essentials(stream: Iterable[str]) -> Iterator[str]:
    """Without blank lines, the builder's time stamps and chatter, and its page of advice after a failed
    script."""
    advice = False
    for raw in stream:
        line = _clean(_PREAMBLE.sub("", raw))
        advice = line.strip(" │") == "Script execution failed." or (advice and not line.startswith("Error:"))
        if line.strip(" │") and not (advice or _CHATTER.match(line) or line.startswith(("│", "╭", "╞", "╰"))):
            yield line


def last_line(log: Path) -> str:
    try:
        with log.open("rb") as stream:
            stream.seek(max(0, log.stat().st_size - 2000))
            lines = [_clean(line).strip() for line in stream.read().decode(errors="replace").split("\n")]
    except OSError:
        return ""
    return next((line for line in reversed(lines) if line[:1].isalnum() or line[:1] in ("[", "-")), "")
