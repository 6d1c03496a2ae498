"""Finalizes a new package: removes credentials, and adds the build record and a bill of materials."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, astuple, replace
from pathlib import Path

from gpuforge.build.metadata import INDEX, normalize_metadata, timestamp_for
from gpuforge.builders import Dependency
from gpuforge.conda import sbom
from gpuforge.conda.build_record import BuildRecord
from gpuforge.conda.contents import change_info, rewrite, search
from gpuforge.conda.package import RECORD_KEY, read_info
from gpuforge.facts import Artifact, SdkNeed
from gpuforge.facts.metadata import SDK_FILE
from gpuforge.gpu.registry import vendors
from gpuforge.loader.manylinux import is_manylinux
from gpuforge.plan.builds import Build
from gpuforge.util import secrets
from gpuforge.variants.sdk import Sdk

# What the builders write of their own. The other files in info/ are the project's, such as its tests.
_METADATA = re.compile(r"info/((about|hash_input)\.json|git|recipe/[^/]*\.yaml(\.template)?)")
_FILES_WITH_URLS = (
    "about.json",
    "git",
    "recipe/rendered_recipe.yaml",
    "recipe/variant_config.yaml",
    "recipe/meta.yaml",
)
_TOKEN_IN_CHANNEL = re.compile(r"https?://\S+/t/(?!\*+/)[^/\s]+/")
# The compilers' runtimes, by how the names of their packages start, with some bytes that only they hold.
_STATIC_RUNTIMES = {
    "libstdcxx-devel": b"terminate called after throwing an instance of '",
    "libgomp": b"GOMP_SPINCOUNT",
    "libgfortran": b"GFORTRAN_UNBUFFERED_PRECONNECTED",
}


def finalize(
    build: Build,
    artifact: Artifact,
    record: BuildRecord,
    dependencies: Sequence[Dependency],
    own_names: Collection[str],
) -> None:
    """Rewrite the package's info/. `own_names` are the packages that came from the project's channel."""
    ingredients = [
        _sbom_entry(dependency, dependency.name in own_names)
        for dependency in sorted(dependencies, key=astuple)
    ]
    for name, files in _static_copies(artifact).items():
        _mark_linked(ingredients, name, files)
    timestamp = timestamp_for([int(dependency.timestamp or 0) for dependency in dependencies])

    def change(files: dict[str, bytes]) -> None:
        about = json.loads(files["info/about.json"])
        about["extra"] = {**(about.get("extra") or {}), RECORD_KEY: record.dumps()}
        files["info/about.json"] = json.dumps(about).encode()
        normalize_metadata(files, build.private_values, timestamp, build.inputs.unshipped)
        # Installers go by these two, so a credential there must stop the package.
        for name in files.keys() - {INDEX, "info/paths.json"}:
            files[name] = _without_credentials(name, files[name])
        files[f"info/{sbom.FILE}"] = sbom.make_sbom(json.loads(files[INDEX]), ingredients)
        if artifact.sdk:
            files[SDK_FILE] = json.dumps(asdict(artifact.sdk), indent=2).encode()

    rewrite(Path(artifact.path), change_info(change))


def sdk_need_of(artifact: Artifact, sdk: Sdk | None) -> SdkNeed | None:
    """Return what the package needs of the SDK that it was built with."""
    if not sdk or not artifact.binaries:
        return None
    needed = {name for binary in artifact.binaries for name in binary.needed}
    own = {Path(name).name for name in artifact.members}
    libraries = sorted(name for name in (needed & sdk.libraries) - own if not is_manylinux(name))
    return SdkNeed(sdk.variant, sdk.version, tuple(libraries), tuple(sdk.run_paths))


def files_with_credentials(package: Path) -> list[str]:
    """Return the package's files that hold a known credential, and its metadata that has one in any URL."""
    needles = [secret.encode() for secret in secrets.known()]
    leaks: set[str] = set()
    for part in ("info", "pkg"):
        leaks.update(*search(package, part, needles).values())
    info = {} if package.suffix == ".whl" else read_info(package, _FILES_WITH_URLS)
    for name, content in info.items():
        if _without_credentials(f"info/{name}", content) != content:
            leaks.add(f"info/{name}")
    channels = json.loads(info.get("about.json", "{}")).get("channels") or ()
    if any(_TOKEN_IN_CHANNEL.match(f"{channel}/") for channel in channels):
        leaks.add("info/about.json")
    return sorted(map(secrets.redact, leaks))


def _without_credentials(name: str, content: bytes) -> bytes:
    clean = secrets.redact if _METADATA.fullmatch(name) else secrets.without_known
    return clean(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _sbom_entry(package: Dependency, is_own: bool) -> sbom.Ingredient:
    """Return a build dependency's entry in the bill of materials.

    The project's own packages get no checksum, which changes with each rebuild. Build records track those.
    """
    return sbom.Ingredient(
        package.name,
        package.version,
        package.build,
        package.subdir,
        sha256="" if is_own else package.sha256,
        license=package.license,
        is_local=package.url.startswith("file:") and not is_own,
    )


def _static_copies(artifact: Artifact) -> Mapping[str, tuple[str, ...]]:
    """Return the binaries that hold a copy of each runtime."""
    binaries = {binary.path for binary in artifact.binaries}
    runtimes = dict(_STATIC_RUNTIMES)
    for vendor in vendors():
        runtimes |= vendor.toolkit.static_runtimes
    files_by_mark = search(Path(artifact.path), "pkg", list(runtimes.values())) if binaries else {}
    copies = {
        name: tuple(sorted(binaries.intersection(files_by_mark.get(mark, ()))))
        for name, mark in runtimes.items()
    }
    return {name: files for name, files in copies.items() if files}


def _mark_linked(ingredients: list[sbom.Ingredient], name: str, files: tuple[str, ...]) -> None:
    """Note in the bill of materials that the named runtime is statically linked into the files.

    A runtime that came from no package, as from the machine's toolkit, is listed with no version.
    """
    providers = [index for index, ingredient in enumerate(ingredients) if ingredient.name.startswith(name)]
    for index in providers:
        ingredients[index] = replace(ingredients[index], linked_into=files)
    if not providers:
        ingredients.append(sbom.Ingredient(name, "", "", linked_into=files))
