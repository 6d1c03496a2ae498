"""All that `init` has decided of a recipe, and the files that follow from it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuforge.conda.specs import spec_name
from gpuforge.facts.known_packages import KnownPackage
from gpuforge.gpu.registry import vendors
from gpuforge.init.cmake import CMakeProject
from gpuforge.init.identity import Identity
from gpuforge.init.layout import Layout
from gpuforge.init.matrix import backend_of
from gpuforge.init.overrides import Overrides, overridden
from gpuforge.init.python import PYTORCH, PythonPackage
from gpuforge.init.render import helper_scripts, render
from gpuforge.init.requirements import Requirement
from gpuforge.init.switches import Setting
from gpuforge.init.upstream import Upstream
from gpuforge.probe.options import Option
from gpuforge.project import SETTINGS
from gpuforge.recipes.rust import Rust
from gpuforge.recipes.sources import Sources
from gpuforge.recipes.vendored import cmake_names

TORCHES = ("pytorch", "libtorch")
_TOOLS = {
    "cmake": ["cmake >=3.25", "ninja"],
    "meson": ["meson", "ninja", "pkg-config"],
    "autotools": ["autoconf", "automake", "libtool", "make", "pkg-config"],
    "make": ["make"],
}


@dataclass(frozen=True)
class Draft:
    """A recipe. Its mappings are by back end, with what all variants share under ""."""

    identity: Identity
    sources: Sources
    layout: Layout
    system: str  # the build system that build.sh runs itself, if any
    python: PythonPackage | None
    pythons: Sequence[str]
    torches: Sequence[str]  # the releases of --torch
    target: str  # for make
    submodules: Mapping[str, KnownPackage]  # the folder of each that a host package replaces
    driven: frozenset[str] = frozenset()  # the build systems that pip, or `system`, runs
    cmake_project: CMakeProject = CMakeProject()  # noqa: RUF009 (it is frozen)
    rust: Rust | None = None
    variants: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    requirements: Mapping[str, Sequence[Requirement]] = field(default_factory=dict)
    run: Mapping[str, Sequence[str]] = field(default_factory=dict)
    settings: Mapping[str, Sequence[Setting]] = field(default_factory=dict)
    variables: Sequence[Option] = ()  # those of the environment that the project reads, and no variant sets
    without_kernels: Mapping[str, str] = field(default_factory=dict)  # why a GPU back end has no GPU code
    overrides: Overrides = field(default_factory=dict)  # which apply as the files are written
    old_protobuf: Mapping[str, str] = field(default_factory=dict)  # pins, if its build files refuse today's
    channels: Sequence[str] = ()  # for its settings, where conda-forge is not the only one
    is_for_probe: bool = False  # it takes the CPU's torch, which is gigabytes smaller

    @property
    def backends(self) -> list[str]:
        used = set(map(backend_of, self.variants.values()))
        return [backend for backend in ("cpu", *(vendor.backend for vendor in vendors())) if backend in used]

    @property
    def names(self) -> set[str]:
        """The names of the host packages, with `mpi` for whichever MPI the variant has."""
        needs = (need for needs in self.requirements.values() for need in needs if not need.is_tool)
        return {need.name for need in needs if overridden([need.spec], self.overrides)}

    @property
    def asked_specs(self) -> list[str]:
        """All of its requirements and constraints, before any is overridden."""
        specs = [need.spec for needs in self.requirements.values() for need in needs]
        for listed in (*self.run.values(), *self._tools().values()):
            specs += listed
        return [*specs, *(self.python.constraints if self.python else ())]

    @property
    def torch(self) -> str:
        """The package of torch's that it is built against, or nothing."""
        if "libtorch" in self.names and "pytorch" not in self.names and not self.python:
            return "libtorch"
        return "" if self.names.isdisjoint(TORCHES) else "pytorch"

    @property
    def systems(self) -> frozenset[str]:
        return self.driven | {self.system}

    def files(self, folder: str = "recipe", upstream: Upstream | None = None) -> dict[str, str]:
        """Return the text of the recipe, its scripts, the variants and the settings, by path.

        The recipe comes first, since `init` writes the files in reverse.
        """
        facts = {
            **vars(self),
            **{name: getattr(self, name) for name in ("backends", "names", "torch", "systems")},
            "host": self._overridden(self._specs(is_tool=False)),
            "tools": self._overridden(self._tools()),
            "run": self._overridden(self.run),
            "python": self.python
            and replace(self.python, constraints=overridden(self.python.constraints, self.overrides)),
            "fortran": self.cmake_project.uses_fortran,
            "upstream": upstream,
            "recipe_folder": folder,
            "vendors": vendors(),
            "chosen": [vendor for vendor in vendors() if vendor.backend in self.backends],
            "certain": [name for name, keys in self.variants.items() if "variant_optional" not in keys],
            "pytorch": PYTORCH,
            "abi3": bool(self.python and self.python.abi3),
            "licence_file": os.path.relpath(
                self.sources.root / self.identity.licence_file, self.sources.top_folder
            ),
            "cmake_names": cmake_names(),
        }
        names = ["recipe.yaml", "build.sh", "toolchain.sh"]
        if "cmake" in self.systems:
            names.append("overrides.cmake")
        files = {f"{folder}/{name}": render(name, **facts) for name in names}
        rendered = "".join(files.values())
        for path in helper_scripts():
            if path.name in rendered:
                files[f"{folder}/{path.name}"] = path.read_text("utf-8")
        files |= {f"variants/{name}": render(name, **facts) for name in ("pins.yaml", "machines.toml")}
        files[SETTINGS] = render(SETTINGS, **facts)
        for name, settings in self.variants.items():
            files[f"variants/{name}.yaml"] = render("variant.yaml", settings=settings)
        return files

    def _overridden(self, specs: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        return {backend: overridden(listed, self.overrides) for backend, listed in specs.items()}

    def _specs(self, is_tool: bool) -> dict[str, list[str]]:
        """Return the specs of the host packages or of the tools. A bare name gives way to one with bounds."""
        specs: dict[str, list[str]] = {"": []}
        for backend, needs in self.requirements.items():
            for need in needs:
                if need.is_tool == is_tool and need.name not in TORCHES:
                    specs.setdefault(need.backend or backend, []).append(need.spec)
        for backend, listed in specs.items():
            bounded = {spec_name(spec) for spec in listed if " " in spec}
            shared = specs[""] if backend else ()
            specs[backend] = [spec for spec in dict.fromkeys(listed) if spec not in (*bounded, *shared)]
        return specs

    def _tools(self) -> dict[str, list[str]]:
        tools = self._specs(is_tool=True)
        systems = [self.system, *sorted(self.driven - {"meson"})]  # meson-python brings its own
        usual = [tool for system in systems for tool in _TOOLS.get(system, ())]
        return tools | {"": list(dict.fromkeys([*usual, *(["ninja"] if self.python else []), *tools[""]]))}
