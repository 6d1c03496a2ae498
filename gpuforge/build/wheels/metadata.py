"""A wheel's name, tags, requirements and extras."""

import re
from email.message import Message
from email.parser import Parser
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from gpuforge.build.wheels.parts import WheelGroup, WheelSource, local_label
from gpuforge.build.wheels.requirements import (
    PYTHON_ITSELF,
    lowest_python,
    pip_bounds,
    pip_requirements,
    python_of,
)
from gpuforge.build.wheels.sources import WheelFailure
from gpuforge.conda.specs import spec_name
from gpuforge.loader.packages import TORCH
from gpuforge.plan.builds import Plan
from gpuforge.util.platforms import processor


def version_of(family: WheelGroup, part: WheelSource) -> str:
    """Return its version, with the variant's label unless the whole family is pure Python."""
    try:
        version = Version(part.artifact.version)
    except InvalidVersion:
        raise WheelFailure(part.build, f"pip cannot take the version {part.artifact.version}") from None
    if not any(one.artifact.binaries for one in family.parts):
        return str(version)
    return str(Version(f"{version}{'.' if version.local else '+'}{local_label(family.variant)}"))


def stem_of(family: WheelGroup, part: WheelSource) -> str:
    return f"{part.name.replace('-', '_')}-{version_of(family, part)}"


def tags_of(part: WheelSource) -> tuple[str, str]:
    """Return its build tag, which may be empty, and its other tags before auditwheel has checked them."""
    abi, python = part.artifact.python_abi, "py3-none"
    if abi and abi.startswith("cp") and not part.linked:
        # No installer takes an ABI tag without a platform, and pure Python has no ABI.
        python = f"py{abi[2:].removesuffix('t')}-none" if part.is_one_of_several else python
    elif abi and abi.startswith("cp"):
        python = f"{abi.removesuffix('t')}-{abi}"
    elif any(binary.python_abi for binary in part.linked):
        python = f"cp{python_of(part.build).replace('.', '')}-abi3"
    platform = f"linux_{processor(part.build.output.subdir)}" if part.linked else "any"
    return str(part.build.output.recipe["build"].get("number") or "").lstrip("0"), f"{python}-{platform}"


def pin(family: WheelGroup, part: WheelSource) -> str:
    return f"{part.name}=={version_of(family, part)}"


def extras_of(family: WheelGroup) -> dict[str, list[WheelSource]]:
    """Return the parts that each extra of the main wheel brings. Those under "" always come with it."""
    main = family.main
    optional = [part for part in family.wheels if main.name in _names_below(family, part)]
    extras = {_suffix(family, part.artifact.name): [part] for part in optional}
    for bundle in family.bundles:
        wanted = [part for part in family.parts if part.build in bundle.needs and part is not main]
        name = _suffix(family, bundle.output.name)
        if not name or not any(part.left_out for part in wanted):
            extras[name] = [part for part in wanted if part in optional]
    if with_torch := [part for part in optional if part.links_torch]:
        extras.setdefault("torch", with_torch)
    # The version names a GPU toolkit, so users expect the plugin for it.
    plugins = [part for part in optional if any(one.code for one in part.linked) and not part.links_torch]
    extras[""] = list(dict.fromkeys([*extras.get("", ()), *plugins]))
    return extras


def _names_below(family: WheelGroup, part: WheelSource) -> set[str]:
    return {one.name for one in family.with_required(part) if one is not part}


def _suffix(family: WheelGroup, name: str) -> str:
    return canonicalize_name(name).removeprefix(family.main.name).lstrip("-")


def write_metadata(plan: Plan, family: WheelGroup, part: WheelSource, info: Path) -> None:
    """Write METADATA and WHEEL into the wheel's dist-info folder, over the project's own."""
    info.mkdir(exist_ok=True)
    own = (info / "METADATA").read_text("utf-8") if part.metadata else _new_metadata(part)
    metadata = Parser().parsestr(own)
    metadata.replace_header("Version", version_of(family, part))
    if not metadata["Requires-Python"] and (python := lowest_python(part.artifact.depends)):
        metadata["Requires-Python"] = f">={python}"
    listed = metadata.get_all("Requires-Dist", [])
    declared = {canonicalize_name(Requirement(line).name) for line in listed if "extra" not in line}
    lines = [line for line in _python_requirements(plan, part) if Requirement(line).name not in declared]
    lines += [pin(family, other) for other in family.required_by(part)]
    lines += [wheel.requirement for wheel in map(family.library_wheel, part.needed) if wheel]
    lines += [_torch_requirement(plan, part)] if part.links_torch else []
    if part.name == family.main.name:
        lines += _add_extras(family, metadata)
    for line in dict.fromkeys(lines):
        metadata["Requires-Dist"] = line
    (info / "METADATA").write_text(_dumps(metadata), "utf-8")
    number, tags = tags_of(part)
    lines = ["Wheel-Version: 1.0", "Generator: gpuforge", f"Root-Is-Purelib: {str(not part.linked).lower()}"]
    lines += [f"Tag: {tags}", *([f"Build: {number}"] if number else [])]
    (info / "WHEEL").write_text("\n".join([*lines, ""]))


def _dumps(metadata: Message) -> str:
    """The email package's own writer would fold long lines, and encode text that is not ASCII."""
    headers = "".join(f"{name}: {value}\n" for name, value in metadata.raw_items())
    return f"{headers}\n{metadata.get_payload()}"


def _new_metadata(part: WheelSource) -> str:
    about = part.build.output.recipe.get("about") or {}
    fields = {"Metadata-Version": "2.1", "Name": part.name, "Version": "0"}
    fields |= {"Summary": about.get("summary", ""), "License": about.get("license", "")}
    return "".join(f"{name}: {' '.join(str(value).split())}\n" for name, value in fields.items() if value)


def _add_extras(family: WheelGroup, metadata: Message) -> list[str]:
    """Declare the extras, and return their requirements."""
    lines = []
    for extra, parts in sorted(extras_of(family).items()):
        if extra and extra not in metadata.get_all("Provides-Extra", []):
            metadata["Provides-Extra"] = extra
        lines += [pin(family, part) + (f'; extra == "{extra}"' if extra else "") for part in parts]
    return lines


def outside_specs(plan: Plan, part: WheelSource) -> list[str]:
    """Return its requirements on other people's packages, apart from Python and torch."""
    passed_over = {*plan.names, *PYTHON_ITSELF, *TORCH}
    return [spec for spec in part.artifact.depends if spec_name(spec) not in passed_over and spec[:2] != "__"]


def _python_requirements(plan: Plan, part: WheelSource) -> list[str]:
    """Return the Python projects that the recipe requires. Its torch is seen to apart."""
    torch = [spec for spec in part.artifact.depends if spec_name(spec) in TORCH and not part.links_torch]
    found = pip_requirements([*outside_specs(plan, part), *torch], part.build)
    return list(filter(None, found.values()))


def _torch_requirement(plan: Plan, part: WheelSource) -> str:
    used = plan.builder_for(part.build).dependencies(part.package)
    built_with = next((one.version for one in used if one.name in TORCH), "")
    release = ".".join(re.findall(r"\d+", built_with)[:2])
    if not release:
        raise WheelFailure(part.build, "it links torch, which is not among its host requirements")
    if "libtorch_python.so" in part.needed or any(one.torch_abi == "unstable" for one in part.linked):
        return f"torch=={release}.*"
    specs = [spec for spec in (*part.artifact.depends, *part.artifact.constrains) if spec_name(spec) in TORCH]
    floors = [bound for spec in specs for bound in pip_bounds(spec).split(",") if bound.startswith(">")]
    return f"torch{floors[0]}" if floors else f"torch>={release}"
