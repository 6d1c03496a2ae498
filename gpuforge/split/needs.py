"""Works out which optional parts each file needs: by itself, through other files, or by dlopen."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from gpuforge.facts.file_uses import SITE, File
from gpuforge.facts.parts import PART_NAMED, PARTS
from gpuforge.gpu.registry import vendors
from gpuforge.util.graphs import reachable

_FRAMEWORKS = ("torch", "jax")


@dataclass(frozen=True)
class Need:
    """Why one file needs one part."""

    reason: str
    origin: str  # the file that needs it directly
    package: str = ""  # the one that supplies it


@dataclass(frozen=True)
class PartDependency:
    """A dependency that cannot be installed without a part, so that importing it needs the part."""

    package: str
    part: str
    modules: frozenset[str]


class Needs:
    """The optional parts that each file of a package needs.

    `of` has them by file, `requires` has the other files that each file needs, and `core_files` are those
    that the core must hold.
    """

    def __init__(
        self, files: Mapping[str, File], package: str, part_dependencies: Sequence[PartDependency] = ()
    ) -> None:
        self.files, self.part_dependencies = files, part_dependencies
        self._by_name: dict[str, list[str]] = {}
        self._by_module: dict[str, list[str]] = {}
        for path, file in files.items():
            if file.is_binary or file.points_to:
                self._by_name.setdefault(file.name, []).append(path)
            if file.module:
                self._by_module.setdefault(file.module, []).append(path)
        # For each file, the others without which it is of no use, and why.
        self.requires = {path: dict(self._files_needed_by(file)) for path, file in files.items()}
        self.of = {path: dict(self._own_needs(file)) for path, file in files.items()}
        self._propagate()
        self.core_files = self._with_requirements(self._main_files(package))
        for path in files.keys() - self.core_files:
            # A file that can open several parts chooses among them, and needs none.
            if not self.of[path] and len(optional := self.optional(path)) == 1:
                self.of[path] = optional
        self._propagate()

    def optional(self, path: str) -> dict[str, Need]:
        """Return the parts that a binary opens with dlopen, or is a plugin for."""
        file = self.files[path]
        needs = {
            part.name: Need(f"is a plugin for {part.title}", path, next(iter(part.modules.values())))
            for part in PARTS
            if part.name in file.plugin_for
        }
        for library in sorted(file.opens) if file.is_binary else ():
            reason = f"opens {library} with dlopen"
            for opened in self._by_name.get(library, ()):
                needs |= {
                    part: Need(reason, need.origin, need.package) for part, need in self.of[opened].items()
                }
            needs |= dict(self._for_library(library, reason, path))
        return needs

    def on_demand(self, path: str, required: Collection[str]) -> dict[str, Need]:
        """Return the parts that a file may use as it runs, and loads without.

        An optional import counts only if it is of one of the packages that have been `required` so far.
        """
        file = self.files[path]
        needs = self.optional(path)
        for library in sorted(file.opens):
            needs = dict(self._for_library(library, f"may open {library}", path)) | needs
        for module in sorted(file.may_import):
            imported = self._for_module(module, "may import", path)
            needs = {part: need for part, need in imported if need.package in required} | needs
        return needs

    def _own_needs(self, file: File) -> Iterator[tuple[str, Need]]:
        """Yield the parts that a file itself links or imports. Of two reasons, the later one stands."""
        verb = "links" if file.is_binary else "opens"
        for library in sorted(file.links, reverse=True):
            yield from self._for_library(library, f"{verb} {library}", file.path)
        for module in sorted(file.imports, reverse=True):
            yield from self._for_module(module, "imports", file.path)

    def _for_library(self, library: str, reason: str, path: str) -> Iterator[tuple[str, Need]]:
        """Yield the part that a library belongs to, unless the package has that library itself."""
        for part in PARTS:
            if library not in self._by_name and (package := part.package_of_library(library)):
                yield part.name, Need(reason, path, package)

    def _for_module(self, module: str, verb: str, path: str) -> Iterator[tuple[str, Need]]:
        """Yield the parts that importing a module needs, unless the package has that module itself."""
        top = module.partition(".")[0]
        for part in PARTS:
            if top in part.modules and top not in self._by_module:
                yield part.name, Need(f"{verb} {top}", path, part.modules[top])
        for dependency in self.part_dependencies:
            if top in dependency.modules and top not in self._by_module:
                reason = f"{verb} {top}, which installs {PART_NAMED[dependency.part].title}"
                yield dependency.part, Need(reason, path, dependency.package)

    def _files_needed_by(self, file: File) -> Iterator[tuple[str, str]]:
        """Yield the other files that a file needs, each with a reason. Of two, the later one stands."""
        folder = posixpath.dirname(file.path)
        while folder.startswith(SITE):
            if (start := f"{folder}/__init__.py") in self.files and start != file.path:
                yield start, f"is in the package {self.files[start].module}"
                break
            folder = posixpath.dirname(folder)
        for path in self._companions(file):
            yield path, f"goes with {posixpath.basename(path)}"
        for target in sorted(file.points_to & self.files.keys()):
            yield target, f"points to {posixpath.basename(target)}"
        for library in sorted(file.links):
            for path in self._by_name.get(library, ()):
                yield path, f"{'links' if file.is_binary else 'opens'} {library}"
        for module in sorted(file.imports):
            for path in self._by_module.get(module, ()):
                yield path, f"imports {module}"

    def _companions(self, file: File) -> list[str]:
        """Return the files to ship with this one: libx.so for libx.a, x.py for x.pyi, sibling .cmake."""
        stem, ending = posixpath.splitext(file.path)
        if ending in (".a", ".pyi"):
            pattern = re.escape(stem) + r"(\.py|(\.[\w-]+)?\.so)"
        elif ending == ".cmake":
            pattern = re.escape(posixpath.dirname(file.path)) + r"/[^/]+\.cmake"
        else:
            return []
        return [path for path in self.files if path != file.path and re.fullmatch(pattern, path)]

    def _propagate(self) -> None:
        """Copy each file's needed parts to the files that require it, until nothing changes."""
        is_growing = True
        while is_growing:
            is_growing = False
            for path, required in self.requires.items():
                for required_path, reason in reversed(required.items()):
                    for part in self.of[required_path].keys() - self.of[path].keys():
                        need = self.of[required_path][part]
                        self.of[path][part] = Need(reason, need.origin, need.package)
                        is_growing = True

    def _main_files(self, package: str) -> set[str]:
        """Return the files that users expect of the core: the module and library that have its name."""
        tops = {file.module: path for path, file in self.files.items() if file.module.isidentifier()}
        modules = [name for name in tops if canonicalize_name(name) == canonicalize_name(package)]
        if tops and not modules:
            modules = [max(tops, key=lambda top: sum(path.startswith(SITE + top) for path in self.files))]
        names = {canonicalize_name(name.removeprefix("lib")) for name in (package, *modules)}
        binaries = [path for path, file in self.files.items() if file.is_binary]
        libraries = [path for path in binaries if ".so" in self.files[path].name]
        for candidates in (libraries, binaries):
            if named := [path for path in candidates if _bare_name(path) in names]:
                return {*named, *(tops[name] for name in modules)}
        if modules or not binaries:
            return {tops[name] for name in modules} | self._shared_gpu_binaries(modules)
        return {max(binaries, key=self._core_likelihood)}

    def _shared_gpu_binaries(self, modules: Collection[str]) -> set[str]:
        """Return the GPU binaries that most of the submodules with a binary load, less a framework's.

        A top module that imports its submodules only when they are used shows nothing of the core.
        """
        runtimes = tuple(filter(None, (vendor.toolkit.runtime_library for vendor in vendors())))
        loaded = [
            {needed for needed in self._with_requirements({path}) if self.files[needed].is_binary}
            for path, file in self.files.items()
            if file.module.rpartition(".")[0] in modules
        ]
        users = Counter(path for binaries in loaded for path in binaries)
        majority = max(sum(map(bool, loaded)) / 2, 1)
        return {
            path
            for path, count in users.items()
            if count > majority
            and (
                self.files[path].has_gpu_code
                or any(name.startswith(runtimes) for name in self.files[path].links)
            )
            and self.of[path].keys().isdisjoint(_FRAMEWORKS)
        }

    def _core_likelihood(self, path: str) -> tuple[int, bool, int]:
        """Return a key by which the binary that most others need sorts last, as the likely core."""
        users = sum(
            path in self._with_requirements({user}) for user, file in self.files.items() if file.is_binary
        )
        return users, self.files[path].has_gpu_code, -len(self.of[path])

    def _with_requirements(self, paths: set[str]) -> set[str]:
        return reachable(paths, lambda path: self.requires[path])


def _bare_name(path: str) -> str:
    """Return a binary's name as a package would have it: my-tool for lib/libmy_tool.so.1."""
    return canonicalize_name(posixpath.basename(path).partition(".")[0].removeprefix("lib"))
