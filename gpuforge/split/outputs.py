"""Writes the split recipe: a staging step that compiles, and an output for each part."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gpuforge.conda.package import TEST_FILES
from gpuforge.facts.file_uses import SITE
from gpuforge.facts.known_packages import known_packages
from gpuforge.facts.parts import PART_NAMED
from gpuforge.init.render import recipe_text
from gpuforge.recipes.recipe_edits import with_specs_changed
from gpuforge.recipes.yaml_text import (
    Piece,
    entries,
    entry,
    item,
    joined,
    listed,
    pieces,
    quoted,
    value_of,
    with_added,
    with_entry,
)
from gpuforge.split.dependencies import Dependencies
from gpuforge.split.file_lists import globs_for
from gpuforge.split.names import CORE, WHOLE
from gpuforge.split.original import Original
from gpuforge.split.package_tests import load_test_options, tests_by_output
from gpuforge.split.sorting import Sorting

_PYTHON = ("python", "python-abi3", "cpython", "_python_abi3_support")
_STAGING = "build"


@dataclass(frozen=True)
class Rewrite:
    """Writes the text of the split recipe."""

    original: Original
    sorting: Sorting
    dependencies: Dependencies
    variant_keys: Sequence[str]  # those that the outputs must name, to get a build for each value
    spelling: Mapping[str, str]  # for a package that a variant key chooses, that key
    script_is_file: bool
    load_test: str  # the name of the script that tests each output
    from_pip: Mapping[str, str]  # the added requirements that conda lacks for a back end, each with that

    @property
    def recipe(self) -> str:
        original, top = self.original, self.original.top
        new_outputs = [self._staging(), *map(self._output, self.sorting.requires)]
        texts = [piece.text for piece in original.outputs]
        texts[original.index] = original.outputs[original.index].above + "\n".join(map(item, new_outputs))
        build = value_of(top, "build")
        if self.variant_keys:
            keys = "# The builder does not see by itself which keys a staging step reads.\n"
            keys += f"use_keys: [{', '.join(self.variant_keys)}]\n"
            build = with_added(build, ["variant"], keys)
        text = with_entry(joined(top.values()), "outputs", "".join(texts))
        text = with_entry(text, "recipe", self._recipe_section())
        return with_entry(text, "build", build, before="outputs")

    def _recipe_section(self) -> str:
        """Return the `recipe` section, with its name written out if the package has that name too.

        The builder then compiles in the same folder as before, so ccache still has the objects.
        """
        section = entries(value_of(self.original.top, "recipe"))
        name = section.get("name")
        if not name or name.scalar != self.original.name_of(WHOLE) or name.scalar == self.original.name:
            return joined(section.values())
        written = "# Not a template, so that the builder's folder keeps this name, and ccache its objects.\n"
        written += f"name: {quoted(self.original.name)}\n"
        return "".join(name.above + written if piece is name else piece.text for piece in section.values())

    def _staging(self) -> str:
        """Return the staging output, which has the original's source, script and build requirements."""
        original, requirements = self.original, self.original.section("requirements")
        text = "# Compiles the project, once for each variant. Each output then takes its own files.\n"
        text += entry("staging", f"name: {original.name_of(_STAGING)}\n")
        if source := original.sections.get("source") or original.top.get("source"):
            text += source.text.lstrip("\n")
        text += entry("build", self._script())
        kept = (requirements[key] for key in ("build", "host", "ignore_run_exports") if key in requirements)
        return text + entry("requirements", joined(kept))

    def _script(self) -> str:
        """Return the staging step's `script` entry, in the form that can set variables."""
        piece = self.original.section("build").get("script")
        script = piece.value if piece else "build.sh\n"
        if not piece or piece.scalar is not None or "" in entries(script):
            inline = piece.text.removeprefix(piece.above).removeprefix("script") if piece else ": build.sh\n"
            script = ("file" if self.script_is_file else "content") + inline
        variables = "# A staging step has no package, so the builder does not set these.\n"
        variables += f"PKG_NAME: {self.original.name_of(WHOLE)}\n"
        variables += f"PKG_VERSION: {self.original.version.value.strip()}\n"
        script = with_added(script, ["env"], variables)
        return (piece.above if piece else "") + entry("script", script)

    def _output(self, output: str) -> str:
        """Return the text of one output that takes its files from the staging step."""
        original, staging = self.original, self.original.name_of(_STAGING)
        others = joined(piece for key, piece in original.section("package").items() if key != "name")
        text = f"# {self._comment_for(output)}\n" + entry(
            "package", f"name: {original.name_of(output)}\n{others}"
        )
        if output == WHOLE and not self.sorting.files_of(WHOLE):
            text += entry("inherit", f"from: {staging}\nrun_exports: false\n")
        else:
            text += f"inherit: {staging}\n"
        text += entry("build", self._build(output))
        text += entry("requirements", self._requirements(output))
        text += entry("tests", self._tests(output))
        done = ("package", "source", "build", "requirements", "tests")
        return text + joined(piece for key, piece in original.sections.items() if key not in done)

    def _comment_for(self, output: str) -> str:
        """Return the comment that goes above an output."""
        if output == WHOLE:
            return "Installs everything. It is left with the files that no other output takes."
        if output == CORE:
            return "All that works without the optional parts."
        title = PART_NAMED[output].title
        if output in self.sorting.on_demand:
            return f"The core uses {title} where it is installed. This only installs it."
        return f"What needs {title}."

    def _build(self, output: str) -> str:
        """Return an output's `build` section: the original's, with its own files and entry points."""
        settings = dict(self.original.section("build"))
        settings.pop("script", None)
        original_files = settings.pop("files", None)
        text = joined(settings.values())
        if "python" in settings:
            python = settings["python"].value
            points = pieces(value_of(entries(python), "entry_points"))
            its_points = joined(point for point in points if self._output_of_entry_point(point) == output)
            text = with_entry(text, "python", with_entry(python, "entry_points", its_points))
        if output == WHOLE:
            return text + (
                original_files.text if original_files else 'files:\n  exclude: ["**/__pycache__/**"]\n'
            )
        return text + (entry("files", self._globs(output)) or 'files:\n  exclude: ["**"]\n')

    def _output_of_entry_point(self, point: Piece) -> str:
        """Return the output that has an entry point's module, such as pkg.cli in `tool = pkg.cli:main`."""
        module = (point.scalar or "").partition("=")[2].partition(":")[0].strip().replace(".", "/")
        pattern = rf"{SITE}{re.escape(module)}(/__init__)?(\.py|(\.[\w-]+)?\.so)"
        owners = (output for path, output in self.sorting.output.items() if re.fullmatch(pattern, path))
        return next(owners, CORE)

    def _globs(self, output: str) -> str:
        return listed(map(recipe_text, globs_for(output, self.sorting.output)))

    def _requirements(self, output: str) -> str:
        """Return an output's `requirements` section, with only what its files use."""
        requirements = self.original.section("requirements")
        pins = [
            f"${{{{ pin_subpackage({self.original.expression_of(required)}, exact=True) }}}}"
            for required in self.sorting.requires[output]
        ]
        run = _filter_specs(value_of(requirements, "run"), lambda name: self._runs_with(output, name))
        pinned = re.findall(r"""pin_compatible\(\s*["']([^"']+)""", run + self._constraints(output))
        host = _filter_specs(value_of(requirements, "host"), lambda name: name in (*_PYTHON, *pinned))
        if output == WHOLE:
            host += "# With these installed, their files are not this output's.\n" + listed(pins)
        text = entry("host", host)
        for name in self.dependencies.added[output]:
            backend = self.from_pip.get(name)
            run += item(f'if: backend != "{backend}"\nthen: {name}\n') if backend else listed([name])
        text += entry("run", listed(pins) + run)
        text += self._constraints(output) + self._run_exports(output)
        if output != WHOLE:
            foreign = dict.fromkeys(
                self.spelling.get(name, name) for name in self.dependencies.foreign_to(output)
            )
            text += entry("ignore_run_exports", entry("by_name", listed(foreign)))
        return text

    def _runs_with(self, output: str, name: str) -> bool:
        """Return whether an output gets the run requirement that a package or a variant key names."""
        chosen = [package for package, key in self.spelling.items() if key == f"${{{{ {name} }}}}"]
        return output in self.dependencies.users_of(chosen[0] if chosen else name, self.sorting)

    def _constraints(self, output: str) -> str:
        """Return the `run_constraints` entry, which only the core has."""
        if output != CORE:
            return ""
        original = value_of(self.original.section("requirements"), "run_constraints")
        unsplit = "# A release from before the split has the same files.\n"
        unsplit += f"{self.original.name_of(WHOLE)} =={self.original.version.scalar}"
        return entry("run_constraints", joined(pieces(original)) + item(unsplit))

    def _run_exports(self, output: str) -> str:
        """Return the `run_exports` entry, so that what is built against the core alone runs with it alone."""
        piece = self.original.section("requirements").get("run_exports")
        if not piece or output not in (CORE, WHOLE):
            return ""
        pin = f"pin_subpackage({self.original.expression_of(output)}"
        return re.sub(r"pin_subpackage\([^,)]+", lambda _: pin, piece.text)

    def _tests(self, output: str) -> str:
        """Return an output's tests: the load test, its share of the original's, and a check for new files."""
        text = ""
        if self.sorting.files_of(output):
            flags = ("" if output == CORE else " --every-module") + load_test_options(self.original)
            for name, backend in self.from_pip.items() if output != CORE else ():
                module = known_packages()[name].provides["module"][0]
                if (option := f'${{{{ "--from-pip={module}" if backend == "{backend}" }}}}') not in flags:
                    flags += f" {option}"
            test = f"script: python {self.load_test} {self.original.name_of(output)}{flags}\n"
            test += f"files:\n  recipe: [{self.load_test}]\n"
            if "python" not in self.dependencies.users:
                test += "requirements:\n  build: [python]\n"
            text += item(test)
        text += tests_by_output(self.original, self.sorting).get(output, "")
        if output != WHOLE:
            return text
        globs = self._globs(WHOLE)
        if any("files" in entries(test.value) for test in pieces(text)):
            globs += item(f'"{TEST_FILES}**"')
        comment = "# A new file fails this test, until it is among the files of the output that it is for.\n"
        return comment + item(entry("package_contents", f"strict: true\n{entry('files', globs)}")) + text


def _filter_specs(specs: str, is_kept: Callable[[str], bool]) -> str:
    """Return a list of requirements with only the packages that `is_kept` accepts."""
    return with_specs_changed(specs, lambda name, piece: piece.text if is_kept(name) else "")
