"""gpuforge for programs: one function for each verb of the command line.

Nothing here prints. Each function returns frozen dataclasses, and a result that can be a failure has `ok`.
Bad input raises `BadInput`, and whatever else stops a verb raises `GpuforgeError` or `OSError`. Notices, such
as a wait for another build, go to the logger named `gpuforge`. Each line that a builder prints goes to
`gpuforge.output` at the level DEBUG, from another thread, with the build's name as the attribute `build`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from gpuforge import api
from gpuforge.doctor.faults import Fault
from gpuforge.doctor.results import (
    Diagnosis,
    FixPlan,
    InstalledPackage,
    MachineFacts,
    PackageChange,
    PackageRun,
    Repair,
)
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.gpu.registry import project_hardware
from gpuforge.machines import MachineOptions
from gpuforge.project import Project, open_project
from gpuforge.util.finding import Cause, Finding, Remedy

# Importing every verb takes longer than many of them run. So each function imports its own verb,
# and the types of these modules are imported when they are first asked for. Annotations name them as
# `api.Audit`, since `typing.get_type_hints` finds them only as attributes.
_LAZY = {
    "gpuforge.audit.results": "Allowed Audit AuditedFile AuditedPackage Unchecked",
    "gpuforge.build.caches": "Compiles",
    "gpuforge.build.results": (
        "BuildReport BuildResult Event Finished Fix Planned Refresh Started WheelResult"
    ),
    "gpuforge.build.shell": "ShellExit",
    "gpuforge.build.units": "Unit",
    "gpuforge.ci.workflow": "CiJobs CiShard Workflow",
    "gpuforge.clean": "CachePart Cleaned",
    "gpuforge.diff.compare": "Change Diff PackageDiff",
    "gpuforge.init.results": "Initialised ProjectFacts",
    "gpuforge.install.results": "Installation InstallStep SkippedFile",
    "gpuforge.matrix": "Matrix MatrixRow MatrixWheels",
    "gpuforge.plan.build_ids": "BuildId",
    "gpuforge.publish.targets": "UPLOADERS PublishedPackage Release",
    "gpuforge.slim.results": "Sizes Slimmed SlimmedFile",
    "gpuforge.split.results": "CoreLink Split SplitFile SplitOutput",
    "gpuforge.toolchain.choice": "ToolkitChoice",
    "gpuforge.verify.results": "MachineResult SolvedPackage Verification",
}

if TYPE_CHECKING:
    from gpuforge.audit.results import Allowed, Audit, AuditedFile, AuditedPackage, Unchecked
    from gpuforge.build.caches import Compiles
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
    )
    from gpuforge.build.shell import ShellExit
    from gpuforge.build.units import Unit
    from gpuforge.ci.workflow import CiJobs, CiShard, Workflow
    from gpuforge.clean import CachePart, Cleaned
    from gpuforge.diff.compare import Change, Diff, PackageDiff
    from gpuforge.init.results import Initialised, ProjectFacts
    from gpuforge.install.results import Installation, InstallStep, SkippedFile
    from gpuforge.matrix import Matrix, MatrixRow, MatrixWheels
    from gpuforge.plan.build_ids import BuildId
    from gpuforge.publish.targets import UPLOADERS, PublishedPackage, Release
    from gpuforge.slim.results import Sizes, Slimmed, SlimmedFile
    from gpuforge.split.results import CoreLink, Split, SplitFile, SplitOutput
    from gpuforge.toolchain.choice import ToolkitChoice
    from gpuforge.verify.results import MachineResult, SolvedPackage, Verification
else:

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names.split():
                return getattr(import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "UPLOADERS", "Allowed", "Audit", "AuditedFile", "AuditedPackage", "BadInput", "BuildId", "BuildReport",
    "BuildResult", "CachePart", "Cause", "Change", "CiJobs", "CiShard", "Cleaned", "Compiles", "CoreLink",
    "Diagnosis", "Diff", "Event", "Fault", "Finding", "Finished", "Fix", "FixPlan", "GpuforgeError",
    "Initialised", "InstallStep", "Installation", "InstalledPackage", "MachineFacts", "MachineResult",
    "Matrix", "MatrixRow", "MatrixWheels", "PackageChange", "PackageDiff", "PackageRun", "Planned",
    "ProjectFacts", "PublishedPackage", "Refresh", "Release", "Remedy", "Repair", "ShellExit", "Sizes",
    "SkippedFile", "Slimmed", "SlimmedFile", "SolvedPackage", "Split", "SplitFile", "SplitOutput", "Started",
    "ToolkitChoice", "Unchecked", "Unit", "Verification", "WheelResult", "Workflow", "audit", "bug_report",
    "build", "ci", "ci_jobs", "clean", "diff", "doctor", "init", "install", "matrix", "publish", "run",
    "shell", "slim", "split", "verify",
]  # fmt: skip

StrPath = str | os.PathLike[str]
# Where a function takes several of something, one alone will do.
Words = str | Sequence[str]
Paths = StrPath | Sequence[StrPath]
Channels = Paths  # names, URLs or folders


def init(
    project: StrPath = ".",
    *,
    backends: Words | None = None,
    name: str | None = None,
    defines: Mapping[str, object] | None = None,
    environment: Mapping[str, object] | None = None,
    host: Words = (),
    overrides: Words = (),
    pythons: Words = (),
    gpus: Words = (),
    cudas: Words = (),
    torches: Words = (),
    target: str = "",
    sdk: StrPath | None = None,
    channels: Channels = (),
    recipes: Paths = (),
    variant_configs: Paths = (),
    source: str | None = None,
    new: bool = False,
    update: bool = False,
) -> api.Initialised:
    """Write a recipe, variants, pixi.toml and a workflow for a project. Only `update` changes a file.

    It runs the project's build files on a copy, with compilers that only record, and so needs the channel.
    `defines` are for the build system, and `environment` is for the build script. A name in either may start
    with a back end, as in `cuda:NAME`. `target` is for make, and `host` has more packages to build against.
    `overrides` give requirements of the project's other bounds, as `frob >=2`, or drop them, as `frob=none`.
    The back ends, the name and the Python versions are worked out where they are not given.
    `gpus` limits the variants to some GPUs. `cudas` and `torches` are releases to build for.
    `sdk` is the folder of a ROCm on this machine, to build with in the place of the channel's.

    `source` is a release to package in place of the folder's own files: a PyPI requirement, an archive's URL
    or a git URL with a tag. `new` drafts a recipe beside those that the project has. `update` drafts again,
    with the earlier arguments under these, and keeps the edits that were made since.
    """
    from gpuforge.init.command import run_init
    from gpuforge.init.options import checked_options

    chosen = None if backends is None else ",".join(_words(backends))
    options = checked_options(
        chosen,
        name,
        _texts(defines),
        _texts(environment),
        _words(host),
        _words(pythons),
        _words(gpus),
        _words(cudas),
        _words(torches),
        target,
        None if sdk is None else os.fspath(sdk),
        overrides=_words(overrides),
    )
    return run_init(
        Path(project),
        options,
        _paths(recipes),
        _paths(variant_configs),
        source,
        new,
        update,
        _words(channels),
    )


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
) -> api.Matrix:
    """List the builds, which are up to date, and why the others are not.

    `selectors` are globs over variant and package names. With `update`, a build is also stale if the channels
    now give it other dependencies. `output` is the project's channel, which is dist/ unless it is given.
    """
    from gpuforge.matrix import run_matrix

    with _opened(project, output, channels, target_platform, recipes, variant_configs) as opened:
        return run_matrix(opened, _words(selectors), update)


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
    on_event: Callable[[api.Event], None] | None = None,
    shard: str | None = None,
    shards: StrPath | None = None,
    wheels: bool = False,
) -> api.BuildReport:
    """Build, test and audit what is stale, into the project's channel.

    A build that fails is in the report, and raises nothing. With `fix`, the recipe is fixed from what the
    failure shows, and the build is tried again. With `force`, what the selectors match is built even if it
    is fresh. `jobs` is the number of cores to use in all. `on_event` is called in the caller's thread as
    builds start and end. With `shard`, such as "1/4", only that share is compiled, into the folder `shards`,
    and no package is written. With `shards` alone, the build takes what the shards there have compiled. With
    `wheels`, each variant of the selection also gets an index of wheels. The other arguments are those of
    `matrix`.
    """
    from gpuforge.build.command import BuildOptions, run_build

    options = BuildOptions(
        selectors=_words(selectors),
        fix=fix,
        force=force,
        jobs=jobs,
        keep_going=keep_going,
        update=update,
        on_event=on_event or (lambda event: None),
        shard=shard,
        shards=_optional_path(shards),
        wheels=wheels,
    )
    with _opened(project, output, channels, target_platform, recipes, variant_configs) as opened:
        return run_build(opened, options)


def shell(
    project: StrPath = ".",
    build: str = "*",
    command: Words = (),
    *,
    channels: Channels = (),
    target_platform: str | None = None,
    recipes: Paths = (),
    variant_configs: Paths = (),
) -> api.ShellExit:
    """Run an interactive bash, or `command`, where a build's script failed, with its environment and sandbox.

    `build` is a selector that matches one failed build. The shell has this process's standard streams. The
    other arguments are those of `matrix`.
    """
    from gpuforge.build.shell import run_shell

    with _opened(project, None, channels, target_platform, recipes, variant_configs) as opened:
        return run_shell(opened, build, _words(command))


def split(
    project: StrPath = ".",
    package: str | None = None,
    *,
    dry_run: bool = False,
    switches: str | Sequence[str] = (),
    output: StrPath | None = None,
    channels: Channels = (),
    target_platform: str | None = None,
    recipes: Paths = (),
    variant_configs: Paths = (),
) -> api.Split:
    """Rewrite a package's recipe into a core and optional outputs, by what each of its built files needs.

    At least one variant must be built and up to date. `package` is needed only if the recipe compiles
    several. With `dry_run`, the result is the plan and nothing is written. `switches`, such as
    `rpc=BUILD_SERVER`, name the option that turns off a part which the core needs. The other arguments are
    those of `matrix`.
    """
    from gpuforge.split.command import run_split

    with _opened(project, output, channels, target_platform, recipes, variant_configs) as opened:
        return run_split(opened, package, dry_run, _words(switches))


def audit(
    paths: Paths,
    *,
    expect_archs: Words = (),
    allow: StrPath | None = None,
    offline: bool = False,
    channels: Channels = (),
    deep: bool = False,
) -> api.Audit:
    """Say what GPU code is in packages, wheels, binaries, channels or environments, and what will break.

    `expect_archs` must all have code. `allow` is a file of accepted findings, which is the gpuforge.toml of
    the working folder or its project unless it is given. A file that cannot be read is in the result, with
    its `errors`. With `deep`, each package's requirements are fetched, to check the symbols that it imports.
    """
    from gpuforge.audit.command import run_audit

    return run_audit(
        _paths(paths),
        expect_archs=_words(expect_archs) if expect_archs else [],
        allow=_optional_path(allow),
        offline=offline,
        channels=_words(channels),
        deep=deep,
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
    solver: str | None = None,
    deep: bool = False,
    project: StrPath = ".",
    recipes: Paths = (),
    variant_configs: Paths = (),
    python: str | None = None,
) -> api.Verification:
    """Solve `specs` for a described machine, and say whether the result runs on its GPU.

    With no `gpu`, the machines are those of the file `machines`, or of the project's variants/machines.toml.
    `solver` is rattler, conda, micromamba or uv. With none, conda packages are solved with rattler, and the
    wheels beside them with uv. With `deep`, every dependency is downloaded and read too.
    With the solver uv, `specs` are pip's, `channels` are indexes of wheels, and `python` is its version.
    """
    from gpuforge.verify.command import run_verify

    machine = MachineOptions(",".join(_words(gpu)), _text(driver), _text(glibc), target_platform, archspec)
    return run_verify(
        tuple(_words(specs)),
        machine,
        machines_file=_optional_path(machines),
        channels=_words(channels),
        solver=solver,
        deep=deep,
        python=_text(python),
        folder=Path(project),
        recipes=_paths(recipes),
        variant_configs=_paths(variant_configs),
    )


def install(
    specs: Paths = (),
    *,
    prefix: StrPath | None = None,
    gpus: Words = (),
    driver: str | None = None,
    editable: Paths = (),
    requirements: Paths = (),
    indexes: Paths = (),
    find_links: Paths = (),
    index_url: str | None = None,
    no_index: bool = False,
    upgrade: bool = False,
    no_deps: bool = False,
    channels: Channels = (),
    output: StrPath | None = None,
    dry_run: bool = False,
) -> api.Installation:
    """Put packages that run on the GPUs into an environment, prebuilt or built from their sources.

    The environment is `prefix`, or else the active one. The GPUs are this machine's, unless `gpus` names
    others. `requirements` are pip's requirements files, and `output` is a folder to save the wheels in.
    `index_url`, `no_index`, `upgrade` and `no_deps` mean what they do to pip. Compilers come from the conda
    `channels`, by default conda-forge.

    Only the packages that are named may be replaced. A conflict or a failure raises `GpuforgeError`, and
    leaves the environment as it was.
    """
    from gpuforge.install.command import Options, run_install

    listed = [specs] if isinstance(specs, str | os.PathLike) else specs
    options = Options(
        specs=[str(Path(spec).absolute()) if isinstance(spec, os.PathLike) else spec for spec in listed],
        editable=_words(editable),
        requirements=_paths(requirements),
        prefix=_optional_path(prefix),
        gpus=",".join(_words(gpus)) or None,
        driver=_text(driver),
        indexes=_words(indexes),
        find_links=_words(find_links),
        index_url=index_url,
        no_index=no_index,
        upgrade=upgrade,
        no_deps=no_deps,
        channels=_words(channels),
        output=_optional_path(output),
        dry_run=dry_run,
    )
    return run_install(options)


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
    run: bool = False,
    timeout: float = 120,
    fix: bool | Callable[[FixPlan], bool] = False,
) -> Diagnosis:
    """Say what a machine has, and which packages of an environment cannot run on it.

    The machine is this one, unless `gpu` describes another. The environment is `prefix`, or else the active
    one. With `name`, the result has the command that installs that package's best build, and no environment
    is examined unless `prefix` is given. `save` is a file to add the machine to, for `verify`.

    With `run`, the GPU packages are also imported, and each framework does one operation on the GPU. Each
    gets a process of the environment's own Python, and `timeout` seconds.

    With `fix`, the environment's installer carries out each plan that fixes a fault, and the result is of the
    environment afterwards. A function given as `fix` is shown each plan first, and may refuse it.
    """
    from gpuforge.doctor.command import run_doctor

    machine = MachineOptions(",".join(_words(gpu)), _text(driver), _text(glibc))
    return run_doctor(
        name,
        machine,
        environment=_optional_path(prefix),
        channels=_words(channels),
        deep=deep,
        save=_optional_path(save),
        run=run,
        timeout=timeout,
        fix=(lambda plan: True) if fix is True else fix or None,
    )


def bug_report(diagnosis: Diagnosis) -> str:
    """Return the result of `doctor` as Markdown, with no user name, host name or credential."""
    from gpuforge.doctor import report

    return report.bug_report(diagnosis)


def run(
    command: Sequence[StrPath],
    *,
    environment: StrPath | None = None,
    gpu: str | None = None,
    driver: str | None = None,
    libraries: Sequence[str] = (),
    channels: Channels = (),
    replace_process: bool = False,
) -> int:
    """Run a command with the compilers that suit an environment and its GPUs, and return its exit status.

    `libraries` are conda packages to compile against. They and the compilers come from `channels`, by default
    conda-forge. With `replace_process`, this never returns.
    """
    from gpuforge.toolchain.command import run_command

    return run_command(
        _words(command),
        _optional_path(environment),
        gpu,
        _text(driver),
        _words(libraries),
        _words(channels),
        replace_process,
    )


def slim(path: StrPath, gpu: Words, *, output: StrPath | None = None) -> api.Slimmed:
    """Keep only the code that the GPUs would use, in a library, a wheel, a conda package or an environment.

    A copy is written into the folder `output`. Without that, an environment is changed in place. If a file
    would then run in another way on one of the GPUs, it is left as it was and this raises.
    """
    from gpuforge.slim.command import run_slim

    return run_slim(Path(path), _words(gpu), _optional_path(output))


def diff(old: StrPath, new: StrPath) -> api.Diff:
    """Say what `new` gains and loses: machines, libraries, exported symbols and size.

    Both are packages, wheels or libraries, or both are channels' folders, of whose packages the newest
    versions are compared. With such a folder, `old` may also be the name or the address of a channel.
    """
    from gpuforge.diff.command import run_diff

    return run_diff(old if isinstance(old, str) else Path(old), Path(new))


def ci(
    project: StrPath = ".", *, check: bool = False, recipes: Paths = (), variant_configs: Paths = ()
) -> api.Workflow:
    """Write the GitHub Actions workflow that builds the matrix. With `check`, only report its state."""
    from gpuforge.ci.workflow import update_workflow

    with _opened(project, None, (), None, recipes, variant_configs) as opened:
        return update_workflow(opened, check)


def ci_jobs(
    project: StrPath = ".", *, channels: Channels = (), recipes: Paths = (), variant_configs: Paths = ()
) -> api.CiJobs:
    """List the jobs that the workflow fans out to, as `ci --plan` does."""
    from gpuforge.ci.workflow import workflow_jobs
    from gpuforge.plan.builds import make_plan

    with _opened(project, None, channels, None, recipes, variant_configs) as opened:
        return workflow_jobs(make_plan(opened))


def publish(
    target: StrPath,
    options: Words = (),
    *,
    selectors: Words = (),
    project: StrPath = ".",
    output: StrPath | None = None,
    channels: Channels = (),
    target_platform: str | None = None,
    recipes: Paths = (),
    variant_configs: Paths = (),
) -> api.Release:
    """Release the project's packages and wheels, if all are up to date and verified.

    `target` is a channel's folder, an s3:// address, "github:OWNER/REPO", "pypi" or one of `UPLOADERS`, and
    is given `options`. A path object is always a folder. With `selectors`, only what they match is released,
    with what that needs. The other arguments are those of `matrix`.
    """
    from gpuforge.publish.command import run_publish

    target = target if isinstance(target, str) else str(Path(target).absolute())
    with _opened(project, output, channels, target_platform, recipes, variant_configs) as opened:
        return run_publish(opened, target, _words(options), _words(selectors))


def clean(*, dry_run: bool = False) -> api.Cleaned:
    """Measure the cache, and free what no project uses. This is safe beside a running build."""
    from gpuforge.clean import clean_cache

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
    """Open the project, and add its own GPUs to the hardware tables until the block ends."""
    dist = _optional_path(output)
    project = open_project(
        Path(folder), dist, _words(channels), target_platform, _paths(recipes), _paths(variant_configs)
    )
    with project_hardware(project.settings):
        yield project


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


def _optional_path(path: StrPath | None) -> Path | None:
    return Path(path) if path else None


def _text(version: str | None) -> str | None:
    """Return a version as text, since a caller may give a number such as 12.4."""
    return None if version is None else str(version)
