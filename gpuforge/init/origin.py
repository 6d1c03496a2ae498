"""Where this gpuforge came from, so that a project's pixi.toml can ask for the same one."""

import json
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import gpuforge
from gpuforge.util.text import without_secrets


@dataclass(frozen=True)
class Origin:
    kind: str  # channel, or one of pixi's keys for a Python package: git, url, path, version
    place: str
    revision: str = ""

    @property
    def local(self) -> bool:
        return self.place.startswith(("/", "file:"))


def find_origin() -> Origin:
    """Return where this gpuforge was installed from: a checkout, a conda channel, or pip's source."""
    folder = Path(gpuforge.__file__).parent.parent
    if (folder / "pyproject.toml").exists():
        return Origin("path", str(folder))
    for path in Path(sys.prefix, "conda-meta").glob("gpuforge-[0-9]*.json"):
        record = json.loads(path.read_bytes())
        return Origin("channel", without_secrets(record["url"].rsplit("/", 2)[0]), record["version"])
    installed = metadata.distribution("gpuforge")
    if not (direct := json.loads(installed.read_text("direct_url.json") or "{}")):
        return Origin("version", f"=={installed.version}")
    if "vcs_info" in direct:
        return Origin("git", without_secrets(direct["url"]), direct["vcs_info"]["commit_id"])
    url = urlsplit(direct["url"])
    if url.scheme == "file":
        return Origin("path", url2pathname(url.path))
    return Origin("url", without_secrets(direct["url"]))
