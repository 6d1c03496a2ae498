"""Reads where an installed wheel came from, in its direct_url.json (PEP 610)."""

import json
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gpuforge.facts import Artifact
from gpuforge.facts.built_for import BuiltFor, read_built_for


def direct_url(artifact: Artifact) -> str:
    """Return the address that a wheel was installed from, or nothing if it came from an index."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        origin = json.loads(Path(artifact.path, "direct_url.json").read_bytes())
        url = str(origin["url"])
        if vcs := origin.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        return f"{url}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else url
    return ""


def is_from_source(artifact: Artifact) -> bool:
    """Return whether a wheel was built from a folder or a repository, which no release may replace."""
    url = direct_url(artifact)
    return bool(url) and not url.endswith(".whl")


def source_of(artifact: Artifact) -> str:
    """Return the folder, repository or archive that an installed wheel was built from, if recorded."""
    if not artifact.environment:
        return ""
    address = direct_url(artifact)
    if not is_from_source(artifact):
        # A saved wheel is installed from a folder of wheels, and only gpuforge's record knows its repository.
        recorded = (read_built_for(Path(artifact.path)) or BuiltFor()).source
        return recorded if recorded.startswith("git+") else ""
    is_path = address.startswith("file:") and "#" not in address
    return unquote(urlsplit(address).path) if is_path else address
