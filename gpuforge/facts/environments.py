"""Reads the packages that conda and pip have installed in an environment."""

import csv
import json
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from gpuforge.facts import NEVER_BINARY, Artifact, editable, metadata
from gpuforge.facts.members import read_members
from gpuforge.util.digest import as_in_record, file_digest


def is_environment(path: Path) -> bool:
    return (path / "conda-meta").is_dir() or (path / "pyvenv.cfg").is_file()


def outside_folders(prefix: Path) -> dict[Path, str]:
    """Return the folders that Python searches before the environment, each with a command that drops it."""
    entries = list(filter(None, os.environ.get("PYTHONPATH", "").split(":")))
    folders = {}
    for entry in entries:
        rest = ":".join(other for other in entries if other != entry)
        command = f"export PYTHONPATH={shlex.quote(rest)}" if rest else "unset PYTHONPATH"
        folders[Path(os.path.realpath(entry))] = command
    sites = site_folders(prefix)
    # What `pip install --user` has put there hides a conda environment's packages, but not a virtual one's.
    if sites and not (prefix / "pyvenv.cfg").is_file() and not os.environ.get("PYTHONNOUSERSITE"):
        base = os.path.realpath(os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local"))  # noqa: PTH111, as it raises nothing
        user_site = Path(base, "lib", sites[0].parent.name, "site-packages")
        folders.setdefault(user_site, "export PYTHONNOUSERSITE=1")
    return {folder: command for folder, command in folders.items() if folder not in sites}


def importable_packages(
    prefix: Path, with_binaries: bool = True, without: Path | None = None
) -> list[Artifact]:
    """Return the packages that the environment's Python finds if it is started from this shell.

    `without` is one of the `outside_folders`, which is then not searched.
    """
    before = [folder for folder in outside_folders(prefix) if folder != without]
    skipped = (*NEVER_BINARY, ".a")
    return list(read_environment(prefix, lambda name: with_binaries and not name.endswith(skipped), before))


def read_environment(
    prefix: Path,
    wanted: Callable[[str], bool] = lambda name: True,
    before: Sequence[Path] = (),
    lazily: bool = False,
) -> Iterator[Artifact]:
    """Yield conda's packages, then pip's, then the compiled ones that only lie on Python's path.

    Only the files whose names are `wanted` are opened. `before` are folders that Python searches first.
    `lazily` is as for `read_members`.
    """
    prefix = prefix.resolve()
    sites = site_folders(prefix)
    last = [
        folder
        for site in sites
        for file in sorted(site.glob("*.pth"))
        for folder in editable.path_entries(file)
    ]
    folders = list(dict.fromkeys((*before, *sites, *last)))
    recorded = list(_recorded_packages(prefix, folders, wanted, lazily))
    files = {name for artifact in recorded for name in artifact.members}
    loose = [
        artifact
        for folder in folders
        if folder not in sites
        for artifact in _loose_packages(prefix, folder, files, wanted)
    ]
    # Of two packages with one name, Python imports the one that comes first on its path.
    hiding = {canonicalize_name(artifact.name) for artifact in loose if Path(artifact.project) in before}
    visible = [artifact for artifact in recorded if canonicalize_name(artifact.name) not in hiding]
    taken = {canonicalize_name(artifact.name) for artifact in visible}
    yield from visible
    yield from (artifact for artifact in loose if canonicalize_name(artifact.name) not in taken)


def _loose_packages(
    prefix: Path, folder: Path, recorded: set[str], wanted: Callable[[str], bool]
) -> Iterator[Artifact]:
    """Yield the packages with binaries in a folder on Python's path, of which no installer has a record."""
    for name, source in editable.importable(folder).items():
        artifact = Artifact(str(source), "wheel", name, environment=str(prefix), project=str(folder))
        _add_sources(artifact, {name: source}, prefix)
        if recorded.isdisjoint(artifact.digests) and any(".so" in path for path in artifact.digests):
            read_members(artifact, prefix, artifact.digests, wanted)
            yield artifact


def _add_sources(artifact: Artifact, sources: dict[str, Path], prefix: Path) -> None:
    """Add files outside site-packages to a package's own, each under its top-level name."""
    for name, source in sources.items():
        artifact.import_names[os.path.relpath(source, prefix)] = name
        artifact.digests |= {os.path.relpath(file, prefix): "" for file in editable.code_files(source)}


def _recorded_packages(
    prefix: Path, folders: Sequence[Path], wanted: Callable[[str], bool], lazily: bool
) -> Iterator[Artifact]:
    """Yield the packages that conda has a record of, and those with a .dist-info in one of the folders."""
    conda_digests: dict[str, str] = {}
    records = sorted(prefix.glob("conda-meta/*.json"))
    for path in (*records, *_wheel_records(folders)):
        artifact = Artifact(str(path), "conda" if path.suffix == ".json" else "wheel")
        artifact.environment, artifact.prefixes = str(prefix), {str(prefix)}
        try:
            if artifact.kind == "conda":
                _describe_conda(artifact, path)
                conda_digests |= artifact.digests
            elif _was_installed_by_conda(path, prefix, conda_digests):
                continue
            else:
                _describe_wheel(artifact, path, prefix)
            read_members(artifact, prefix, artifact.digests, wanted, lazily)
            artifact.damaged = [name for name in artifact.unread if is_changed(artifact, name)]
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RecursionError,
            csv.Error,
        ) as error:
            artifact.mark_incomplete(f"its record cannot be read ({error})")
            artifact.digests = {}
        yield artifact


def is_changed(artifact: Artifact, name: str) -> bool:
    """Return whether an installed file is known not to have the SHA-256 that conda or pip recorded for it."""
    file, recorded = Path(artifact.environment or "", name), artifact.digests.get(name)
    if not recorded or not os.access(file, os.R_OK):
        return False
    digest = file_digest(file)
    return recorded not in (digest, as_in_record(digest))


def site_folders(prefix: Path) -> list[Path]:
    """Return the folders that the environment's Python imports packages from, in its order."""
    folders = sorted(prefix.glob("lib*/python*/site-packages"))
    includes_base = _venv_settings(prefix).get("include-system-site-packages", "").lower() == "true"
    if folders and includes_base and (base := base_prefix(prefix)):
        python = folders[0].parent.name
        for pattern in (
            f"local/lib*/{python}/*-packages",
            f"lib*/{python}/*-packages",
            "lib/python3/*-packages",
        ):
            folders += sorted(base.glob(pattern))
    return list(dict.fromkeys(folder.resolve() for folder in folders))


def base_prefix(prefix: Path) -> Path | None:
    """Return where the Python of a virtual environment is installed."""
    home = _venv_settings(prefix).get("home")
    return Path(home).parent.resolve() if home else None


def _venv_settings(prefix: Path) -> dict[str, str]:
    settings = prefix / "pyvenv.cfg"
    lines = settings.read_text("utf-8", "replace").splitlines() if settings.is_file() else ()
    return {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}


def _wheel_records(folders: Sequence[Path]) -> list[Path]:
    """Return each package's .dist-info folder, without those that an earlier site folder hides."""
    records: list[Path] = []
    for site in folders:
        earlier = {_project(record) for record in records}
        records += [record for record in sorted(site.glob("*.dist-info")) if _project(record) not in earlier]
    return records


def _project(record: Path) -> str:
    return record.name.partition("-")[0].lower()


def _describe_conda(artifact: Artifact, path: Path) -> None:
    """Fill in the artifact's metadata and its files' checksums from its JSON file in conda-meta/."""
    record = json.loads(path.read_bytes())
    artifact.describe_conda(record)
    # Installers leave a package's info/ in their cache.
    unpacked = record.get("extracted_package_dir")
    if unpacked and os.access(Path(unpacked, metadata.SDK_FILE), os.R_OK):
        metadata.describe(artifact, metadata.SDK_FILE, Path(unpacked, metadata.SDK_FILE).read_bytes())
    entries = {entry["_path"]: entry for entry in record.get("paths_data", {}).get("paths", ())}
    for name in map(str, record.get("files", ())):
        # Some installers list a noarch package's paths as they are in its archive.
        in_archive = name[name.find("site-packages/") :]
        entry = entries.get(name) or entries.get(in_archive, {})
        # The two differ where the installer has written the environment's path into the file.
        artifact.digests[name] = str(entry.get("sha256_in_prefix") or entry.get("sha256") or "")


def _was_installed_by_conda(folder: Path, prefix: Path, conda_digests: dict[str, str]) -> bool:
    """Return whether a .dist-info folder is a conda package's, and pip has not written it again."""
    name = os.path.relpath(folder, prefix)
    if f"{name}/METADATA" not in conda_digests:
        return False
    installer = folder / "INSTALLER"
    if not installer.is_file() or installer.read_bytes().strip() == b"conda":
        return True
    return conda_digests.get(f"{name}/INSTALLER") in ("", file_digest(installer))


def _describe_wheel(artifact: Artifact, folder: Path, prefix: Path) -> None:
    """Fill in the artifact's metadata and its files' checksums from its .dist-info folder."""
    for name in ("METADATA", "WHEEL", metadata.SDK_NAME):
        if name == "METADATA" or (folder / name).exists():
            metadata.describe(artifact, name, (folder / name).read_bytes())
    if (folder / "INSTALLER").is_file():
        artifact.installer = (folder / "INSTALLER").read_text("utf-8", "replace").strip()
    record = folder / "RECORD"
    site = os.path.relpath(folder.parent, prefix)
    for row in csv.reader(record.read_text("utf-8", "replace").splitlines() if record.exists() else ()):
        if row:
            artifact.digests[os.path.normpath(f"{site}/{row[0]}")] = "".join(row[1:2])
    if not folder.parent.name.endswith("-packages"):  # as after `pip install --target`
        tops = {row.removeprefix(f"{site}/").partition("/")[0] for row in artifact.digests}
        artifact.import_names = {
            f"{site}/{top}": top.partition(".")[0]
            for top in tops
            if "-info" not in top and not top.startswith(".")
        }
        # Its record places the scripts above the folder, and they lie inside.
        artifact.digests = {
            name: digest for name, digest in artifact.digests.items() if name.startswith(f"{site}/")
        }
    if project := editable.editable_project(folder):
        artifact.project = project
        _add_sources(
            artifact, editable.editable_sources([prefix / name for name in artifact.digests]), prefix
        )
