"""gpuforge for programs: one function for each verb of the command line.

Nothing here prints. Each function returns frozen dataclasses, and a result that can be a failure has `ok`.
Bad input raises `BadInput`, and whatever else stops a verb raises `GpuforgeError` or `OSError`. Notices, such
as a wait for another build, go to the logger named `gpuforge`.
"""

import logging
import os
import platform
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from gpuforge.audit.allowances import load_allowances
from gpuforge.audit.budgets import load_budgets
from gpuforge.audit.paths import audit_paths
from gpuforge.audit.report import RULES
from gpuforge.audit.results import Allowed, Audit, AuditedFile, AuditedPackage, Unchecked
from gpuforge.build.caches import Compiles, open_caches
from gpuforge.build.results import (
    BuildReport,
    BuildResult,
    Event,
    Finished,
    Fix,
    Planned,
    Refresh,
    Started,
    WheelResult,
    build_report,
)
from gpuforge.build.selection import build_selection
from gpuforge.build.shards.compiling import ShardCompiler
from gpuforge.build.shards.shares import parse_shard
from gpuforge.build.shards.store import open_store
from gpuforge.build.units import Unit
from gpuforge.build.wheels.rounds import WithWheels
from gpuforge.ci.workflow import CiJobs, CiShard, Workflow, update_workflow, workflow_jobs
from gpuforge.clean import CachePart, Cleaned, clean_cache
from gpuforge.conda.channel import Channel, locked
from gpuforge.conda.channel_names import channel_names, with_conda_forge
from gpuforge.conda.offline import fall_back_to_cache
from gpuforge.diff.compare import Change, Diff, PackageDiff, diff_paths, diff_with_channel
from gpuforge.doctor.diagnosis import active_environment, diagnose
from gpuforge.doctor.results import Diagnosis, InstalledPackage, MachineFacts
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.facts.folders import is_environment
from gpuforge.fix.fixer import build_and_fix
from gpuforge.gpu.registry import parse_mixed, project_hardware
from gpuforge.init.results import Initialised, ProjectFacts
from gpuforge.machines import Machine, describe, table
from gpuforge.machines.detect import Detected, detect
from gpuforge.matrix import BuildId, Matrix, MatrixRow, list_builds
from gpuforge.page import write_page
from gpuforge.plan.builds import make_plan
from gpuforge.project import Project, nearest_settings, open_project, with_recipes
from gpuforge.publish.checks import verified_packages
from gpuforge.publish.targets import UPLOADERS, Folder, PublishedPackage, Release, open_target, release_to
from gpuforge.publish.wheels import verified_indexes
from gpuforge.slim.paths import slim_path
from gpuforge.slim.results import Sizes, Slimmed, SlimmedFile
from gpuforge.split.results import CoreLink, Split, SplitFile, SplitOutput
from gpuforge.util.finding import Finding
from gpuforge.util.globs import is_channel
from gpuforge.util.resources import default_jobs
from gpuforge.variants.feedstock import forget_global_pins
from gpuforge.verify.results import MachineResult, SolvedPackage, Verification

__all__ = [
    "UPLOADERS", "Allowed", "Audit", "AuditedFile", "AuditedPackage", "BadInput", "BuildId", "BuildReport",
    "BuildResult", "CachePart", "Change", "CiJobs", "CiShard", "Cleaned", "Compiles", "CoreLink", "Diagnosis",
    "Diff", "Event", "Finding", "Finished", "Fix", "GpuforgeError", "Initialised", "InstalledPackage",
    "MachineFacts", "MachineResult", "Matrix", "MatrixRow", "PackageDiff", "Planned", "ProjectFacts",
    "PublishedPackage", "Refresh", "Release", "Sizes", "Slimmed", "SlimmedFile", "SolvedPackage", "Split",
    "SplitFile", "SplitOutput", "Started", "Unchecked", "Unit", "Verification", "WheelResult", "Workflow",
    "audit", "build", "ci", "ci_jobs", "clean", "diff", "doctor", "init", "matrix", "publish", "slim",
    "split", "verify",
]  # fmt: skip

StrPath = str | os.PathLike[str]
# Where a function takes several of something, one alone will do.
Words = str | Sequence[str]
Paths = StrPath | Sequence[StrPath]
Channels = Paths  # names, URLs or folders
_Warned = TypeVar("_Warned", BuildReport, Diagnosis, Matrix, Verification)
_log = logging.getLogger(__name__)


def init(
    project: StrPath = ".",
    *,
    backends: Words | None = None,
    name: str | None = None,
    defines: Mapping[str, object] | None = None,
    environment: Mapping[str, object] | None = None,
    host: Words = (),
    pythons: Words = (),
    recipes: Paths = (),
    variant_configs: Paths = (),
) -> Initialised:
    """Write a recipe, variants, pixi.toml and a workflow for a project. Nothing is overwritten.

    `defines` are for CMake or make, `environment` is for the build script, and `host` has more packages to
    build against. The back ends, the name and the Python versions are worked out where they are not given.
    """
    # These load the template engine, which no other verb needs.
    from gpuforge.init.files import initialise
    from gpuforge.init.options import checked_options

    root = Path(project).resolve()
    if not root.is_dir():
        raise BadInput(f"{root} is not a folder", "Give --project the project's folder.")
    chosen = None if backends is None else ",".join(_words(backends))
    wishes = checked_options(
        chosen, name, _texts(defines), _texts(environment), _words(host), _words(pythons)
    )
    opened = with_recipes(Project(root, root / "dist"), _paths(recipes), _paths(variant_configs))
    return initialise(opened, wishes)


def matrix(
    project: StrPath = ".",
    selectors: Words = (),
    *,
    update: bool = False,
    output: StrPath | None = None,
    channels: Channels = (),
    target_platform: str | None = None,
    recipes: Paths = (),
    variant_configs: Paths = (),
) -> Matrix:
    """List the builds, which are up to date, and why the others are not.

    `selectors` are globs over variant and package names. With `update`, a build is also stale if the channels
    now give it other dependencies. `output` is the project's channel, which is dist/ unless it is given.
    """
    with (
        fall_back_to_cache(not update) as unchecked,
        _opened(project, output, channels, target_platform, recipes, variant_configs) as opened,
    ):
        if update:
            forget_global_pins()
        return _with_warnings(list_builds(make_plan(opened), _words(selectors), update), unchecked)


def build(
    project: StrPath = ".",
    selectors: Words = (),
    *,
    fix: bool = False,
    force: bool = False,
    jobs: int | None = None,
    keep_going: bool = False,
    update: bool = False,
    output: StrPath | None = None,
    channels: Channels = (),
    target_platform: str | None = None,
    recipes: Paths = (),
    variant_configs: Paths = (),
    on_event: Callable[[Event], None] | None = None,
    shard: str | None = None,
    shards: StrPath | None = None,
    wheels: bool = False,
) -> BuildReport:
    """Build, test and audit what is stale, into the project's channel.

    A build that fails is in the report, and raises nothing. With `fix`, the recipe is mended from what the
    failure shows, and the build is tried again. With `force`, what the selectors match is built even if it
    is fresh. `jobs` is the number of cores to use in all. `on_event` is called in the caller's thread as
    builds start and end. With `shard`, such as "1/4", only that share is compiled, into the folder `shards`,
    and no package is written. With `shards` alone, the build takes what the shards there have compiled. With
    `wheels`, each variant of the selection also gets an index of wheels. The other arguments are those of
    `matrix`.
    """
    if jobs is not None and not (isinstance(jobs, int) and jobs >= 1):
        raise BadInput(f"cannot build with {jobs!r} jobs", "Give 1 or more, or leave it out.")
    share = None if shard is None else parse_shard(shard)
    if share and (not shards or fix or update or wheels):
        raise BadInput(
            "--shard needs --shards DIR, and takes no --fix, --update or --wheels",
            "Write: --shard 1/4 --shards DIR",
        )
    store = open_store(Path(shards)) if shards else None
    cores, report = jobs or default_jobs(), on_event or (lambda event: None)
    with (
        fall_back_to_cache(not update) as unchecked,
        _opened(project, output, channels, target_platform, recipes, variant_configs) as opened,
        # Shards on other machines may share the channel, which they only read.
        nullcontext()
        if share
        else _locked(opened.dist, f"Waiting for another build into {opened.dist} to end..."),
        opened.using_scratch(),
        open_caches(store, opened.sandbox) as caches,
    ):
        if update:
            forget_global_pins()
        dist = Channel(opened.dist)
        if share:
            compiler = ShardCompiler(make_plan(opened), dist, share, caches, cores)
            return _with_warnings(compiler.run(_words(selectors), force, report), unchecked)
        dist.sync()
        before = list(dist.packages.values())
        attempt = partial(
            build_selection,
            dist=dist,
            selectors=_words(selectors),
            update=update,
            jobs=cores,
            keep_going=keep_going,
            on_event=report,
            already_forced=set() if force else None,
            caches=caches,
        )
        with_wheels = WithWheels(attempt, dist, _words(selectors), caches, cores, force, keep_going)
        outcome = build_and_fix(make_plan(opened), with_wheels if wheels else attempt, fix)
        write_page(dist, opened.channels, opened.settings)
        result = build_report(outcome.plan, outcome.results, dist, outcome.advice, outcome.fixes, before)
        return _with_warnings(replace(result, wheels=tuple(with_wheels.results)), unchecked)


def split(
    project: StrPath = ".",
    package: str | None = None,
    *,
    dry_run: bool = False,
    output: StrPath | None = None,
    channels: Channels = (),
    target_platform: str | None = None,
    recipes: Paths = (),
    variant_configs: Paths = (),
) -> Split:
    """Rewrite a package's recipe into a core and optional outputs, by what each of its built files needs.

    At least one variant must be built and up to date. `package` is needed only if the recipe compiles
    several. With `dry_run`, the result is the plan and nothing is written. The other arguments are those
    of `matrix`.
    """
    from gpuforge.split.splitting import split_package  # loads the template engine

    with (
        _opened(project, output, channels, target_platform, recipes, variant_configs) as opened,
        _locked(opened.dist, f"Waiting for a build into {opened.dist} to end..."),
    ):
        return split_package(make_plan(opened), Channel(opened.dist), package, dry_run)


def audit(
    paths: Paths,
    *,
    expect_archs: Words = (),
    allow: StrPath | None = None,
    offline: bool = False,
    channels: Channels = (),
    deep: bool = False,
) -> Audit:
    """Say what GPU code is in packages, wheels, binaries, channels or environments, and what will break.

    `expect_archs` must all have code. `allow` is a file of accepted findings, which is the gpuforge.toml of
    the working folder or its project unless it is given. A file that cannot be read is in the result, with
    its `errors`. With `deep`, each package's requirements are fetched, to check the symbols that it imports.
    """
    if deep and offline:
        raise BadInput("--deep fetches requirements, and --offline forbids that", "Leave one of them out.")
    if not _paths(paths):
        raise BadInput("there is nothing to audit", "Name a package, a binary or a folder.")
    settings = Path(allow) if allow else nearest_settings(Path())
    allowances = load_allowances(settings, RULES) if allow or settings.exists() else []
    with project_hardware(settings):
        expected = parse_mixed(" ".join(_words(expect_archs))) if expect_archs else []
        sources = channel_names(_words(channels))
        return audit_paths(
            _paths(paths), expected, allowances, sources, offline, deep, load_budgets(settings)
        )


def verify(
    specs: Words = (),
    *,
    gpu: Words = (),
    driver: str | None = None,
    glibc: str | None = None,
    archspec: str | None = None,
    target_platform: str | None = None,
    machines: StrPath | None = None,
    channels: Channels = (),
    solver: str = "rattler",
    deep: bool = False,
    project: StrPath = ".",
    recipes: Paths = (),
    variant_configs: Paths = (),
    python: str | None = None,
) -> Verification:
    """Solve `specs` for a described machine, and say whether the result runs on its GPU.

    With no `gpu`, the machines are those of the file `machines`, or of the project's variants/machines.toml.
    `solver` is rattler, conda or micromamba. With `deep`, every dependency is downloaded and read too.
    With the solver uv, `specs` are pip's, `channels` are indexes of wheels, and `python` is its version.
    """
    from gpuforge.verify.conda import verify_cases  # slow to load

    def root() -> Path:
        return open_project(Path(project), None, None, None, _paths(recipes), _paths(variant_configs)).root

    if not Path(project).is_dir():
        raise BadInput(f"{project} is not a folder", "Give --project the project's folder.")
    wanted, named = tuple(_words(specs)), _words(channels)
    with fall_back_to_cache() as unchecked, project_hardware(nearest_settings(Path(project))):
        if gpu or driver or glibc or archspec or target_platform:
            if machines or not wanted or not gpu:
                raise BadInput(
                    "one machine needs SPEC and --gpu, and no --machines",
                    "Write: verify NAME --gpu h100 --driver 12.4",
                )
            machine = _machine(gpu, driver, glibc, target_platform, archspec)
            cases = [table.Case(str(machine), machine, machine.driver, wanted)]
        else:
            cases = table.load_cases(Path(machines) if machines else root() / table.FILE, wanted)
        if solver == table.PIP_SOLVER:
            from gpuforge.verify.pip import verify_with_uv  # slow to load

            own = [case for case in cases if wanted or solver in case.solvers]
            version = str(python or f"3.{sys.version_info.minor}")
            return _with_warnings(verify_with_uv(own, named, version, deep), unchecked)
        if python:
            raise BadInput("--python is for --solver uv", f"For conda, add the spec python={python}.")
        if not named and not wanted:
            named = [str(root() / "dist")]
        elif not named:
            with suppress(BadInput):  # outside a project there is only conda-forge
                named = [str(found.parent) for found in root().glob("dist/noarch")]
        return _with_warnings(
            verify_cases(cases, channel_names(with_conda_forge(named)), solver, deep), unchecked
        )


def doctor(
    name: str | None = None,
    *,
    prefix: StrPath | None = None,
    gpu: Words = (),
    driver: str | None = None,
    glibc: str | None = None,
    channels: Channels = (),
    deep: bool = False,
    save: StrPath | None = None,
) -> Diagnosis:
    """Say what a machine has, and which packages of an environment cannot run on it.

    The machine is this one, unless `gpu` describes another. The environment is `prefix`, or else the active
    one. With `name`, the result has the command that installs that package's best build, and no environment
    is examined unless `prefix` is given. `save` is a file to add the machine to, for `verify`.
    """
    environment = Path(prefix) if prefix else None
    if environment and not is_environment(environment):
        raise BadInput(
            f"{environment} is not a conda or virtual environment", "Give the folder that holds its bin/."
        )
    if (driver or glibc) and not gpu:
        raise BadInput(
            "--driver and --glibc describe another machine, and need --gpu", "Add it; it may be none."
        )
    if not environment and not name:
        environment = active_environment()
    with fall_back_to_cache() as unchecked, project_hardware(nearest_settings(Path())):
        found = Detected(_machine(gpu, driver, glibc)) if gpu else detect()
        if save:
            table.append_machine(Path(save), str(found.machine) if gpu else platform.node(), found.machine)
        command = None
        if name:
            from gpuforge.advice.adviser import install_command  # slow to load

            command = install_command(name, _words(channels), found.machine, deep)
        return _with_warnings(diagnose(found, environment, command), unchecked)


def slim(path: StrPath, gpu: Words, *, output: StrPath | None = None) -> Slimmed:
    """Keep only the code that the GPUs would use, in a library, a wheel, a conda package or an environment.

    A copy is written into the folder `output`. Without that, an environment is changed in place. If a file
    would then run in another way on one of the GPUs, it is left as it was and this raises.
    """
    with project_hardware(nearest_settings(Path())):
        gpus = describe(",".join(_words(gpu)), "none", None).gpus
        if not gpus:
            raise BadInput("no GPU is named", "Give --gpu a list such as h100,gfx942.")
        return slim_path(Path(path), gpus, Path(output) if output else None)


def diff(old: StrPath, new: StrPath) -> Diff:
    """Say what `new` gains and loses: machines, libraries, exported symbols and size.

    Both are packages, wheels or libraries, or both are channels' folders, of whose packages the newest
    versions are compared. With such a folder, `old` may also be the name or the address of a channel.
    """
    with project_hardware(nearest_settings(Path())):
        is_address = isinstance(old, str) and ("://" in old or "/" not in old)
        if is_address and not Path(old).exists() and is_channel(Path(new)):
            return diff_with_channel(channel_names([str(old)])[0], Path(new))
        return diff_paths(Path(old), Path(new))


def ci(
    project: StrPath = ".", *, check: bool = False, recipes: Paths = (), variant_configs: Paths = ()
) -> Workflow:
    """Write the GitHub Actions workflow that builds the matrix. With `check`, only report its state."""
    with _opened(project, None, (), None, recipes, variant_configs) as opened:
        return update_workflow(opened, check)


def ci_jobs(
    project: StrPath = ".", *, channels: Channels = (), recipes: Paths = (), variant_configs: Paths = ()
) -> CiJobs:
    """List the jobs that the workflow fans out to, as `ci --plan` does."""
    with _opened(project, None, channels, None, recipes, variant_configs) as opened:
        return workflow_jobs(make_plan(opened))


def publish(
    target: StrPath,
    options: Words = (),
    *,
    project: StrPath = ".",
    output: StrPath | None = None,
    channels: Channels = (),
    target_platform: str | None = None,
    recipes: Paths = (),
    variant_configs: Paths = (),
) -> Release:
    """Release the project's packages and wheels, if all are up to date and verified.

    `target` is a channel's folder, an s3:// address, or one of `UPLOADERS`, which is given `options`. A path
    object is always a folder. The other arguments are those of `matrix`.
    """
    target = target if isinstance(target, str) else str(Path(target).absolute())
    with _opened(project, output, channels, target_platform, recipes, variant_configs) as opened:
        destination = open_target(target, _words(options), opened)
        with _locked(opened.dist, f"Waiting for a build into {opened.dist} to end..."):
            plan, dist = make_plan(opened), Channel(opened.dist)
            packages = verified_packages(plan, dist, destination)
            release = release_to(destination, packages, verified_indexes(plan, dist))
        if isinstance(destination, Folder):
            with _locked(destination.path, f"Waiting for another writer to {destination.path}..."):
                write_page(Channel(destination.path), opened.channels, opened.settings)
        return release


def clean(*, dry_run: bool = False) -> Cleaned:
    """Measure the cache, and free what no project uses. This is safe beside a running build."""
    return clean_cache(dry_run)


@contextmanager
def _opened(
    folder: StrPath,
    output: StrPath | None,
    channels: Channels,
    target_platform: str | None,
    recipes: Paths,
    variant_configs: Paths,
) -> Iterator[Project]:
    """Give the project, with what it adds to the hardware tables in force."""
    dist = Path(output) if output else None
    project = open_project(
        Path(folder), dist, _words(channels), target_platform, _paths(recipes), _paths(variant_configs)
    )
    with project_hardware(project.settings):
        yield project


def _with_warnings(result: _Warned, warnings: Sequence[str]) -> _Warned:
    return replace(result, warnings=(*result.warnings, *warnings))


def _locked(channel: Path, notice: str) -> AbstractContextManager[None]:
    return locked(channel, lambda: _log.info("%s", notice))


def _words(words: Paths | None) -> list[str]:
    if words is None:
        return []
    if isinstance(words, str) or not isinstance(words, Iterable):
        return [str(words)]
    return [str(word) for word in words]


def _paths(paths: Paths) -> list[Path]:
    return [Path(word) for word in _words(paths)]


def _texts(settings: Mapping[str, object] | None) -> dict[str, str]:
    return {name: str(value) for name, value in (settings or {}).items()}


def _machine(
    gpu: Words,
    driver: str | None,
    glibc: str | None,
    target_platform: str | None = None,
    archspec: str | None = None,
) -> Machine:
    driver, glibc = (None if version is None else str(version) for version in (driver, glibc))
    return describe(",".join(_words(gpu)), driver, glibc, target_platform, archspec)
