"""Audits a conda package or a wheel before it enters a channel or a release."""

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from gpuforge.audit import Context, Loading, NotChecked, Provided
from gpuforge.audit.allowances import load_allowances
from gpuforge.audit.budgets import load_budgets
from gpuforge.audit.loading import Loadings
from gpuforge.audit.providers import provider
from gpuforge.audit.report import RULES, Report, audit
from gpuforge.build.asked_parts import asked_parts
from gpuforge.build.finalize import files_with_credentials
from gpuforge.builders import Job, Output
from gpuforge.builders.shims import BUILD_PREFIX, replaceable
from gpuforge.conda import offline
from gpuforge.conda.channel import Channel
from gpuforge.conda.package import Package
from gpuforge.conda.specs import spec_name
from gpuforge.errors import BadInput
from gpuforge.facts import Artifact
from gpuforge.facts.archives import read_archive
from gpuforge.gpu.registry import vendors
from gpuforge.plan.builds import Build, Plan
from gpuforge.plan.superseded import superseded_packages
from gpuforge.util.text import first_few


class Gate:
    """The audit, with a project's allowances and size budgets."""

    def __init__(self, plan: Plan) -> None:
        path = plan.project.settings
        self._plan = plan
        self._allowances = load_allowances(path, RULES) if path.exists() else []
        self._budgets = load_budgets(path)

    def why_uninstallable(self, build: Build, dist: Channel) -> str:
        """Return the solver's message if the run requirements do not solve, so that nothing is compiled.

        Where only the built packages or the network could tell, it returns nothing.
        """
        output = build.output
        is_allowed = any(
            allowance.rule == "uninstallable" and fnmatchcase(output.name, allowance.package)
            for allowance in self._allowances
        )
        own_names, shimmed = set(self._plan.names), replaceable(output.run_requirements)
        specs = [
            spec
            for spec in output.run_requirements
            if spec_name(spec) not in own_names and spec not in shimmed and not spec.startswith("__")
        ]
        if not specs or is_allowed or build.takes_pips_torch:
            return ""
        specs += _python_pin(output)
        from gpuforge.conda import solver  # slow to load

        try:
            solver.Index([dist.folder.as_uri(), *build.channels], build.platform).solve(specs)
        except solver.Unsolvable as error:
            # Another's package may need one of ours, which this run has yet to build.
            needs_ours = not own_names.isdisjoint(re.findall(r"[\w.+-]+", error.cause))
            return "" if needs_ours or offline.outages(build.channels) else error.cause
        except BadInput:
            pass  # the build goes ahead, and says what it cannot reach
        return ""

    def check(
        self, build: Build, job: Job, dist: Channel, pending: Iterable[Build], artifact: Artifact
    ) -> Report:
        """Audit a package that the job has just built, against its variant and the channel.

        The old packages of `pending` builds do not count as clashing, since a file may have moved from them.
        """
        leaving = {*superseded_packages(self._plan, dist), *(later.output.path for later in pending)}
        neighbours = [listed(package) for key, package in dist.packages.items() if key not in leaving]
        # Users will not have the shims, so they must not satisfy anything here.
        private = Channel(job.channel)
        build_strings = {key: package.index["build"] for key, package in private.packages.items()}
        private.remove([key for key, string in build_strings.items() if string.startswith(BUILD_PREFIX)])
        private.sync()
        local = [job.channel.as_uri(), dist.folder.as_uri()]
        return self.examine(build, artifact, local, neighbours)

    def examine(
        self, build: Build, artifact: Artifact, local: Sequence[str], neighbours: Sequence[Artifact]
    ) -> Report:
        """Audit the build's package. `local` are the channels that have the project's own packages."""
        loadings = Loadings()
        asked, siblings = asked_parts(self._plan, build)
        built_with = _packages_of(siblings, neighbours)
        context = Context(
            provider([*local, *build.channels], offline=False),
            build.declared_archs,
            self._must_have_code(build, artifact, neighbours),
            neighbours,
            partial(_why_unsolvable, [*local, *build.channels], build.platform),
            # Its requirements are not fetched for this: the package's tests have loaded it beside them.
            lambda package: Loading(loadings.of(package).findings),
            self._budgets,
            asked if built_with is not None else (),
            built_with or (),
        )
        return audit(artifact, context, self._allowances)

    def wheel_errors(
        self, build: Build, wheel: Artifact, neighbours: Sequence[Artifact], provided: Collection[str]
    ) -> list[str]:
        """Audit the build's wheel. `provided` are the libraries that it may take from elsewhere."""
        budgets = dict(self._budgets)
        # The wheel may have another name than its package.
        if sizes := [size for glob, size in budgets.items() if fnmatchcase(build.output.name, glob)]:
            budgets["*"] = min(sizes)
        context = Context(
            lambda _: Provided(dict.fromkeys(provided, "")),
            build.declared_archs,
            must_have_code=build.gives_only_a_wheel and not build.output.staging,  # or its package has it
            neighbours=neighbours,
            budgets=budgets,
        )
        errors = errors_in(audit(wheel, context, self._allowances))
        if not wheel.errors and (leaks := files_with_credentials(Path(wheel.path))):
            errors.append(f"it holds a credential, in {first_few(leaks)}")
        return errors

    def _must_have_code(self, build: Build, artifact: Artifact, neighbours: Sequence[Artifact]) -> bool:
        """Return whether the package must have GPU code.

        Any output of a shared compile may hold it, so only the last is checked, if no earlier one has any.
        """
        *earlier, last = self._plan.compiled_with(build)
        if not earlier:
            return bool(artifact.binaries or (artifact.members and _has_gpu_compiler(build)))
        if build is not last or not build.declared_archs:
            return False
        if (packages := _packages_of(earlier, neighbours)) is None:
            return False
        return not any(binary.code for package in packages for binary in read_archive(package).binaries)


def _packages_of(builds: Sequence[Build], neighbours: Sequence[Artifact]) -> list[Path] | None:
    """Return the files of the builds' packages, or None unless all are among the neighbours."""
    paths = {neighbour.label: Path(neighbour.path) for neighbour in neighbours}
    labels = [build.output.label for build in builds]
    return [paths[label] for label in labels] if paths.keys() >= set(labels) else None


def errors_in(report: Report) -> list[str]:
    """Return a line for each error, with its fix."""
    lines = list(report.artifact.errors)
    for finding in report.findings:
        if finding.severity == "error":
            lines.append(f"{finding.rule}: {finding.file}: {finding.message}. {finding.fix}")
    return lines


def _python_pin(output: Output) -> list[str]:
    """Return the Python that the package will require through its host's run export, if that is certain."""
    python = output.variant.get("python")
    is_loosened = re.search(r"version_independent|ignore_run_exports", str(output.recipe))
    if not python or output.subdir == "noarch" or is_loosened or "python" not in output.host_specs:
        return []
    return [f"python {'.'.join(str(python).split()[0].split('.')[:2])}.*"]


def _has_gpu_compiler(build: Build) -> bool:
    names = map(spec_name, (*build.output.build_specs, *build.output.host_specs))
    return any(name.startswith(vendor.toolkit.compilers) for name in names for vendor in vendors())


def _why_unsolvable(channels: Sequence[str], platform: str, artifact: Artifact) -> str:
    """Return the solver's message if the package cannot be installed from the channels."""
    from gpuforge.conda import solver  # slow to load, and a run with nothing to do never gets this far

    try:
        solver.Index(channels, platform).solve([f"{artifact.name} =={artifact.version} {artifact.build}"])
    except solver.Unsolvable as error:
        return " ".join(re.sub(r"[│├└─]", " ", error.cause).split())[-600:]
    except BadInput as error:
        raise NotChecked(" ".join(error.cause.split())[:300]) from None
    return ""


def listed(package: Package) -> Artifact:
    """Return what the package's metadata says of it, without reading its files."""
    artifact = Artifact(str(package.path), "conda", members=dict.fromkeys(package.files))
    artifact.describe_conda(package.index)
    return artifact
