"""A failed build, with what its remedies need to know and the edits of its recipe that they share."""

import shlex
from collections.abc import Callable, Sequence

from gpuforge.conda.channel_names import show_channels
from gpuforge.conda.specs import spec_name
from gpuforge.fix.remedy import Edit
from gpuforge.fix.search import Provider, find_provider
from gpuforge.gpu.registry import driver_vendor, vendor_of, vendors
from gpuforge.plan.builds import Build, Plan
from gpuforge.project import RECIPE, init_record
from gpuforge.recipes.recipe_edits import RecipeText
from gpuforge.variants.files import OFF


class FailedBuild:
    def __init__(self, plan: Plan, build: Build) -> None:
        self.plan, self.project, self.build = plan, plan.project, build
        self.backend = _backend(build)
        self.toolkit = vendor_of(self.backend).toolkit if self.backend else None
        self.channel_names = show_channels(build.channels)

    def specs(self, section: str) -> Sequence[str]:
        """Return the output's requirements in build, host or run, without those of its tests."""
        output = self.build.output
        if section == "run":
            return output.run_requirements
        return output.host_specs if section == "host" else output.build_specs

    def requires(self, section: str, package: str) -> bool:
        return package in map(spec_name, self.specs(section))

    def pins(self) -> list[str]:
        """Return the variant's Python and toolkit, beside which any other package must install."""
        pinning = ["python", *(vendor.toolkit.release_package for vendor in vendors())]
        pins = [spec for spec in self.specs("host") if spec_name(spec) in pinning]
        if python := self.build.output.variant.get("python"):
            pins.append(f"python {str(python).split()[0].rstrip('.*')}.*")
        if self.build.cuda:
            pins.append(f"{driver_vendor().toolkit.release_package} {self.build.cuda}.*")
        return pins

    def provider(self, kind: str, name: str, series: str = "") -> Provider | None:
        """Return the package in the build's channels that has a header, a library or the like."""
        return find_provider(kind, name, self.build.channels, self.build.output.subdir, self.pins(), series)

    def update_command(self, *flags: str) -> str:
        """Return the command that drafts the recipe again, or nothing if `init` did not write it."""
        folder = self.project.relative(self.build.recipe.parent)
        if not (self.project.root / init_record(folder)).is_file():
            return ""
        named = () if folder == RECIPE.parent.name else ("--recipe", folder)
        return shlex.join(["gpuforge", "init", "--update", *named, *flags])

    def editing(self, change: Callable[[RecipeText], str]) -> Edit:
        """Return the edit that makes one change to the build's output in its recipe."""
        return Edit(self.build.recipe, lambda text: change(self._recipe(text)))

    def adding(self, section: str, specs: Sequence[str], backend: str = "") -> Edit:
        """Return the edit that adds requirements, for all variants or for those of one back end."""
        builds = [build for build in self.plan.builds if build.output.name == self.build.output.name]
        everywhere = all(_backend(build) == backend for build in builds)
        torch_build = self.toolkit.torch_build if self.toolkit else ""

        def change(text: str) -> str:
            for spec in specs:
                text = self._recipe(text).with_requirement(section, spec, backend, everywhere)
            if "pytorch" in specs and torch_build:  # or the solver may take the CPU build
                for part in dict.fromkeys((section, "run")):
                    spec = f"pytorch * {torch_build}*"
                    text = self._recipe(text).with_requirement(part, spec, self.backend, everywhere=False)
            return text

        return Edit(self.build.recipe, change)

    def _recipe(self, text: str) -> RecipeText:
        return RecipeText(text, self.build.output.name, self.build.recipe.name == "meta.yaml")


def _backend(build: Build) -> str:
    """Return the back end whose toolkit the build uses, or nothing."""
    names = [spec_name(spec) for spec in (*build.output.build_specs, *build.output.host_specs)]
    for vendor in vendors():
        toolkit = vendor.toolkit
        is_on = build.output.variant.get(toolkit.version_keys[0], OFF) != OFF
        is_required = any(name.startswith(toolkit.package_prefix) for name in names)
        if is_on or is_required or (vendor.driver and build.cuda):
            return vendor.backend
    return ""
