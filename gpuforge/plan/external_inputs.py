"""What a build depends on beyond the project's files: variables, channels, downloads and links' targets."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from gpuforge.builders import Download
from gpuforge.builders.environment import HOST_SETTINGS
from gpuforge.conda.specs import spec_name
from gpuforge.plan.builds import Build
from gpuforge.util import git
from gpuforge.util.digest import digest, file_digest, slow_digest
from gpuforge.util.secrets import is_secret_name
from gpuforge.util.text import without_secrets

_MOST_LINKED_FILES = 20_000

SDK = "the SDK"  # its key in a build record


@dataclass
class Outside:
    """The inputs of a build that are not files of the project."""

    digests: dict[str, str] = field(default_factory=dict)  # by a name that can stand in a sentence
    untracked: list[str] = field(default_factory=list)  # why no package of this build can be called fresh


def with_recorded_sdk(
    build: Build, digests: Mapping[str, str], recorded: Mapping[str, str] | None
) -> dict[str, str]:
    """Return the digests with the recorded one for an absent SDK, so that a machine with none can publish."""
    is_absent = build.sdk and build.sdk.absence
    return {**digests, **({SDK: (recorded or {}).get(SDK, "")} if is_absent else {})}


def outside_inputs(build: Build) -> Outside:
    """Return the build's other inputs as they are now. Build records hold these keys and digests."""
    outside = Outside(untracked=list(build.output.untracked))
    for name in build.output.variables:
        if name not in HOST_SETTINGS:
            # A token that is renewed gives the same package.
            if is_secret_name(name):
                outside.digests[f"${name}"] = digest(name in os.environ)
            else:
                outside.digests[f"${name}"] = slow_digest(os.environ.get(name), build.output.project)
    if takes_from_channels(build):
        channels = [without_secrets(channel).rstrip("/") for channel in build.channels]
        outside.digests["the channel list"] = digest(channels)
    if build.inputs.project.sandbox:
        outside.digests["the sandbox setting"] = "on"
        if shown := build.inputs.project.show_host_at:
            outside.digests["the show_host_at setting"] = digest(shown)
    # Earlier releases could leave old objects in such packages.
    if build.uses_ccache:
        outside.digests["how ccache finds objects"] = "by every preprocessing pass"
    if build.sdk:
        outside.digests[SDK] = build.sdk.fingerprint
    for download in build.output.downloads:
        if not download.is_pinned:
            _add_download(outside, download)
    if links := build.inputs.links:
        sources = {path.resolve() for path in build.inputs.sources if not path.is_symlink()}
        for link in links:
            _add_link(outside, link, build.inputs.project.relative(link), sources)
    return outside


def takes_from_channels(build: Build) -> bool:
    """Return whether it is built with any package that is not the project's own."""
    own_names = {host.output.name for host in build.against}
    names = {spec_name(spec) for spec in (*build.output.build_specs, *build.output.host_specs)}
    return bool(names - own_names) or any(map(takes_from_channels, build.against))


def _add_download(outside: Outside, download: Download) -> None:
    """Record the present state of a download that is not pinned, or why that cannot be known."""
    address = without_secrets(download.address)
    if download.is_git:
        reference = download.reference or "HEAD"
        if commit := git.commit_of(str(download.path or download.address), reference):
            outside.digests[f"{reference} of {address}"] = digest(commit)
        else:
            outside.untracked.append(f"git cannot tell where {reference} of {address} is")
    elif download.path and download.path.is_file():
        outside.digests[address] = digest(file_digest(download.path))
    else:
        outside.untracked.append(f"{address} has no checksum")


def _add_link(outside: Outside, link: Path, name: str, sources: set[Path]) -> None:
    """Record what the link leads to, apart from files that are counted as sources already."""
    paths = list(islice(_files_below(link), _MOST_LINKED_FILES + 1)) if link.is_dir() else [link]
    if len(paths) > _MOST_LINKED_FILES:
        outside.untracked.append(f"the link {name} leads to over {_MOST_LINKED_FILES} files")
        return
    beyond = [path for path in paths if path.is_file() and path.resolve() not in sources]
    if beyond:
        contents = {
            os.path.relpath(path, link): [file_digest(path), bool(path.stat().st_mode & 0o100)]
            for path in beyond
        }
        outside.digests[f"the target of {name}"] = digest(contents)


def _files_below(link: Path) -> Iterator[Path]:
    """Yield the files below a link. Further links are followed, but into each folder only once."""
    seen = set()
    for folder, subfolders, names in os.walk(link, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
        else:
            seen.add(real)
            subfolders.sort()
            yield from (Path(folder, name) for name in names)
