"""The rule about kernel sources, which a package ships to compile them at run time."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from fnmatch import fnmatchcase
from os.path import commonprefix

from gpuforge.audit import Context, Fault, NotChecked, rule
from gpuforge.facts import Artifact
from gpuforge.facts.includes import (
    HEADER_ENDINGS,
    PythonUses,
    Texts,
    binary_includes,
    python_uses,
    unconditional_includes,
)
from gpuforge.facts.known_packages import known_packages
from gpuforge.gpu.registry import vendors
from gpuforge.util.region import Unreadable
from gpuforge.util.source_folders import NOT_BUILT, VENDORED
from gpuforge.util.text import first_few

# Those of C, C++ (which have no ending), POSIX, the host's compiler and Python.
_SYSTEM_HEADER = re.compile(
    r"\w+|(sys|linux|arpa|netinet)/.*|(assert|complex|ctype|dirent|dlfcn|errno|fcntl|fenv|float|inttypes|limits"
    r"|locale|malloc|math|memory|omp|pthread|sched|setjmp|signal|std(arg|atomic|bool|def|int|io|lib)|strings?"
    r"|time|unistd|wchar|\w*intrin|arm_\w+|Python)\.h"
)
_OTHER_TEXTS = (*HEADER_ENDINGS, ".c", ".cc", ".cpp", ".cxx", ".py", ".json")
_TEMPLATE_ENDINGS = (".in", ".j2", ".jinja", ".jinja2")
_FEWEST_FIXED_LETTERS = 4  # with fewer, as in f"{name}.h", a computed name would match any header


@rule("missing-header", "warning")
def missing_header(artifact: Artifact, context: Context) -> Iterator[Fault]:
    """A kernel source that the package ships needs a header, by `#include "..."`, that is not in the package,
    its requirements or the GPU's toolkit. Compiling it at run time then fails."""
    endings = tuple(vendor.patterns.source_ending for vendor in vendors())
    gpu_endings = (*endings, ".cuh")
    sources = [path for path in artifact.members if path.endswith(gpu_endings) and _is_own_code(path)]
    if not sources or artifact.project:  # an editable install does not list its headers
        return
    # A header counts only if something includes it: libraries of headers have many that nothing can use.
    kernels = [path for path in sources if path.endswith(endings)]
    if not kernels and not any(path.endswith(".py") for path in artifact.members):
        return
    files = _Files(artifact.members)
    try:
        with closing(Texts(artifact, (*endings, *_OTHER_TEXTS))) as texts:
            uses = python_uses(artifact, texts)
            roots = [*_used(kernels, uses), *_own_headers(uses.included, files)]
            roots = roots or _own_headers(binary_includes(artifact), files)  # which is slow to read
            missing = _follow(roots, artifact, files, texts)
    except (OSError, Unreadable) as error:
        raise NotChecked(f"its sources cannot be read: {error}") from None

    names = _must_be_shipped(missing, artifact, uses)
    unknown, why = [], ""
    try:
        required = _Files(context.provided(artifact).paths if names else ())
        names = [name for name in names if not required.find(name)]
    except NotChecked as error:
        # Another package keeps its headers in a folder of its own name.
        folders = {folder for path in artifact.members for folder in path.split("/")[:-1]} | {"", ".."}
        unknown, why = [name for name in names if _top_folder(name) not in folders], str(error)

    groups = defaultdict(list)  # so that a submodule that was left out is one finding
    for name in sorted(set(names) - set(unknown)):
        groups[_top_folder(name).strip(".") or missing[name]].append(name)
    for first, *others in groups.values():
        message = f'it includes "{first}", which neither the package nor its requirements have'
        yield Fault(
            missing[first],
            f"{message}; also missing: {first_few(others)}" if others else message,
            "Ship the header, or require the package that has it. If it is in a git submodule, "
            "check that out before the build.",
        )
    if unknown:
        raise NotChecked(f"only a requirement could have {first_few(sorted(unknown))}, and {why}")


class _Files:
    """Finds the file that an #include means, without knowing the compiler's search path."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_name = defaultdict(list)
        for path in paths:
            self._by_name[posixpath.basename(path)].append(path)

    def find(self, name: str, includer: str = "") -> str | None:
        """Return the file beside the includer, or else the nearest one whose path ends with the name."""
        paths = self._by_name.get(posixpath.basename(name), [])
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(includer), name))
        if beside in paths:
            return beside
        ending = "/" + re.sub(r"^(\.\./)+", "", name)
        matching = [path for path in paths if f"/{path}".endswith(ending)]
        return max(matching, key=lambda path: (len(commonprefix([path, includer])), -len(path)), default=None)


def _follow(roots: Iterable[str], artifact: Artifact, files: _Files, texts: Texts) -> dict[str, str]:
    """Return each quoted name that the roots lead to and the package lacks, with a file that includes it."""
    missing: dict[str, str] = {}
    links = {posixpath.basename(path) for path in artifact.links}
    queue = list(dict.fromkeys(roots))
    seen = set(queue)
    for path in queue:
        for name, is_quoted in unconditional_includes(texts.read(path)):
            # <string.h> is the system's, even if the package has a file of that name in some folder.
            if not is_quoted and _SYSTEM_HEADER.fullmatch(name):
                continue
            found = files.find(name, path)
            if found and found not in seen:
                seen.add(found)
                queue.append(found)
            # A package does not list what lies behind a link to a folder.
            elif not found and is_quoted and links.isdisjoint(name.split("/")[:-1]):
                missing.setdefault(name, path)
    return missing


def _own_headers(names: Iterable[str], files: _Files) -> list[str]:
    """Return the files of the package's own code that these includes mean."""
    return [path for name in sorted(names) if (path := files.find(name)) and _is_own_code(path)]


def _is_own_code(path: str) -> bool:
    """Return whether a file lies outside the folders of tests, examples and vendored projects."""
    return not any(NOT_BUILT.fullmatch(name) or VENDORED.fullmatch(name) for name in path.split("/")[:-1])


def _used(kernels: list[str], uses: PythonUses) -> list[str]:
    """Return the kernels that the package names, since many ship dead ones. If it names none, all count."""
    names = uses.named | uses.listed
    used = [path for path in kernels if posixpath.basename(path) in names or _stem(path) in names]
    return used or kernels


def _must_be_shipped(names: Iterable[str], artifact: Artifact, uses: PythonUses) -> list[str]:
    """Return the headers that are not the system's or the toolkit's, and that the package does not make.

    It is taken to write or download those that its Python code names, and those that it has a template for.
    """
    toolkit, computed = _toolkit_headers(), _computed_headers(uses)
    templates = {_stem(path) for path in artifact.members if path.endswith(_TEMPLATE_ENDINGS)}
    needed = []
    for name in names:
        file = posixpath.basename(name)
        is_given = name.startswith("/") or _SYSTEM_HEADER.fullmatch(name) or _matches(name, toolkit)
        is_made = file in uses.named or _matches(file, computed) or _stem(name) in templates
        if not (is_given or is_made):
            needed.append(name)
    return needed


def _computed_headers(uses: PythonUses) -> list[str]:
    """Return globs for the names of headers in f-strings, less those that would match almost any."""
    globs = (glob for glob in uses.globs if glob.endswith(HEADER_ENDINGS))
    return [glob for glob in globs if len(_stem(glob).replace("*", "")) >= _FEWEST_FIXED_LETTERS]


def _matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]


def _top_folder(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""


def _toolkit_headers() -> list[str]:
    """Return globs for the headers of the vendors' toolkits, which whoever compiles a kernel must have."""
    globs = [glob for vendor in vendors() for glob in vendor.patterns.compiler_headers]
    for package in known_packages().values():
        if package.backend:
            globs += package.provides.get("header", ())
    return globs
