"""The `install` verb."""

import logging
import re
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuforge.conda import offline
from gpuforge.conda.http import download
from gpuforge.errors import BadInput, GpuforgeError
from gpuforge.facts.built_for import read_built_for
from gpuforge.facts.origins import direct_url
from gpuforge.install.candidates import Candidates
from gpuforge.install.catalog import Catalog
from gpuforge.install.choosing import Chooser, Conflict
from gpuforge.install.environment import Environment
from gpuforge.install.frameworks import plan_frameworks
from gpuforge.install.importing import check_imports
from gpuforge.install.planning import NeedsTorch, Plan, Planner
from gpuforge.install.results import Installation, InstallStep, SkippedFile
from gpuforge.install.saving import save_index
from gpuforge.install.source import Progress, log_progress
from gpuforge.install.specs import Wanted, parse_request, read_wanted
from gpuforge.install.store import wheel_with_identity
from gpuforge.install.toolkit import toolkit_for
from gpuforge.install.transaction import Transaction, take_back_killed
from gpuforge.loader.packages import remove
from gpuforge.pypi.fetch import public_url, short_name
from gpuforge.toolchain.choice import ToolkitChoice
from gpuforge.toolchain.target import read_target
from gpuforge.util.cache import cache_folder
from gpuforge.util.digest import digest
from gpuforge.util.locks import lock
from gpuforge.util.text import first_few

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """The arguments of `install`."""

    specs: Sequence[str]
    editable: Sequence[str]
    requirements: Sequence[Path]
    prefix: Path | None
    gpus: str | None
    driver: str | None
    indexes: Sequence[str]
    find_links: Sequence[str]
    index_url: str | None
    no_index: bool
    upgrade: bool
    no_deps: bool
    channels: Sequence[str]
    output: Path | None
    dry_run: bool

    def command(self, arguments: Sequence[str]) -> str:
        """Return the command line that installs the arguments with these options."""
        pairs = [("-p", self.prefix), ("--gpu", self.gpus), ("--driver", self.driver), ("-o", self.output)]
        pairs += [("--index-url", self.index_url), *(("--index", index) for index in self.indexes)]
        pairs += [("--find-links", folder) for folder in self.find_links]
        pairs += [("-c", channel) for channel in self.channels]
        flags = [str(word) for flag, value in pairs if value for word in (flag, value)]
        switches = {"--no-index": self.no_index, "--upgrade": self.upgrade, "--no-deps": self.no_deps}
        flags += [flag for flag, is_on in switches.items() if is_on]
        return shlex.join(["gpuforge", "install", *arguments, *flags])


def run_install(options: Options, progress: Progress = log_progress) -> Installation:
    """Install the packages, or with `dry_run` only plan that. A failure leaves the environment as it was."""
    if options.output and options.output.exists() and not options.output.is_dir():
        raise BadInput(f"{options.output} is a file", "Give -o a folder.")
    if files := [channel for channel in options.channels if Path(channel).is_file()]:
        raise BadInput(
            f"-c names a conda channel, and {files[0]} is a file",
            f"For pip's constraints, write `-c {files[0]}` in a requirements file, and give that to -r.",
        )
    with offline.fall_back_to_cache() as warnings, ExitStack() as cleanup:
        wanted = read_wanted(
            options.specs, options.editable, options.requirements, options.indexes, options.find_links
        )
        wanted.use_index(options.index_url, options.no_index)
        try:
            result = _Run(options, wanted, progress, cleanup).install()
        except Conflict as conflict:
            command = options.command([*wanted.arguments, *conflict.needed])
            raise GpuforgeError(
                conflict.cause, f"Nothing was changed. To allow that, run: {command}"
            ) from None
    return replace(result, warnings=tuple(warnings))


class _Run:
    """One run of the verb: the frameworks first, and then the rest against them."""

    def __init__(self, options: Options, wanted: Wanted, progress: Progress, cleanup: ExitStack) -> None:
        self._options, self._wanted, self._progress, self._cleanup = options, wanted, progress, cleanup
        self._scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gpuforge-install-")))
        target = read_target(options.prefix, options.gpus, options.driver, options.channels)
        if not options.dry_run:
            Environment(target).check_writable()
            file = cache_folder() / "locks" / f"install-{digest(str(target.prefix.resolve()))}.lock"
            file.parent.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(lock(file, f"waiting for another install into {target.prefix}"))
            take_back_killed(Environment(target), wanted.arguments)
        self._chooser = self._read_environment()
        applies = self._chooser.environment.applies
        self._requests = [request for request in wanted.requests if applies(request.requirement)]
        self._named = {request.name for request in self._requests} | self._installed_from_addresses()
        self._forced: set[str] = set()
        self._steps: dict[str, InstallStep] = {}
        self._skipped: dict[str, SkippedFile] = {}
        self._to_save: list[Path] = []
        self._toolkit: ToolkitChoice | None = None
        if options.upgrade:
            self._ask_for_upgrades()

    def install(self) -> Installation:
        deferred: list[str] = []
        imported: list[str] = []
        with Transaction(self._wanted.arguments) as transaction:
            while True:
                plan, is_last = self._plan()
                self._note_toolkit(plan)
                if not self._options.dry_run:
                    plan = self._build(plan)
                    self._note_toolkit(plan)  # a build may have turned out to need one
                self._note(plan)
                if self._options.dry_run:
                    waiting = [] if is_last else self._requests
                    deferred = [public_url(other.text) for other in waiting if other.name not in plan.named]
                    break
                transaction.apply(plan, self._chooser.environment, self._chooser.catalog)
                if is_last:
                    imported = self._import()
                    break
                self._requests = [request for request in self._requests if request.name not in plan.named]
                self._forced -= plan.named
                self._chooser = self._read_environment()
            output = None if self._options.dry_run else self._options.output
            saved = save_index(self._to_save, output) if output else []
        target = self._chooser.environment.target
        return Installation(
            environment=target.prefix,
            python=target.python_version,
            torch=target.torch.version if target.torch else None,
            machine=str(target.machine),
            dry_run=self._options.dry_run,
            packages=tuple(sorted(self._steps.values(), key=lambda step: (not step.is_named, step.name))),
            skipped=tuple(self._skipped.values()),
            deferred=tuple(deferred),
            imported=tuple(imported),
            saved=tuple(saved),
            toolkit=self._toolkit,
        )

    def _read_environment(self) -> Chooser:
        options = self._options
        target = read_target(options.prefix, options.gpus, options.driver, options.channels)
        catalog = Catalog(
            target, self._wanted.index_flags(target.prefix), self._scratch, self._wanted.options
        )
        candidates = Candidates(target, catalog, self._cleanup)
        return Chooser(Environment(target), catalog, candidates, self._wanted.hashes, self._options.no_deps)

    def _ask_for_upgrades(self) -> None:
        """Let each named package be replaced if an index has a newer release, but never by an older one."""
        environment = self._chooser.environment
        for request in self._requests:
            if not request.address and environment.meets(request.requirement):
                old = Version(environment.installed[request.name].version).public
                bounds = [bound for bound in self._wanted.constraints if environment.applies(bound)]
                specifier = request.requirement.specifier & f">{old}"
                for bound in bounds:
                    if canonicalize_name(bound.name) == request.name:
                        specifier &= bound.specifier
                if self._chooser.catalog.newest([f"{request.name}{specifier}"]):
                    self._forced.add(request.name)
                    self._wanted.constraints.append(Requirement(f"{request.name}>={old}"))

    def _installed_from_addresses(self) -> set[str]:
        """Return the installed packages that came from a folder or a repository that is named again."""
        addresses = {_repository(request.address) for request in self._requests if request.address}
        installed = self._chooser.environment.installed
        if not addresses or not any(package.origin for package in installed.values()):
            return set()
        artifacts = self._chooser.environment.records.artifacts
        return {canonicalize_name(old.name) for old in artifacts if _repository(direct_url(old)) in addresses}

    def _plan(self) -> tuple[Plan, bool]:
        """Return the next plan, and whether it is the last. One that installs a framework is not."""
        constraints = list(filter(self._chooser.environment.applies, self._wanted.constraints))
        while True:
            self._chooser.movable = set()
            try:
                plan = plan_frameworks(self._chooser, self._requests, constraints, self._named, self._forced)
                is_last = not plan.added
                if is_last:
                    plan = Planner(self._chooser, self._requests, constraints, self._forced).plan()
                elif self._options.no_deps:
                    self._check_all_are_named(plan)
                self._check_owners(plan)
                return plan, is_last
            except NeedsTorch as need:
                self._requests.append(parse_request(need.spec))
            except Conflict as conflict:
                # To name a package is to allow it to change.
                names = {canonicalize_name(Requirement(spec).name) for spec in conflict.needed}
                is_settled = any(
                    step.action != "leave" for name, step in self._steps.items() if name in names
                )
                if not names <= self._named or names <= self._forced or is_settled:
                    raise
                self._forced |= names
                self._requests += map(parse_request, conflict.needed)

    def _check_all_are_named(self, plan: Plan) -> None:
        """Raise if a framework would bring packages that --no-deps forbids."""
        if others := sorted({new.name for new in plan.added} - self._named):
            raise BadInput(
                f"{first_few(sorted(plan.named))} does not run without {first_few(others)}",
                "Nothing was changed. Install it first, without --no-deps.",
            )

    def _check_owners(self, plan: Plan) -> None:
        """Raise if the plan would write over a package of conda's."""
        environment = self._chooser.environment
        for name in (*(new.name for new in plan.added), *plan.removed):
            for old in environment.records.named(name) if name in environment.installed else ():
                if old.kind == "conda":
                    raise GpuforgeError(
                        f"{name} must be replaced, and conda installed it",
                        f"Nothing was changed. Update it with conda, or first run: {remove(old)}",
                    )

    def _build(self, plan: Plan) -> Plan:
        """Build the plan's sources, and return the plan that the real wheels give."""
        while unbuilt := [candidate for candidate in plan.added if not candidate.wheel]:
            for candidate in unbuilt:
                for file in self._chooser.skipped.values():
                    if file.name == candidate.name:
                        _log.info("skipping %s: %s", file.file, file.reason)
                source = short_name(candidate.location)
                _log.info("building %s %s from %s", candidate.name, candidate.version, source)
                self._chooser.candidates.build(candidate, self._progress)
            plan, _ = self._plan()
        return plan

    def _note_toolkit(self, plan: Plan) -> None:
        """Add the toolkit to the result, if it compiles any of the plan. Raise if that cannot end well."""
        if not self._toolkit:
            self._toolkit = toolkit_for(plan.added, self._chooser.environment.target)

    def _note(self, plan: Plan) -> None:
        """Add a plan's steps to the result."""
        installed = self._chooser.environment.installed
        taken = {candidate.wheel.url for candidate in plan.added if candidate.wheel}
        self._skipped |= {url: file for url, file in self._chooser.skipped.items() if url not in taken}
        for name in plan.left:
            self._steps[name] = InstallStep(
                name, installed[name].version, "leave", "installed", is_named=True
            )
        for name in plan.removed:
            step = InstallStep(
                name, installed[name].version, "remove", "installed", reason=plan.reasons[name]
            )
            self._steps[name] = step
        for new in plan.added:
            old = installed.get(new.name)
            verdict, reason = plan.verdicts.get(new.name, (None, ""))
            if verdict in ("partial", "unknown") and reason and new.name in plan.named:
                offline.warn(f"The verdict on {new.name} is {verdict}: {reason}.")
            self._steps[new.name] = InstallStep(
                name=new.name,
                version=new.version,
                action="replace" if old else "add",
                origin=new.origin,
                location=new.location,
                old_version=old.version if old else None,
                reason=plan.reasons.get(new.name, ""),
                verdict=verdict,
                is_named=new.name in plan.named,
            )
        if self._options.output and not self._options.dry_run:
            self._to_save += wheels_to_save(plan, self._chooser, self._scratch)

    def _import(self) -> list[str]:
        names = [
            step.name
            for step in self._steps.values()
            if step.action in ("add", "replace") and (step.is_named or step.origin != "prebuilt")
        ]
        environment = Environment(self._chooser.environment.target)
        return check_imports(environment, names, self._options.no_deps) if names else []


def wheels_to_save(plan: Plan, chooser: Chooser, scratch: Path) -> list[Path]:
    """Return the files of the plan's wheels, and the kept ones of the named packages that stay."""
    paths = []
    for candidate in plan.added:
        if (wheel := candidate.wheel) and not candidate.editable:
            address = chooser.catalog.reader.with_login(wheel.url)
            paths.append(wheel.path if wheel.is_local else download(address, scratch / wheel.file_name))
    for name in plan.left:
        records = [read_built_for(Path(old.path)) for old in chooser.environment.records.named(name)]
        kept = [
            wheel_with_identity(record.identity, chooser.environment.target) for record in records if record
        ]
        if any(kept):
            paths += filter(None, kept)
        else:
            offline.warn(f"{name} was installed already, and not built here, so -o has no wheel of it.")
    return paths


def _repository(address: str) -> str:
    """Return an address less its revision, so that two of one repository or folder compare equal."""
    return re.sub(r"^git\+|(\.git)?/?(@[^/]*)?(#.*)?$", "", public_url(address))
