"""Remedies for requirements that the channels cannot meet.

Most are only advice: only the maintainer knows whether the project works with another release, or with none.
"""

import re
from collections.abc import Collection, Mapping, Sequence

from gpuforge.audit.report import Report
from gpuforge.builders.shims import replaceable
from gpuforge.conda.specs import spec_name
from gpuforge.errors import GpuforgeError
from gpuforge.facts.known_packages import known_packages
from gpuforge.fix.failed_build import FailedBuild
from gpuforge.fix.remedy import Remedy
from gpuforge.recipes.sources import INCIDENTAL, project_files
from gpuforge.util.finding import Finding
from gpuforge.util.text import first_few

KINDS = ("spec", "conflict")
_EXACT_PIN = re.compile(r"\S+ ?==\d[\w.]*")


def for_uninstallable(failed: FailedBuild, report: Report, findings: Sequence[Finding]) -> list[Remedy]:
    names = [finding.requirement for finding in findings if finding.requirement]
    return for_unsolvable(failed, names) if names else []


def for_unsolvable(failed: FailedBuild, named: Sequence[str]) -> list[Remedy]:
    """Return the remedies for the packages that a solver has `named`, and for all other missing ones."""
    missing = {spec_name(spec): spec for spec in _missing_specs(failed)}
    nearest = _nearest_releases(failed, missing.values())
    remedies = []
    for spec, replacement in nearest.items():
        where = _place_in_recipe(failed, spec)
        action = f"if the project works with the nearest release that does, write {replacement} in {where}"
        remedies.append(Remedy(f"{failed.channel_names} has no {spec} that fits", action))
    # Where a pin is at fault, the solver may name what the pinned release needs, which is no requirement.
    if not nearest:
        for name in named:
            missing.setdefault(name, name)
    absent = []
    for name, spec in missing.items():
        if spec in nearest:
            continue
        if remedy := _for_other_name_or_version(failed, name):
            remedies.append(remedy)
        else:
            absent.append(spec)
    if absent:
        remedies.append(_for_absent(failed, absent))
    return remedies + _with_init(failed, nearest, absent)


def _with_init(failed: FailedBuild, nearest: Mapping[str, str], absent: Sequence[str]) -> list[Remedy]:
    """Return the one command that moves the pins and leaves out the run requirements, for a draft."""
    left_out = [f"{spec_name(spec)}=none" for spec in absent if _is_only_for_running(failed, spec)]
    flags = [word for spec in (*nearest.values(), *left_out) for word in ("--override", spec)]
    if not flags or not (command := failed.update_command(*flags)):
        return []
    return [
        Remedy("init has copied the project's requirements", f"to change them so with no edit, run {command}")
    ]


def _is_only_for_running(failed: FailedBuild, spec: str) -> bool:
    return spec in failed.specs("run") and not failed.requires("host", spec_name(spec))


def _for_other_name_or_version(failed: FailedBuild, name: str) -> Remedy | None:
    """Return a remedy if the channels have the package under conda's name for it, or in another version."""
    try:
        provider = failed.provider("pypi", name)
    except GpuforgeError:
        return None
    if provider is None:
        return None
    problem = f"{failed.channel_names} has no {name} that fits"
    if provider.package == name:
        return Remedy(problem, f"loosen that requirement; the newest that fits is {provider.version}")
    action = f"call it {provider.package}, which has {provider.file.partition('-info')[0]}-info"
    return Remedy(
        problem, action, failed.editing(lambda recipe: recipe.with_package_renamed(name, provider.package))
    )


def _for_absent(failed: FailedBuild, specs: Sequence[str]) -> Remedy:
    """Return one piece of advice on all the requirements that the channels do not have at all."""
    names = [_described(spec) for spec in specs]
    if failed.toolkit and not failed.toolkit.torch_build and failed.requires("host", "pytorch"):
        names.append(f"pytorch for {failed.toolkit.name}")
    if len(names) > 1:
        problem = f"{failed.channel_names} has none of these: {', '.join(names)}"
        action = "correct or remove those requirements, or add a channel that has them with -c"
    else:
        problem = f"{failed.channel_names} has no {names[0]} that fits"
        action = "correct or remove that requirement, or add a channel that has it with -c"
    for spec in specs:
        if _is_only_for_running(failed, spec):
            action += f"; {_doing_without(failed, spec)}"
    return Remedy(problem, action)


def _described(spec: str) -> str:
    """Return the requirement, with the library that it is for where its name does not say."""
    known = known_packages().get(spec_name(spec))
    libraries = known.provides.get("library", ()) if known else ()
    if not libraries or "*" in libraries[0] or spec_name(spec).removeprefix("lib") in libraries:
        return spec
    return f"{spec} (for {' and '.join(f'lib{name}' for name in libraries)})"


def _missing_specs(failed: FailedBuild) -> list[str]:
    """Return all the requirements that no package in the channels meets. A solver stops at the first."""
    from gpuforge.conda import solver  # slow to load

    output = failed.build.output
    specs = list(dict.fromkeys([*output.build_specs, *output.host_specs, *output.run_specs]))
    shimmed = replaceable(specs)
    missing = []
    try:
        for spec in specs:
            if spec in shimmed or spec_name(spec) in failed.plan.names or spec.startswith("__"):
                continue
            index = solver.Index(failed.build.channels, "" if spec in output.build_specs else output.subdir)
            if not index.query([spec]):
                missing.append(spec)
    except GpuforgeError:
        return []
    return missing


def _nearest_releases(failed: FailedBuild, missing: Collection[str]) -> dict[str, str]:
    """Return, for each exact pin that cannot be installed, the nearest spec that can, if there is one.

    All of those install together, with the variant's pins, and with the run requirements not `missing`.
    """
    from gpuforge.conda import solver  # slow to load

    output, own_names, pins = failed.build.output, failed.plan.names, failed.pins()
    index = solver.Index(failed.build.channels, output.subdir)
    foreign = [spec for spec in (*output.host_specs, *output.run_specs) if spec_name(spec) not in own_names]
    exact = [spec for spec in foreign if _EXACT_PIN.fullmatch(spec)]
    settled = [spec for spec in foreign if spec in output.run_specs and spec not in (*exact, *missing)]

    def installs(*specs: str) -> bool:
        try:
            index.solve([*pins, *settled, *specs])
        except solver.Unsolvable:
            return False
        return True

    nearest = {}
    try:
        for spec in dict.fromkeys(exact):
            name, wanted = spec_name(spec), spec.partition("==")[2]
            versions = [str(record.version) for record in index.query([name])]
            alternatives = [f"{name} {series}.*" for series in _series_by_nearness(wanted, versions)]
            for candidate in (spec, *alternatives):
                if index.query([candidate]) and installs(candidate):
                    settled.append(candidate)
                    if candidate != spec:
                        nearest[spec] = candidate
                    break
    except GpuforgeError:
        return {}
    return nearest


def _series_by_nearness(wanted: str, versions: Sequence[str]) -> list[str]:
    """Return each series such as 1.9: the wanted one, then the later ones, and then the earlier ones."""

    def series(version: str) -> tuple[int, ...]:
        return tuple(int(part) for part in re.findall(r"\d+", version)[:2])

    available = sorted(set(map(series, versions)) - {()})
    later = [release for release in available if release >= series(wanted)]
    earlier = [release for release in reversed(available) if release < series(wanted)]
    return [".".join(map(str, release)) for release in (*later, *earlier)]


def _place_in_recipe(failed: FailedBuild, spec: str) -> str:
    """Return the recipe's name, with the numbers of the lines that are this requirement."""
    item = re.compile(rf"""\s*- ["']?{re.escape(spec)}["']?\s*(#.*)?""")
    lines = enumerate(failed.build.inputs.recipe_text.splitlines(), 1)
    numbers = [str(number) for number, line in lines if item.fullmatch(line)]
    name = failed.project.relative(failed.build.recipe)
    if not numbers:
        return name
    return f"{name} ({'lines' if len(numbers) > 1 else 'line'} {' and '.join(numbers)})"


def _doing_without(failed: FailedBuild, spec: str) -> str:
    """Return how to leave out a run requirement, and which of the project's files then lack it."""
    name = spec_name(spec)
    known = known_packages().get(name)
    modules = (known and known.provides.get("module")) or [name.replace("-", "_")]
    statement = re.compile(rf"(?m)^\s*(from|import)\s+({'|'.join(map(re.escape, modules))})\b")
    users = []
    for path in project_files(failed.project.root):
        file = failed.project.relative(path)
        is_own_python = path.suffix == ".py" and path.is_file() and not INCIDENTAL.search(file)
        if is_own_python and statement.search(path.read_text("utf-8", "replace")):
            users.append(file)
    action = f"to do without {name}, delete it from {_place_in_recipe(failed, spec)}"
    if not users:
        return action
    return f"{action} and tell users to install it with pip, as it is imported by {first_few(sorted(users))}"
