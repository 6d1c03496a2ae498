"""Which of the files beside a recipe each output can read.

A build sees all of them, as it does with the plain builder. One that only another output names is taken
not to matter to it, so that editing one script does not rebuild every package.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gpuforge.builders import Output
from gpuforge.project import Project
from gpuforge.util import git
from gpuforge.util.globs import Source, matches

SCRIPTS = (".sh", ".bash", ".py", ".cmake")
# RECIPE_DIR in any language's spelling, with the path that is written out after it.
_REACH = re.compile(r"""RECIPE_DIR[}"'\])]*(?P<path>(?:/["']?[\w.+@-]+)*)(?P<rest>/?["']?[$*?{\[%]?)""")
_PARENT = re.compile(r"""dirname[ ("'${]+(os\.environ\W+)?RECIPE_DIR|RECIPE_DIR\W+\.parent""")
_HELPER_VERSION = 3  # the oldest, by the header of compiler.sh, that needs no warning


def outdated_helpers(project: Project) -> Iterator[str]:
    """Yield a warning for each recipe whose compiler wrapper is from an earlier `init`."""
    for path in filter(Path.is_file, (recipe.with_name("compiler.sh") for recipe in project.recipes)):
        text = path.read_text("utf-8", "replace")
        version = re.search(r"(?m)^# Helper version (\d+)\.", text)
        # A project may have a script of its own by that name.
        if "compiler.sh host|nvcc" in text and int(version[1] if version else 1) < _HELPER_VERSION:
            yield (
                f"{project.relative(path)} is from an earlier gpuforge, and may compile a kernel for GPUs "
                "that it was not written for. Update the recipe's helpers with `gpuforge init --update`."
            )


class RecipeFiles:
    """The files in a recipe's folder. `beside` has all but the recipe itself and its variant files."""

    def __init__(self, project: Project, files_of: Callable[[Source], list[Path]]) -> None:
        self._folder, self._files_of = project.recipe.parent, files_of
        configuration = (project.recipe, *project.recipe_configs, *project.variant_configs)
        # A recipe in the project's root has every build product beside it too.
        everything = self._files_under(self._folder, use_gitignore=self._folder == project.root)
        self.beside = [
            path
            for path in everything
            if path not in configuration and path.parent != project.root / "variants"
        ]
        self._by_name = {path.relative_to(self._folder).as_posix(): path for path in self.beside}

    def named(self, globs: Sequence[str]) -> list[Path]:
        """Return the files that some names or globs select, from the recipe's folder."""
        exact = [path for path in map(self.at, globs) if os.path.isfile(path)]  # noqa: PTH113 (any length)
        matched = [path for name, path in self._by_name.items() if matches(name, globs)]
        return [*exact, *matched]

    def ignored(self) -> list[Path]:
        """Return the files beside the recipe that git ignores."""
        ignored = git.ignored_paths(self._folder) if self.beside else set()
        return [path for path in self.beside if not ignored.isdisjoint([path, *path.parents])]

    def at(self, name: str) -> Path:
        """Return the path that a name has from the recipe's folder."""
        return Path(os.path.normpath(self._folder / name))

    def reached_by(self, output: Output) -> list[Path]:
        """Return the output's scripts, and all that they name, at any depth."""
        reached = dict.fromkeys(self.named(output.scripts))
        steps = [output.recipe, *output.recipe.get("staging_caches", ())]
        build_sections = [step.get("build") for step in steps]
        unread = [json.dumps([build_sections, output.context]).replace('\\"', '"')]
        unread += [path.read_text("utf-8", "replace") for path in reached]
        while unread:
            for path in self._named_in(unread.pop()):
                if path not in reached:
                    reached[path] = None
                    if path.suffix in SCRIPTS and path in self.beside and path.is_file():
                        unread.append(path.read_text("utf-8", "replace"))
        return list(reached)

    def _named_in(self, text: str) -> Iterator[Path]:
        """Yield the files that a script names, imports, or reaches through RECIPE_DIR."""
        text = re.sub(r"(?m)^\s*#.*", "", text)
        words = set(re.findall(r"[\w.+@-]+", text))
        modules = set(re.findall(r"(?:import |from |include\()(\w+)", text))
        yield from (path for path in self.beside if path.name in words or path.stem in modules)
        places = [".."] if _PARENT.search(text) else []
        for reach in _REACH.finditer(text):
            written = re.sub("[\"']", "", reach["path"])
            is_cut_short = reach["rest"].strip("/\"'") and not reach["rest"].startswith("/")
            # In $RECIPE_DIR/part-$N.sh, any file of the folder may be meant.
            places.append(f".{written.rpartition('/')[0] if is_cut_short else written}")
        for path in map(self.at, places):
            if path.is_relative_to(self._folder) and path.is_dir():
                yield from (file for file in self.beside if file.is_relative_to(path))
            elif path.exists():
                yield from self._files_under(path, use_gitignore=True)

    def _files_under(self, path: Path, use_gitignore: bool) -> list[Path]:
        """Return the files below the path. Links are followed, since a script reads files where they lie."""
        files: list[Path] = []
        for entry in self._files_of(Source(path, use_gitignore=use_gitignore, keeps_tracked=True)):
            if entry.is_symlink() and entry.is_dir():
                target = entry.resolve()
                overlaps = path.resolve().is_relative_to(target) or target.is_relative_to(path)
                if not overlaps:
                    files += filter(Path.is_file, self._files_of(Source(entry)))
            elif entry.exists():
                files.append(entry)
        return files
