"""A wheel's name, tags, requirements and extras."""

from email.message import Message
from email.parser import Parser
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuforge.build.wheels.groups import WheelGroup, WheelSource, local_label
from gpuforge.build.wheels.rebuilding import WheelFailure
from gpuforge.build.wheels.requirements import PYTHON_ITSELF, pip_requirements
from gpuforge.conda.specs import pip_bounds, spec_name
from gpuforge.conda.version_ranges import lowest_python
from gpuforge.loader.packages import TORCH
from gpuforge.plan.builds import Plan
from gpuforge.plan.torches import python_of
from gpuforge.pypi.wheel_file import metadata_text
from gpuforge.util.platforms import processor


def version_of(group: WheelGroup, source: WheelSource) -> str:
    """Return the wheel's version, with its toolkit and torch unless the whole group is pure Python."""
    try:
        version = Version(source.artifact.version)
    except InvalidVersion:
        raise WheelFailure(source.build, f"pip cannot take the version {source.artifact.version}") from None
    if not any(member.artifact.binaries for member in group.sources):
        return str(version)
    label = local_label(group.variant) + (f".torch{source.only_torch}" if source.only_torch else "")
    return str(Version(f"{version}{'.' if version.local else '+'}{label}"))


def stem_of(group: WheelGroup, source: WheelSource) -> str:
    """Return NAME-VERSION, as the wheel's file name starts."""
    return f"{source.name.replace('-', '_')}-{version_of(group, source)}"


def tags_of(source: WheelSource) -> tuple[str, str]:
    """Return the wheel's build tag, which may be empty, and its other tags before auditwheel has run."""
    abi = source.artifact.python_abi
    python = "py3-none"
    if abi and abi.startswith("cp") and not source.linked:
        # No installer takes an ABI tag without a platform, and pure Python has no ABI.
        if source.has_other_pythons:
            python = f"py{abi[2:].removesuffix('t')}-none"
    elif abi and abi.startswith("cp"):
        python = f"{abi.removesuffix('t')}-{abi}"
    elif any(binary.python_abi for binary in source.linked):
        python = f"cp{python_of(source.build).replace('.', '')}-abi3"
    platform = f"linux_{processor(source.build.output.subdir)}" if source.linked else "any"
    build_tag = str(source.build.output.recipe["build"].get("number") or "").lstrip("0")
    return build_tag, f"{python}-{platform}"


def pin(group: WheelGroup, source: WheelSource) -> str:
    """Return the exact requirement on the source's wheel, such as mylib==1.0+cu129."""
    return f"{source.name}=={version_of(group, source)}"


def pin_for(user: WheelSource, group: WheelGroup, source: WheelSource) -> str:
    """Return `user`'s requirement on the source. One that serves any torch leaves that to the installer."""
    if source.only_torch in ("", user.only_torch):
        return pin(group, source)
    return f"{source.name}=={Version(version_of(group, source)).public}"


def extras_of(group: WheelGroup) -> dict[str, list[WheelSource]]:
    """Return the wheels that each extra of the main wheel requires. The key "" is for no extra."""
    main = group.main
    optional = [source for source in group.wheels if main.name in _required_names(group, source)]
    extras = {_extra_name(group, source.artifact.name): [source] for source in optional}
    for bundle in group.bundles:
        wanted = [source for source in group.sources if source.build in bundle.needs and source is not main]
        name = _extra_name(group, bundle.output.name)
        if not name or not any(source.left_out for source in wanted):
            extras[name] = [source for source in wanted if source in optional]
    if with_torch := [source for source in optional if source.links_torch]:
        extras.setdefault("torch", with_torch)
    # The version names a GPU toolkit, so users expect the plugin for it.
    plugins = [
        source
        for source in optional
        if any(binary.code for binary in source.linked) and not source.links_torch
    ]
    extras[""] = list(dict.fromkeys([*extras.get("", ()), *plugins]))
    return extras


def _required_names(group: WheelGroup, source: WheelSource) -> set[str]:
    return {required.name for required in group.with_required(source) if required is not source}


def _extra_name(group: WheelGroup, name: str) -> str:
    """Return the name of the extra that stands for a package: cuda for NAME-cuda."""
    return canonicalize_name(name).removeprefix(group.main.name).lstrip("-")


def write_metadata(plan: Plan, group: WheelGroup, source: WheelSource, info: Path) -> None:
    """Write METADATA and WHEEL into the wheel's dist-info folder, over the project's own."""
    info.mkdir(exist_ok=True)
    text = (info / "METADATA").read_text("utf-8") if source.metadata else _new_metadata(source)
    metadata = Parser().parsestr(text)
    metadata.replace_header("Version", version_of(group, source))
    if not metadata["Requires-Python"] and (python := lowest_python(source.artifact.depends)):
        metadata["Requires-Python"] = f">={python}"
    listed = metadata.get_all("Requires-Dist", [])
    declared = {canonicalize_name(Requirement(line).name) for line in listed if "extra" not in line}
    lines = [line for line in _python_requirements(plan, source) if Requirement(line).name not in declared]
    lines += [pin_for(source, group, required) for required in group.requirements_of(source)]
    lines += [wheel.requirement for wheel in map(group.library_wheel, source.needed) if wheel]
    if source.links_torch:
        lines.append(f"torch{torch_bounds(source)}")
    if source.name == group.main.name:
        lines += _add_extras(group, source, metadata)
    for line in dict.fromkeys(lines):
        metadata["Requires-Dist"] = line
    (info / "METADATA").write_text(metadata_text(metadata), "utf-8")
    number, tags = tags_of(source)
    lines = ["Wheel-Version: 1.0", "Generator: gpuforge"]
    lines += [f"Root-Is-Purelib: {str(not source.linked).lower()}", f"Tag: {tags}"]
    if number:
        lines.append(f"Build: {number}")
    (info / "WHEEL").write_text("\n".join([*lines, ""]))


def _new_metadata(source: WheelSource) -> str:
    """Return a METADATA for a package that is no Python project, from its recipe."""
    about = source.build.output.recipe.get("about") or {}
    fields = {"Metadata-Version": "2.1", "Name": source.name, "Version": "0"}
    fields |= {"Summary": about.get("summary", ""), "License": about.get("license", "")}
    return "".join(f"{name}: {' '.join(str(value).split())}\n" for name, value in fields.items() if value)


def _add_extras(group: WheelGroup, main: WheelSource, metadata: Message) -> list[str]:
    """Declare the extras, and return their requirements."""
    lines = []
    for extra, sources in sorted(extras_of(group).items()):
        if extra and extra not in metadata.get_all("Provides-Extra", []):
            metadata["Provides-Extra"] = extra
        marker = f'; extra == "{extra}"' if extra else ""
        lines += [pin_for(main, group, source) + marker for source in sources]
    return lines


def outside_specs(plan: Plan, source: WheelSource) -> list[str]:
    """Return the package's requirements on other people's packages, apart from Python and torch."""
    skipped = {*plan.names, *PYTHON_ITSELF, *TORCH}
    return [
        spec
        for spec in source.artifact.depends
        if spec_name(spec) not in skipped and not spec.startswith("__")
    ]


def _python_requirements(plan: Plan, source: WheelSource) -> list[str]:
    """Return pip's requirements for the recipe's Python dependencies, except a torch that it links."""
    torch = [spec for spec in source.artifact.depends if spec_name(spec) in TORCH and not source.links_torch]
    for_pip = pip_requirements([*outside_specs(plan, source), *torch], source.build)
    return list(filter(None, for_pip.values()))


def linked_torch(plan: Plan, source: WheelSource) -> str:
    """Return the release of the torch that the source links, such as 2.10, or nothing if it links none."""
    if not source.links_torch:
        return ""
    for package in plan.builder_for(source.build).dependencies(source.package):
        if package.name in TORCH:
            return "{}.{}".format(*Version(package.version).release, 0)
    raise WheelFailure(source.build, "it links torch, which is not among its host requirements")


def torch_bounds(source: WheelSource) -> SpecifierSet:
    """Return the torches that a wheel allows: one release, or for the stable ABI the recipe's range."""
    if source.only_torch:
        return SpecifierSet(f"=={source.only_torch}.*")

    def bounds_in(*specs: str) -> list[str]:
        on_torch = [pip_bounds(spec) for spec in specs if spec_name(spec) in TORCH]
        return [bound for bounds in on_torch for bound in bounds.split(",") if bound]

    artifact = source.artifact
    floors = [bound for bound in bounds_in(*artifact.depends, *artifact.constrains) if bound.startswith(">")]
    # The package's own upper bound may be torch's run export, which is meant for the unstable ABI.
    written = bounds_in(*source.build.output.run_requirements, *artifact.constrains)
    limits = [bound for bound in written if not bound.startswith(">")]
    return SpecifierSet(",".join([floors[0] if floors else f">={source.torch_release}", *limits]))
