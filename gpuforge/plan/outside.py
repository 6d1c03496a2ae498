"""What a build depends on beyond the project's files: variables, channels, downloads and links' targets."""

import os
from collections.abc import Iterator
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
    digests: dict[str, str] = field(default_factory=dict)  # by a name that can stand in a sentence
    untracked: list[str] = field(default_factory=list)  # why no package of this build can be called fresh


def outside_inputs(build: Build) -> Outside:
    found = Outside(untracked=list(build.output.untracked))
    for name in build.output.variables:
        if name not in HOST_SETTINGS:
            # A token that is renewed gives the same package.
            if is_secret_name(name):
                found.digests[f"${name}"] = digest(name in os.environ)
            else:
                found.digests[f"${name}"] = slow_digest(os.environ.get(name), build.output.project)
    if takes_from_channels(build):
        channels = [without_secrets(channel).rstrip("/") for channel in build.channels]
        found.digests["the channel list"] = digest(channels)
    if build.inputs.project.sandbox:
        found.digests["the sandbox setting"] = "on"
        if shown := build.inputs.project.show_host_at:
            found.digests["the show_host_at setting"] = digest(shown)
    # Earlier releases could leave old objects in such packages.
    if build.uses_ccache:
        found.digests["how ccache finds objects"] = "by every preprocessing pass"
    if build.sdk:
        found.digests[SDK] = build.sdk.fingerprint
    for download in build.output.downloads:
        if not download.is_pinned:
            _add_download(found, download)
    sources = (
        {path.resolve() for path in build.inputs.sources if not path.is_symlink()}
        if build.inputs.links
        else set()
    )
    for link in build.inputs.links:
        _add_link(found, link, build.inputs.project.relative(link), sources)
    return found


def takes_from_channels(build: Build) -> bool:
    """Return whether it is built with any package that is not the project's own."""
    own = {host.output.name for host in build.against}
    names = {spec_name(spec) for spec in (*build.output.build_specs, *build.output.host_specs)}
    return bool(names - own) or any(map(takes_from_channels, build.against))


def _add_download(found: Outside, download: Download) -> None:
    address = without_secrets(download.address)
    if download.is_git:
        reference = download.reference or "HEAD"
        if commit := git.commit_of(str(download.path or download.address), reference):
            found.digests[f"{reference} of {address}"] = digest(commit)
        else:
            found.untracked.append(f"git cannot tell where {reference} of {address} is")
    elif download.path and download.path.is_file():
        found.digests[address] = digest(file_digest(download.path))
    else:
        found.untracked.append(f"{address} has no checksum")


def _add_link(found: Outside, link: Path, name: str, sources: set[Path]) -> None:
    """Record what the link leads to, apart from files that are counted as sources already."""
    paths = list(islice(_files_below(link), _MOST_LINKED_FILES + 1)) if link.is_dir() else [link]
    if len(paths) > _MOST_LINKED_FILES:
        found.untracked.append(f"the link {name} leads to over {_MOST_LINKED_FILES} files")
        return
    beyond = [path for path in paths if path.is_file() and path.resolve() not in sources]
    if beyond:
        contents = {
            os.path.relpath(path, link): [file_digest(path), bool(path.stat().st_mode & 0o100)]
            for path in beyond
        }
        found.digests[f"the target of {name}"] = digest(contents)


def _files_below(link: Path) -> Iterator[Path]:
    """Further links are followed, but into each folder only once."""
    seen = set()
    for folder, subfolders, names in os.walk(link, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
        else:
            seen.add(real)
            subfolders.sort()
            yield from (Path(folder, name) for name in names)
