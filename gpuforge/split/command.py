"""The `split` verb: plans a split, and carries it out."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuforge.audit.part_rules import is_left_out
from gpuforge.build.asked_parts import parts_in_host
from gpuforge.conda.channel import Channel, locked
from gpuforge.conda.package import Package
from gpuforge.conda.specs import spec_name
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.facts.file_uses import read_files
from gpuforge.facts.parts import PART_NAMED, OptionalPart
from gpuforge.plan.builds import Build, Plan, make_plan
from gpuforge.probe.dry_build import observe_build
from gpuforge.probe.observation import Observation
from gpuforge.project import Project
from gpuforge.split.dependencies import Dependencies, sort_dependencies
from gpuforge.split.edits import Edits
from gpuforge.split.names import CORE, WHOLE, output_name
from gpuforge.split.needs import Need, Needs
from gpuforge.split.results import CoreLink, Split, SplitFile, SplitOutput
from gpuforge.split.sorting import Sorting, sort_files
from gpuforge.split.subject import choose_subject
from gpuforge.split.suppliers import find_part_dependencies, library_suppliers
from gpuforge.split.switches import Switch, find_switch, named_switch, parse_switches
from gpuforge.split.trial import TrialFailed, tried, turned_off
from gpuforge.util.atomic import write_files

_NO_DRY_BUILD = "this recipe cannot have a dry build, which needs local sources and this machine's platform"


def run_split(project: Project, package: str | None, dry_run: bool, switches: Sequence[str] = ()) -> Split:
    """Split a package's recipe, while no build can change the channel."""
    named = parse_switches(switches)
    with locked(project.dist):
        return _split_package(make_plan(project), Channel(project.dist), package, dry_run, named)


def _split_package(
    plan: Plan, dist: Channel, name: str | None, dry_run: bool, named: Mapping[str, str]
) -> Split:
    """Split a built package's recipe by what its files need. A dry run writes nothing.

    `named` has the switches that the user has named, by part.
    """
    project, subject = plan.project, choose_subject(plan, dist, name)
    channels = subject.builds[0].channels
    suppliers = library_suppliers(subject.packages, channels)
    files = read_files(package.path for package in subject.packages)
    needs = Needs(files, subject.name, find_part_dependencies(subject.packages, channels))
    required = {spec_name(spec) for package in subject.packages for spec in package.index.get("depends", ())}
    sorting = sort_files(needs, required)
    edits, notes = Edits(subject), []

    for part in named.keys() - sorting.in_core.keys():
        raise BadInput(
            f"--switch: the core loads without {PART_NAMED[part].title}", f"Leave out --switch {part}."
        )

    links, switches = [], []
    observation = observe_build(subject.builds[0]) if sorting.in_core else None
    if sorting.in_core and not observation:
        if named:
            raise BadInput(f"--switch: {_NO_DRY_BUILD}", "Leave out --switch, and add the variant by hand.")
        notes.append(f"No switch was looked for, since {_NO_DRY_BUILD}.")
    for part, need in sorting.in_core.items():
        options = observation.options if observation else ()
        pinned = _with_built_pins(PART_NAMED[part], subject.packages)
        switch = named_switch(options, pinned, named[part]) if part in named else find_switch(options, pinned)
        is_variant = bool(switch and edits.pass_on(switch))
        links.append(_core_link(part, need, switch, is_variant))
        if observation and switch and is_variant:
            switch, note = _try_switch(subject.builds[0], observation, switch, is_named=part in named)
            switches.append(switch)
            notes.append(note)
        elif switch:
            notes.append(f"The build script has no place for -D{switch.name}. Give CMake $CMAKE_ARGS there.")
        elif observation:
            notes.append(
                f"If an option of the project's turns {pinned.title} off, give --switch {part}=OPTION."
            )
    if sorting.requires[WHOLE] == [CORE] and not sorting.files_of(WHOLE) and not switches:
        return Split(subject.name, (), tuple(links), (), None, tuple(notes))

    dependencies = sort_dependencies(required, suppliers, needs, sorting)
    edits.split(sorting, dependencies, switches)
    for output, added in dependencies.added.items():
        if added:
            owner = output_name(subject.name, output)
            notes.append(f"{owner} requires {' and '.join(added)}, which {subject.name} did not.")
    for package, backend in edits.left_to_pip(dependencies).items():
        notes.append(f"The {backend} builds do not require {package}, since only pip has one for them.")
    for optional, library in parts_in_host(subject.builds[0].output):
        if optional.name in sorting.requires and is_left_out(optional, files.values()):
            notes.append(
                f"No file uses {library}, which is in host. The next build fails until the project "
                f"compiles its {optional.title} part, or you take {library} out of host."
            )
    if subject.unread:
        notes.append(
            f"No package was read for {', '.join(subject.unread)}. "
            "A file that only they have will fail their build, until an output lists it."
        )
    outputs = tuple(_report_on(subject.name, output, sorting, dependencies) for output in sorting.requires)
    saved = None if dry_run else _write_or_roll_back(project, edits.texts)
    changed = tuple(sorted(map(project.relative, edits.texts)))
    return Split(subject.name, outputs, tuple(links), changed, saved, tuple(notes))


def _try_switch(build: Build, as_built: Observation, switch: Switch, is_named: bool) -> tuple[Switch, str]:
    """Return the switch as dry builds show it, and a note on the builds that are without its part."""
    title = switch.part.title
    try:
        seen = tried(switch, as_built, lambda trial: observe_build(build, partial(turned_off, trial)))
    except TrialFailed:
        return (
            switch,
            f"A dry build with {switch.name} changed has failed, so the {switch.without} builds may too.",
        )
    if seen:
        dropped = ", ".join([title, *seen.unused_when_off])
        return seen, f"The {seen.without} builds have {seen.name}={seen.off}, and do not require {dropped}."
    if is_named:
        raise BadInput(
            f"--switch: the build links {title} whether {switch.name} is on or off",
            f"Name the option that turns {title} off.",
        )
    return (
        switch,
        f"A dry build links {title} even with {switch.name} off. Check the {switch.without} builds.",
    )


def _with_built_pins(part: OptionalPart, packages: Sequence[Package]) -> OptionalPart:
    """Return the part, with each implementation pinned to the major version that the packages use."""
    choices = dict(part.choices)
    for spec in (spec for package in packages for spec in package.index.get("depends", ())):
        if (match := re.match(r"(\S+) >=(\d+)", spec)) and match[1] in choices:
            choices[match[1]] = match[2]
    return replace(part, choices=choices)


def _core_link(part: str, need: Need, switch: Switch | None, is_variant: bool) -> CoreLink:
    """Describe, for the report, a part that the core itself needs, and the switch that turns it off."""
    variants = []
    if switch and is_variant:
        variants = [
            f"{part}_{choice}" if choice in switch.part.choices else choice for choice in switch.choices
        ]
    return CoreLink(part, need.origin, need.reason, switch.name if switch else "", tuple(variants))


def _report_on(package: str, output: str, sorting: Sorting, dependencies: Dependencies) -> SplitOutput:
    requires = [output_name(package, required) for required in sorting.requires[output]]
    requires += dependencies.of(output)
    files = tuple(SplitFile(path, sorting.reason[path]) for path in sorting.files_of(output))
    need = sorting.on_demand.get(output)
    note = f"{need.origin} {need.reason}, and loads without it" if need else ""
    return SplitOutput(output_name(package, output), tuple(requires), files, note)


def _write_or_roll_back(project: Project, texts: Mapping[Path, str | None]) -> Path:
    """Write the files, and return the folder that has the old ones. If the result is refused, undo it."""
    old = {path: path.read_bytes() if path.exists() else None for path in texts}
    project.scratch.mkdir(parents=True, exist_ok=True)
    saved = Path(tempfile.mkdtemp(prefix="before-split-", dir=project.scratch))
    write_files(saved, {saved / path.name: content for path, content in old.items() if content is not None})
    write_files(project.root, {path: None if text is None else text.encode() for path, text in texts.items()})
    try:
        make_plan(project)
    except BaseException as error:
        write_files(project.root, old)
        if isinstance(error, BadInput):
            raise GpuforgeError(
                f"the split recipe was refused, so nothing is changed: {error.cause}",
                "Simplify the part of the recipe that this names, or split by hand from --dry-run's plan.",
            ) from None
        raise
    return saved
