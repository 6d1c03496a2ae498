"""Makes a built wheel independent of the toolchain and of the environment that it was built in."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path

from gpuforge.conda.version_ranges import release_of
from gpuforge.facts import Binary
from gpuforge.facts.built_for import FILE_NAME, BuiltFor
from gpuforge.gpu.frameworks import is_vendor_package
from gpuforge.install.inputs import installed_release
from gpuforge.install.relinking import Linked, Relinker, read_linked, site_of
from gpuforge.loader.survey import TORCH_LIBRARY
from gpuforge.pypi.wheel_file import editing_wheel
from gpuforge.toolchain import Toolchain
from gpuforge.toolchain.target import Target
from gpuforge.util.versions import show


def make_portable(
    wheel: Path,
    target: Target,
    toolchain: Toolchain,
    spec: str,
    identity: str,
    in_place: Sequence[Linked] | None = None,
) -> Path:
    """Relink the wheel's binaries, add what it then requires and what it was built for, and return it.

    An editable wheel has `in_place`, its binaries in the project's folder. Those are relinked too.
    """
    with editing_wheel(wheel, wheel.parent) as unpacked:
        tree, info = unpacked.tree, unpacked.info
        files = filter(Path.is_file, sorted(tree.rglob("*")))
        binaries = read_linked({file: _place(file.relative_to(tree), toolchain) for file in files})
        binaries += in_place or ()
        relinker = Relinker(toolchain, binaries, tree / f"{info.name.partition('-')[0]}.libs")
        for linked in binaries:
            relinker.relink(linked)
        facts = [linked.binary for linked in binaries]
        built = replace(
            _built_for(facts, target, uses_toolkit=bool(relinker.requirements)),
            source=str(Path(spec).resolve()) if spec.startswith(".") else spec,
            identity=identity,
            editable=in_place is not None,
            packages=_abi_packages(facts, relinker.linked_files, target),
            environment_libraries=tuple(sorted(relinker.environment_libraries)),
        )
        (info / FILE_NAME).write_bytes(built.dumps())
        on_torch = {"unstable": [f"torch=={built.torch}.*"], "stable": ["torch"], "": []}[built.torch_abi]
        for requirement in (*on_torch, *relinker.requirements):
            if requirement not in unpacked.metadata.get_all("Requires-Dist", []):
                unpacked.metadata["Requires-Dist"] = requirement
    return wheel


def _place(member: Path, toolchain: Toolchain) -> Path:
    """Return where an installer puts one of a wheel's files."""
    site, prefix = site_of(toolchain), toolchain.target.prefix.resolve()
    if len(member.parts) < 3 or not member.parts[0].endswith(".data"):
        return site / member
    folder = {"scripts": prefix / "bin", "data": prefix}.get(member.parts[1], site)
    return folder.joinpath(*member.parts[2:])


def _built_for(binaries: Sequence[Binary], target: Target, uses_toolkit: bool) -> BuiltFor:
    """Return those facts of the target that the binaries depend on."""
    built = BuiltFor()
    needed = {name for binary in binaries for name in binary.needed}
    if target.torch and any(map(TORCH_LIBRARY.fullmatch, needed)):
        is_unstable = "libtorch_python.so" in needed or any(
            binary.torch_abi == "unstable" for binary in binaries
        )
        built = BuiltFor(
            torch="{}.{}".format(*release_of(target.torch.version), 0),
            torch_abi="unstable" if is_unstable else "stable",
            string_abi="cxx11" if target.torch.cxx11_abi else "pre-cxx11",
        )
    has_gpu_code = any(binary.code for binary in binaries)
    if target.toolkit_release and (has_gpu_code or uses_toolkit):
        built = replace(built, backend=target.backend, toolkit=show(target.toolkit_release))
    return replace(built, architectures=tuple(map(str, target.architectures))) if has_gpu_code else built


def _abi_packages(binaries: Sequence[Binary], linked_files: set[Path], target: Target) -> dict[str, str]:
    """Return the releases of the installed packages, other than torch, whose ABI the binaries use."""
    names = set()
    if any(binary.numpy_abi for binary in binaries):
        names.add("numpy")
    if any(binary.has_xla_handlers for binary in binaries):
        names.add("jaxlib")
    if linked_files:
        for package in distributions(path=[str(folder.resolve()) for folder in target.import_path]):
            files = {Path(str(file.locate())) for file in package.files or ()}
            if files & linked_files and not is_vendor_package(package.name):
                names.add(package.name)
    return {name: installed_release(name, target) for name in sorted(names)}
