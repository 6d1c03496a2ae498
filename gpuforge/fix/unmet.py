"""Advice on a project's requirements that the channels cannot meet.

There is no edit: only the maintainer knows whether the project works with another release, or with none.
"""

import re
from collections.abc import Collection, Sequence

from gpuforge.conda.specs import spec_name
from gpuforge.errors import GpuforgeError
from gpuforge.init.sources import INCIDENTAL, project_files
from gpuforge.plan.builds import Build
from gpuforge.project import Project
from gpuforge.recipes.known_packages import known_packages
from gpuforge.util.text import first_few

_EXACT_PIN = re.compile(r"\S+ ?==\d[\w.]*")


def nearest_releases(
    build: Build, own_names: Collection[str], lacking: Collection[str], pins: Sequence[str]
) -> dict[str, str]:
    """Return, for each exact pin that cannot be installed, the nearest spec that can, if there is one.

    All of those install together, with `pins`, and with the run requirements that are not `lacking`.
    """
    from gpuforge.conda import solver  # slow to load

    output = build.output
    index = solver.Index(build.channels, output.subdir)
    foreign = [spec for spec in (*output.host_specs, *output.run_specs) if spec_name(spec) not in own_names]
    exact = [spec for spec in foreign if _EXACT_PIN.fullmatch(spec)]
    settled = [spec for spec in foreign if spec in output.run_specs and spec not in (*exact, *lacking)]

    def installs(*specs: str) -> bool:
        try:
            index.solve([*pins, *settled, *specs])
        except solver.Unsolvable:
            return False
        return True

    nearest = {}
    try:
        for spec in dict.fromkeys(exact):
            name, _, wanted = spec.partition("==")
            versions = [str(record.version) for record in index.query([name.strip()])]
            candidates = [spec, *(f"{name.strip()} {one}.*" for one in _series_by_nearness(wanted, versions))]
            if found := next((one for one in candidates if index.query([one]) and installs(one)), ""):
                settled.append(found)
                if found != spec:
                    nearest[spec] = found
    except GpuforgeError:
        return {}
    return nearest


def _series_by_nearness(wanted: str, versions: Sequence[str]) -> list[str]:
    """Return each series such as 1.9: the wanted one, then the later ones, and then the earlier ones."""

    def series(version: str) -> tuple[int, ...]:
        return tuple(int(part) for part in re.findall(r"\d+", version)[:2])

    offered = sorted(set(map(series, versions)) - {()})
    later = [one for one in offered if one >= series(wanted)]
    earlier = [one for one in reversed(offered) if one < series(wanted)]
    return [".".join(map(str, one)) for one in (*later, *earlier)]


def places(project: Project, build: Build, spec: str) -> str:
    """Return the recipe's name, with the numbers of the lines that are this requirement."""
    item = re.compile(rf"""\s*- ["']?{re.escape(spec)}["']?\s*(#.*)?""")
    lines = enumerate(build.inputs.recipe_text.splitlines(), 1)
    numbers = [str(number) for number, line in lines if item.fullmatch(line)]
    name = project.relative(build.recipe)
    if not numbers:
        return name
    return f"{name} ({'lines' if numbers[1:] else 'line'} {' and '.join(numbers)})"


def doing_without(project: Project, build: Build, spec: str) -> str:
    """Return how to leave out a run requirement, and which of the project's files then lack it."""
    name = spec_name(spec)
    known = known_packages().get(name)
    modules = (known and known.provides.get("module")) or [name.replace("-", "_")]
    statement = re.compile(rf"(?m)^\s*(from|import)\s+({'|'.join(map(re.escape, modules))})\b")
    users = []
    for path in project_files(project.root):
        file = project.relative(path)
        is_own_python = path.suffix == ".py" and path.is_file() and not INCIDENTAL.search(file)
        if is_own_python and statement.search(path.read_text("utf-8", "replace")):
            users.append(file)
    action = f"to do without {name}, delete it from {places(project, build, spec)}"
    if not users:
        return action
    return f"{action} and tell users to install it with pip, as it is imported by {first_few(sorted(users))}"
