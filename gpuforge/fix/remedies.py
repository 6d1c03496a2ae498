"""What to do about a failed build: for each cause, an edit of the project's packaging files, or advice."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuforge.audit.report import Report
from gpuforge.build.runner import Result
from gpuforge.conda.specs import spec_name
from gpuforge.errors import GpuforgeError
from gpuforge.fix.architectures import for_lacking_code, without_architectures
from gpuforge.fix.causes import Cause, find_causes, lacking_package
from gpuforge.fix.lacking import described, lacking_specs
from gpuforge.fix.releases import for_newer_function, for_old_protobuf, for_undeclared_name
from gpuforge.fix.remedy import Edit, Remedy
from gpuforge.fix.search import Provider, find_provider
from gpuforge.fix.submodules import for_submodules
from gpuforge.fix.unmet import doing_without, nearest_releases, places
from gpuforge.gpu.registry import driver_vendor, vendor_of, vendors
from gpuforge.init.rust import cargo_libraries, cargo_manifests, vendor_command
from gpuforge.init.vendored import fetch_advice
from gpuforge.plan.builds import Build, Plan
from gpuforge.project import SETTINGS
from gpuforge.recipes.editing import CannotEdit, RecipeText
from gpuforge.recipes.known_packages import known_provider
from gpuforge.util import git
from gpuforge.util.text import without_secrets
from gpuforge.variants.files import OFF

_WHAT = {
    "header": "the header",
    "library": "the library",
    "soname": "the library",
    "cmake": "the CMake package",
    "pkg-config": "the pkg-config package",
    "program": "the program",
    "program-or-library": "the program or library",
    "module": "the Python module",
    "pypi": "the Python package",
}
# The kinds of cause that get one remedy for all, and not one each.
_TOGETHER = ("spec", "conflict", "imported", "included")


def find_remedies(plan: Plan, build: Build, result: Result) -> list[Remedy]:
    """Return a remedy for each cause that a failed build's audit or log shows."""
    diagnosis = _Diagnosis(plan, build)
    if result.audit:
        return list(diagnosis.of_audit(result.audit))
    if result.log is None:
        return []
    causes = find_causes(result.log)
    causes = _without_cargos_libraries(plan.project.root, causes)
    remedies = [diagnosis.of_cause(cause) for cause in causes if cause.kind not in _TOGETHER]
    if any(cause.kind in ("spec", "conflict") for cause in causes):
        remedies += diagnosis.of_refusal([cause.name for cause in causes if cause.kind == "spec"])
    if not any(remedy.edit for remedy in remedies):
        remedies += for_submodules(plan.project.root, causes, result.log)
    return remedies


def _without_cargos_libraries(root: Path, causes: Sequence[Cause]) -> list[Cause]:
    """Return the causes, less the libraries that are missing only because cargo failed to build them."""
    has_failed = any(cause.kind in ("crate", "rust") for cause in causes)
    own = cargo_libraries(root) if has_failed else set()
    return [cause for cause in causes if cause.kind != "library" or cause.name not in own]


class _Diagnosis:
    def __init__(self, plan: Plan, build: Build) -> None:
        self._plan, self._build, self._output = plan, build, build.output
        self._backend = _backend(build)
        self._channels = " and ".join(map(without_secrets, build.channels))

    def of_cause(self, cause: Cause) -> Remedy:
        if cause.kind == "old-cmake":
            return self._old_cmake()
        if cause.kind == "old-policy":
            problem = f"CMake 4 has dropped the old behaviour of {cause.name}"
            return Remedy(problem, "add cmake <4 to build", self._adding("build", ["cmake <4"], ""))
        if cause.kind in ("warning", "standard", "old-standard", "include", "glibc"):
            return self._with_flag(*_flag_for(cause))
        if cause.kind == "architectures":
            return without_architectures(self._build, cause.name.split())
        if cause.kind == "unlisted":
            advice = (
                f"add it to the `files` of an output in {self._plan.project.relative(self._build.recipe)}"
            )
            return Remedy(f"{cause.name} belongs to no output", advice)
        if cause.kind == "undeclared":
            return for_undeclared_name(self._build, cause.name, self._recipe)
        if cause.kind == "undefined":
            return for_newer_function(self._build, cause.name)
        if cause.kind == "old-protobuf":
            return for_old_protobuf(self._build)
        if cause.kind == "crate":
            command = vendor_command(cargo_manifests(self._plan.project.root))
            return Remedy(f"cargo lacks the crate {cause.name}, and builds download none", f"run {command}")
        if cause.kind == "rust":
            action = "mend cargo's first error in the log, which the project's build may have passed over"
            return Remedy(f"cargo could not build the crate {cause.name}", action)
        if cause.kind == "download":
            return self._instead_of_download(cause)
        if cause.kind == "network":
            return self._without_network(cause.name)
        problem = f"{_WHAT[cause.kind]} {cause.name} is missing" + (" in the test" if cause.in_test else "")
        if cause.kind == "header" and (file := self._ignored_file(cause.name)):
            action = f"stop .gitignore from matching {file}, or add it as a source with use_gitignore: false"
            return Remedy(problem, action)
        return self._provided(problem, cause.kind.split("-or-"), cause.name, cause.in_test)

    def of_refusal(self, named: Sequence[str]) -> list[Remedy]:
        """Return the remedies for the packages that a solver has named, and for all other lacking ones."""
        specs = {spec_name(spec): spec for spec in lacking_specs(self._build, self._plan.names)}
        project = self._plan.project
        nearest = nearest_releases(self._build, self._plan.names, specs.values(), self._pins())
        remedies = [self._repinned(spec, other) for spec, other in nearest.items()]
        absent, ways_out = [], ""
        # Where a pin is at fault, the solver may name what the pinned release needs, which is no requirement.
        for name in dict.fromkeys([*specs, *(() if nearest else named)]):
            spec = specs.get(name, name)
            if spec in nearest:
                continue
            if remedy := self._renamed(name):
                remedies.append(remedy)
                continue
            absent.append(described(spec))
            if spec in self._specs("run") and name not in map(spec_name, self._specs("host")):
                ways_out += f"; {doing_without(project, self._build, spec)}"
        toolkit = vendor_of(self._backend).toolkit if self._backend else None
        if (
            absent
            and toolkit
            and not toolkit.torch_build
            and "pytorch" in map(spec_name, self._specs("host"))
        ):
            absent.append(f"pytorch for {toolkit.name}")
        if absent[1:]:
            action = f"correct or remove those requirements, or add a channel that has them with -c{ways_out}"
            return [*remedies, Remedy(f"{self._channels} has none of these: {', '.join(absent)}", action)]
        action = f"correct or remove that requirement, or add a channel that has it with -c{ways_out}"
        return remedies + [Remedy(f"{self._channels} has no {spec} that fits", action) for spec in absent]

    def _repinned(self, spec: str, nearest: str) -> Remedy:
        where = places(self._plan.project, self._build, spec)
        return Remedy(
            f"{self._channels} has no {spec} that fits",
            f"if the project works with the nearest release that does, write {nearest} in {where}",
        )

    def of_audit(self, report: Report) -> Iterator[Remedy]:
        errors = [finding for finding in report.findings if finding.severity == "error"]
        messages = " ".join(finding.message for finding in errors if finding.rule == "undeclared-library")
        for library in dict.fromkeys(re.findall(r"it needs (\S+),", messages)):
            yield self._provided(
                f"it links {library}, which no run requirement has", ["soname"], library, True
            )
        for finding in errors:
            if finding.rule == "uninstallable" and (name := lacking_package(finding.message)):
                yield from self.of_refusal([name])
        messages = " ".join(finding.message for finding in errors if finding.rule == "runtime-too-old")
        for function in dict.fromkeys(re.findall(r"it imports (\w+),", messages)):
            yield for_newer_function(self._build, function)
        if lacking := [finding.file for finding in errors if finding.rule == "arch-missing"]:
            yield from for_lacking_code(self._build, report.artifact, lacking)

    def _provided(
        self, problem: str, kinds: Sequence[str], name: str, at_run_time: bool, series: str = ""
    ) -> Remedy:
        """`series`, such as 1.9, is the release to take if the channels have it."""
        try:
            provider = next(filter(None, (self._find(kind, name, series) for kind in kinds)), None)
        except GpuforgeError as error:
            return Remedy(problem, f"add the package that has it; none could be looked up: {error.cause}")
        if provider is None or provider.package in self._plan.names:
            return self._unprovided(problem, name)
        if provider.backend not in ("", self._backend):
            variants = ", ".join(self._build.variant_names)
            action = f"turn {provider.backend} off for {variants} in the build script, or drop that variant"
            return Remedy(problem, action)
        if at_run_time:
            section = "run"
        elif provider.is_tool or kinds == ["program"]:
            section = "build"
        else:
            section = "host"
        present = self._specs(section)
        if provider.package in map(spec_name, present):
            action = f"tell the build to look in $PREFIX: {provider.package} in {section} puts it there"
            return Remedy(problem, action)
        specs = [self._spec(provider, kinds[0]), *(one for one in provider.beside if section == "host")]
        if series and f"{provider.version}.".startswith(f"{series}."):
            specs[0] += f" {series}.*"
        specs = [spec for spec in specs if spec not in map(spec_name, present)]
        action = f"add {' and '.join(specs)} to {section}, which has {provider.file}"
        return Remedy(problem, action, self._adding(section, specs, provider.backend))

    def _ignored_file(self, name: str) -> str:
        """Return a file of that name that git tracks, and that a .gitignore has kept out of the build."""
        root = self._plan.project.root
        named = (file for file in git.tracked_but_ignored(root) if f"/{file}".endswith(f"/{name}"))
        return next((file for file in named if root / file not in self._build.inputs.sources), "")

    def _unprovided(self, problem: str, name: str) -> Remedy:
        """Return advice about a file that no package in the channels was found to have."""
        known = (
            known_provider("header", name) or known_provider("cmake", name) or known_provider("library", name)
        )
        if known and known.name not in self._plan.names:
            return Remedy(
                problem, f"add a channel that has {known.name}: {self._channels} has none that fits"
            )
        return Remedy(problem, f"add the package that has it; no likely one in {self._channels} does")

    def _find(self, kind: str, name: str, series: str = "") -> Provider | None:
        return find_provider(kind, name, self._build.channels, self._output.subdir, self._pins(), series)

    def _pins(self) -> list[str]:
        """Return the variant's Python and toolkit, beside which any other package must install."""
        pinning = ["python", *(vendor.toolkit.release_package for vendor in vendors())]
        pins = [spec for spec in self._output.host_specs if spec_name(spec) in pinning]
        if python := self._output.variant.get("python"):
            pins.append(f"python {str(python).split()[0].rstrip('.*')}.*")
        if self._build.cuda:
            pins.append(f"{driver_vendor().toolkit.release_package} {self._build.cuda}.*")
        return pins

    def _specs(self, section: str) -> Sequence[str]:
        if section == "run":  # not those of its tests
            listed = (self._output.recipe.get("requirements") or {}).get("run") or ()
            return [spec for spec in listed if isinstance(spec, str)]
        return self._output.host_specs if section == "host" else self._output.build_specs

    def _spec(self, provider: Provider, kind: str) -> str:
        """Return the requirement to add. A shared library's package is held to its major version.

        A toolkit's library needs no such bound, because the variant already fixes its release.
        """
        major = provider.version.partition(".")[0]
        if kind != "soname" or provider.backend or not major.isdecimal():
            return provider.package
        series = major if major != "0" else ".".join(provider.version.split(".")[:2])
        return f"{provider.package} {series}.*"

    def _adding(self, section: str, specs: Sequence[str], backend: str) -> Edit:
        same_name = (one for one in self._plan.builds if one.output.name == self._output.name)
        everywhere = all(_backend(one) == backend for one in same_name)
        torch_build = vendor_of(self._backend).toolkit.torch_build if self._backend else ""

        def change(text: str) -> str:
            for spec in specs:
                text = self._recipe(text).with_requirement(section, spec, backend, everywhere)
            if "pytorch" in specs and torch_build:  # or the solver may take the CPU build
                for part in dict.fromkeys((section, "run")):
                    spec = f"pytorch * {torch_build}*"
                    text = self._recipe(text).with_requirement(part, spec, self._backend, everywhere=False)
            return text

        return Edit(self._build.recipe, change)

    def _recipe(self, text: str) -> RecipeText:
        return RecipeText(text, self._output.name, self._build.recipe.name == "meta.yaml")

    def _old_cmake(self) -> Remedy:
        problem = "CMake 4 refuses the project's cmake_minimum_required"
        edit = Edit(
            self._build.recipe,
            lambda text: self._recipe(text).with_variable("CMAKE_POLICY_VERSION_MINIMUM", "3.5"),
        )
        try:
            edit.change(self._build.inputs.recipe_text)
        except CannotEdit:
            return Remedy(problem, "add cmake <4 to build", self._adding("build", ["cmake <4"], ""))
        return Remedy(problem, "set CMAKE_POLICY_VERSION_MINIMUM=3.5 for the build script", edit)

    def _with_flag(self, problem: str, flag: str) -> Remedy:
        """Only the wrapper that `init` writes can give a flag to every compile."""
        wrapper = self._build.recipe.with_name("compiler.sh")
        if not wrapper.is_file() or b"EXTRA_FLAGS" not in wrapper.read_bytes():
            return Remedy(problem, f"give the compiler {flag} in the build script")
        edit = Edit(self._build.recipe, lambda text: self._recipe(text).with_word_added("EXTRA_FLAGS", flag))
        return Remedy(problem, f"add {flag} to EXTRA_FLAGS", edit)

    def _renamed(self, name: str) -> Remedy | None:
        """Return a remedy if the name is pip's, or if only the version is lacking."""
        problem = f"{self._channels} has no {name} that fits"
        try:
            provider = self._find("pypi", name)
        except GpuforgeError:
            provider = None
        if provider is None:
            return None
        if provider.package == name:
            return Remedy(problem, f"loosen that requirement; the newest that fits is {provider.version}")
        edit = Edit(
            self._build.recipe, lambda text: self._recipe(text).with_package_renamed(name, provider.package)
        )
        return Remedy(
            problem, f"call it {provider.package}, which has {provider.file.partition('-info')[0]}-info", edit
        )

    def _without_network(self, address: str) -> Remedy:
        """Return advice only, since a person must decide what to trust a download with."""
        problem = (
            f"the build wanted the network, for {address}" if address else "the build wanted the network"
        )
        action = "add that download to the recipe's sources with its checksum, or take it from a package"
        if self._plan.project.sandbox:
            problem += ", and the sandbox has none"
            action += f"; or else set sandbox = false in {SETTINGS}"
        names = [part.removesuffix(".git") for part in address.split("/")[3:]]
        if known := next(filter(None, (known_provider("repository", name) for name in names)), None):
            return Remedy(problem, f"add {known.name} to host, and tell the project to use it; or {action}")
        return Remedy(problem, action)

    def _instead_of_download(self, cause: Cause) -> Remedy:
        name, _, address, _, revision = cause.name.split(" ", 4)
        problem = f"FetchContent would download {name}"
        known = known_provider("repository", name)
        release = re.fullmatch(r"'v?(\d+\.\d+)[.\d]*", revision)
        package = known.provides["cmake"][0] if known else name
        remedy = self._provided(problem, ["cmake"], package, False, release[1] if release else "")
        if remedy.edit:
            return remedy
        return Remedy(
            f"{problem}, and no package stands in for it", fetch_advice(name, address, revision.strip("'"))
        )


def _flag_for(cause: Cause) -> tuple[str, str]:
    """Return what is wrong with code that was written for other compilers, and the flag that bridges it."""
    name = cause.name
    if cause.kind == "warning":
        return f"this compiler stops at the warning -W{name}", f"-Wno-error={name}"
    if cause.kind == "standard":
        return f"a header needs C++{name}", f"-std=c++{name}"
    if cause.kind == "old-standard":
        return "the GPU compiler cannot read this gcc's headers as C++11", "-std=c++17"
    if cause.kind == "glibc":
        library = "rt" if name == "shm" else name
        return f"the code needs lib{library}, which only glibc 2.34 made part of libc", f"-l{library}"
    header = "cstdint" if name.endswith("_t") else "cfloat" if name.isupper() else name
    return f"the code uses <{header}> without including it", f"--include={header}"


def _backend(build: Build) -> str:
    """Return the back end whose toolkit the build uses, or nothing."""
    names = [spec_name(spec) for spec in (*build.output.build_specs, *build.output.host_specs)]
    for vendor in vendors():
        toolkit = vendor.toolkit
        is_on = build.output.variant.get(toolkit.version_keys[0], OFF) != OFF or (
            vendor.driver and build.cuda
        )
        if is_on or any(name.startswith(toolkit.package_prefix) for name in names):
            return vendor.backend
    return ""
