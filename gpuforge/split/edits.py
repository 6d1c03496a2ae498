"""Works out the new text of each packaging file that a split changes."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuforge.conda.specs import spec_name
from gpuforge.errors import BadInput
from gpuforge.facts.known_packages import known_packages
from gpuforge.facts.parts import PARTS
from gpuforge.gpu.registry import vendors
from gpuforge.init.render import helper_scripts
from gpuforge.machines.table import FILE as MACHINES
from gpuforge.plan.builds import Build
from gpuforge.recipes.yaml_text import CannotEdit, entries, value_of
from gpuforge.split import switch_variants
from gpuforge.split.dependencies import Dependencies
from gpuforge.split.original import read_original
from gpuforge.split.outputs import Rewrite
from gpuforge.split.package_tests import IMPORT_TEST, LOAD_TEST
from gpuforge.split.sorting import Sorting
from gpuforge.split.subject import Subject
from gpuforge.split.switches import Switch
from gpuforge.util.text import read_text

_IMPORT_TEST_SHA256 = "9000c10e0a2c09d456837366c12538bec559d1d53b5bd6ed83fc92c0aad35f7c"
_TOOLCHAIN_KEY = re.compile(r"\w+_(compiler|stdlib)(_version)?")


class Edits:
    """Collects a split's changes in `texts`: the new text of each file, or None for one to delete."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._build = subject, subject.builds[0]
        self._project = self._build.inputs.project
        self._folder = self._build.recipe.parent
        self.texts: dict[Path, str | None] = {}
        self._recipe = self._build.inputs.recipe_text
        scripts = (self._folder / name for name in self._build.output.scripts)
        self._script = next((path for path in scripts if path.is_file()), None)

    def pass_on(self, switch: Switch) -> bool:
        """Have the build script pass a switch to the project. Return False if it has no place for that."""
        script = self._text_of(self._script) if self._script else self._recipe
        text = switch_variants.script_with(script, switch, is_file=bool(self._script))
        if text is not None and self._script:
            self._change(self._script, text)
        elif text is not None:
            self._recipe = text
        return text is not None

    def split(self, sorting: Sorting, dependencies: Dependencies, switches: Sequence[Switch]) -> None:
        """Rewrite the recipe, and the settings and variant files that must change with it."""
        self._check_python()
        label, load_test = self._project.relative(self._build.recipe), self._add_load_test()
        try:
            original = read_original(self._recipe, self._build.output, label)
            keys = _variant_keys(self._subject.builds, [switch.part.name for switch in switches])
            spelling = _spelling(self._subject.builds)
            from_pip = self.left_to_pip(dependencies)
            recipe = Rewrite(
                original, sorting, dependencies, keys, spelling, bool(self._script), load_test, from_pip
            ).recipe
            recipe = switch_variants.recipe_with(recipe, switches) if switches else recipe
        except CannotEdit as error:
            raise BadInput(
                f"{label} cannot be cut into pieces: {error}",
                "Write out what its YAML anchors stand for, and run this again.",
            ) from None
        self.texts[self._build.recipe] = recipe
        self._remove_import_test(recipe)
        # The audit's allowances for the package must also cover its new outputs.
        allowed = rf"""(?m)^(\s*package\s*=\s*["']{re.escape(self._subject.name)})(["'])"""
        self._change(self._project.settings, re.sub(allowed, r"\1*\2", self._text_of(self._project.settings)))
        for switch in switches:
            self._add_variant(switch)

    def left_to_pip(self, dependencies: Dependencies) -> dict[str, str]:
        """Return the added requirements that conda lacks for one of the variants, each with that back end."""
        if "backend" not in entries(value_of(entries(self._recipe), "context")):
            return {}  # the recipe has no word for the back end
        backends = {
            vendor.backend
            for vendor in vendors()
            for build in self._subject.builds
            if build.output.variant.get(vendor.toolkit.version_keys[0], "None") != "None"
        }
        added = sorted(
            {name for names in dependencies.added.values() for name in names} & known_packages().keys()
        )
        return {
            name: backend
            for name in added
            for backend in known_packages()[name].from_pip
            if backend in backends
        }

    def _check_python(self) -> None:
        """Refuse a script that reads Python's folders, if a staging step would not be told them."""
        script = self._text_of(self._script) if self._script else self._recipe
        used = re.search(r"\b(SP_DIR|STDLIB_DIR|PY_VER)\b", script)
        if used and "python" not in self._build.output.variant:
            raise BadInput(
                f"the build script reads ${used[1]}, which outputs share only if python is a variant key",
                "List Python's versions in variants/pins.yaml, put plain `python` in host, and build again.",
            )

    def _add_load_test(self) -> str:
        """Add the script that tests each output, under a name that no other file has. Return that name."""
        helper = next(script for script in helper_scripts() if script.name == LOAD_TEST)
        path, number = self._folder / LOAD_TEST, 1
        while os.path.lexists(path) and not (path.is_file() and path.read_bytes() == helper.read_bytes()):
            number += 1
            path = path.with_stem(f"{helper.stem}_{number}")
        self._change(path, helper.read_text("utf-8"))
        return path.name

    def _remove_import_test(self, recipe: str) -> None:
        """Delete the import test that `init` wrote, if it is unchanged and no longer used."""
        path = self._folder / IMPORT_TEST
        checksum = hashlib.sha256(self._text_of(path).encode()).hexdigest()
        if IMPORT_TEST not in recipe and checksum == _IMPORT_TEST_SHA256:
            self.texts[path] = None

    def _add_variant(self, switch: Switch) -> None:
        """Add the switch's choices to the pins, and narrow them in each variant where some do not install."""
        root = self._project.root
        places = [*root.glob("variants/pins.y*ml"), *filter(Path.exists, self._project.recipe_configs[::-1])]
        pins = places[0] if places else self._project.recipe_configs[-1]
        self._change(pins, switch_variants.pins_with(self._text_of(pins), switch))
        by_variant = {build.variant_names[0]: build for build in self._subject.builds}
        for variant, build in by_variant.items():
            choices = [choice for choice in switch.choices if _can_install(build, switch, choice)]
            if choices != switch.choices:
                for path in root.glob(f"variants/{variant}.y*ml"):
                    self._change(path, switch_variants.variant_with(self._text_of(path), switch, choices))
        # The build strings that machines expect now start with the choice.
        machines = self._text_of(root / MACHINES)
        expected = r"""(?m)^\s*builds\s*=.*"""
        widened = re.sub(expected, lambda line: re.sub(r'=\s*"(?!\*)', '= "*', line[0]), machines)
        self._change(root / MACHINES, widened)

    def _text_of(self, path: Path) -> str:
        if path in self.texts:
            return self.texts[path] or ""
        return read_text(path, self._project.relative(path)) if path.exists() else ""

    def _change(self, path: Path, text: str) -> None:
        if text != self._text_of(path):
            self.texts[path] = text


def _variant_keys(builds: Sequence[Build], more: Sequence[str]) -> list[str]:
    """Return the keys that the package used, less the compilers' where every build has the same."""
    keys = {key for build in builds for key in build.output.variant} - {"target_platform", "build_platform"}
    declared = {key for vendor in vendors() for key in vendor.toolkit.version_keys}
    kept = set(more)
    for key in keys:
        values = {str(build.output.variant[key]) for build in builds if key in build.output.variant}
        is_pinned = any(key in variant.settings for build in builds for variant in build.variants)
        if is_pinned and (len(values) > 1 or key in declared or not _TOOLCHAIN_KEY.fullmatch(key)):
            kept.add(key)
    return sorted(kept)


def _spelling(builds: Sequence[Build]) -> Mapping[str, str]:
    """Return `${{ mpi }}` for each MPI, if a variant key of that name chooses among them."""
    keyed = [part for part in PARTS if any(part.name in build.output.variant for build in builds)]
    return {choice: f"${{{{ {part.name} }}}}" for part in keyed for choice in part.choices}


def _can_install(build: Build, switch: Switch, choice: str) -> bool:
    """Return whether the choice, such as mpich, has no conflict with the variant's toolkit."""
    from gpuforge.conda import solver  # slow to load

    if choice not in switch.part.choices:
        return True
    releases = {vendor.toolkit.release_package for vendor in vendors()}
    toolkit = [spec for spec in build.output.host_specs if spec_name(spec) in releases]
    index = solver.Index(build.channels, build.output.subdir)

    def installs(specs: Sequence[str]) -> bool:
        try:
            return not specs or bool(index.solve(specs))
        except solver.Unsolvable:
            return False

    return not installs(toolkit) or installs([*toolkit, f"{choice} {switch.part.choices[choice]}.*"])
