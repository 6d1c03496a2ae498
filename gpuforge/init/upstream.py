"""Someone else's release, as a recipe's `source` names it."""

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from gpuforge.init.identity import Identity
from gpuforge.init.render import recipe_text
from gpuforge.pypi.fetch import Release


@dataclass(frozen=True)
class Upstream(Release):
    """A fetched release, with what its recipe adds."""

    maintainer: str = ""  # of the recipe
    has_fetched: bool = False  # whether the recipe's project has a fetched/ folder for it

    def with_fetched(self, project: Path) -> "Upstream":
        """Copy the project's fetched/ into the release, so that the probe sees what a build will.

        That folder holds what was downloaded ahead of the build, such as crates.
        """
        if not (project / "fetched").is_dir():
            return self
        copy = self.folder / "fetched"
        for path in [copy] if copy.is_symlink() else list(copy.rglob("*")):
            if path.is_symlink():  # the release's own, which could lead out of it
                path.unlink()
        skipped = shutil.ignore_patterns(".git")
        shutil.copytree(project / "fetched", copy, symlinks=True, ignore=skipped, dirs_exist_ok=True)
        # A build gets these files whatever the release's .gitignore says.
        (copy / ".condapackageignore").unlink(missing_ok=True)
        (copy / ".condapackageignore").write_text("!*\n", "utf-8")
        return replace(self, has_fetched=True)

    def source(self, version: str) -> dict[str, str]:
        """Return the keys of the recipe's `source`, with each value as YAML."""
        if self.sha256:
            server = self.url.partition(urlsplit(self.url).path)[0]
            url = _templated(server, self.url.removeprefix(server), version)
            return {"url": url, "sha256": f'"{self.sha256}"'}
        if self.tag:
            return {"git": recipe_text(self.url), "tag": _templated("", self.tag, version)}
        return {"git": recipe_text(self.url), "rev": f'"{self.commit}"'}

    def completed(self, identity: Identity) -> Identity:
        """Return the identity with the release's version, and with all that conda-smithy's linter needs."""
        if self.version and self.version != identity.version:
            identity = replace(identity, version=self.version, version_file="")
        licence = re.sub(r"(?i) licen[sc]e\b", "", identity.licence)
        if not licence and identity.licence_file:
            licence = f"LicenseRef-{identity.name.replace('_', '-')}"
        return replace(
            identity,
            licence=licence,
            summary=identity.summary or f"Builds of {identity.name}",
            homepage=identity.homepage or re.sub(r"/(archive|releases)/.*|\.git$", "", self.url),
        )


def _templated(start: str, rest: str, version: str) -> str:
    """Return two texts as one YAML value, with the recipe's `version` wherever the second has the version."""
    if "{" in start + rest:
        return recipe_text(start + rest)
    mark = "VERSION\N{SECTION SIGN}"
    marked = re.sub(rf"(?<![\d.]){re.escape(version)}(?!\.?\d)", mark, rest)
    return recipe_text(start + marked).replace(mark, "${{ version }}")
