"""Reads where an installed wheel came from, in its direct_url.json (PEP 610)."""

import json
from contextlib import suppress
from pathlib import Path

from gpuforge.facts import Artifact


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
