"""Downloads a project's Rust crates ahead of its builds, which have no network."""

import json
import logging
import os
import shutil
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuforge.conda import tools
from gpuforge.errors import GpuforgeError
from gpuforge.util.cache import cache_folder
from gpuforge.util.process import capture
from gpuforge.util.secrets import redact

# Beside the crates, where cargo skips hidden names. build.sh reads both.
_GIT_SOURCES = ".sources.toml"  # cargo's settings for the crates that came from git
_LOCKS = ".locks"  # each Cargo.lock by its path, for a project that commits none


def vendor_crates(root: Path, manifests: Sequence[str], folders: Sequence[Path]) -> dict[str, str]:
    """Put the crates that the manifests need in each folder. Return the error of each manifest that failed.

    A crate that is there already stays as it is, since the maintainer may have patched it.
    """
    errors, workspaces = {}, set()
    cache_folder().mkdir(parents=True, exist_ok=True)
    for manifest in manifests:
        try:
            with tempfile.TemporaryDirectory(dir=cache_folder(), prefix="crates-") as scratch:
                flags = ("--workspace", "--message-format=plain", f"--manifest-path={root / manifest}")
                workspace = Path(_cargo(Path(scratch), "locate-project", *flags).strip())
                if workspace not in workspaces:
                    workspaces.add(workspace)
                    logging.getLogger(__name__).info("vendoring the crates of %s", manifest)
                    _vendor(root, workspace, Path(scratch), folders)
        except GpuforgeError as error:
            errors[manifest] = error.cause
    return errors


def _vendor(root: Path, workspace: Path, scratch: Path, folders: Sequence[Path]) -> None:
    """Download a workspace's crates into `scratch`, and copy to each folder those that it lacks."""
    flags = ("--respect-source-config", "--versioned-dirs")  # the user's own settings may name a mirror
    lock = workspace.with_name("Cargo.lock")
    with _restored(lock):
        settings = _cargo(scratch, "vendor", *flags, f"--manifest-path={workspace}")
        locked = lock.read_bytes()
    crates = _crates_in(scratch / "vendor")
    for folder in folders if crates else ():
        for crate in crates.keys() - _crates_in(folder).keys():
            # By way of a hidden name, so that a kill leaves no half of a crate for cargo to find.
            partial = folder / ".partial"
            shutil.rmtree(partial, ignore_errors=True)
            shutil.copytree(crates[crate], partial)
            partial.rename(folder / crates[crate].name)
        _add_git_sources(folder / _GIT_SOURCES, settings)
        if lock.is_relative_to(root):
            copy = folder / _LOCKS / lock.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(locked)


def _cargo(folder: Path, *arguments: str) -> str:
    """Return what cargo prints. It runs outside the project, whose cargo settings could name any program."""
    cargo = tools.program("cargo")
    path = os.pathsep.join([str(Path(cargo).parent), *os.get_exec_path()])  # for its rustc
    done = capture([cargo, *arguments, "--color=never"], {**os.environ, "PATH": path}, folder)
    if done.returncode:
        lines = [line.strip() for line in done.stderr.splitlines() if line.strip() not in ("", "Caused by:")]
        start = next((index for index, line in enumerate(lines) if line.startswith("error")), 0)
        raise GpuforgeError(redact("\n".join(lines[start:])), "Check the network and cargo's settings.")
    return done.stdout


@contextmanager
def _restored(path: Path) -> Iterator[None]:
    """Put a file back as it was, or remove it if there was none."""
    before = path.read_bytes() if path.exists() else None
    try:
        yield
    finally:
        if before is None:
            path.unlink(missing_ok=True)
        elif path.read_bytes() != before:
            path.write_bytes(before)


def _crates_in(folder: Path) -> dict[tuple[str, str], Path]:
    """Return the folder of each vendored crate, by its name and version."""
    crates = {}
    for manifest in folder.glob("[!.]*/Cargo.toml"):
        package = _read_toml(manifest).get("package", {})
        crates[str(package.get("name")), str(package.get("version"))] = manifest.parent
    return crates


def _add_git_sources(path: Path, settings: str) -> None:
    """Add the sources that `cargo vendor` has printed to the file, other than those that build.sh sets."""
    sources = tomllib.loads(settings).get("source", {})
    if path.exists():
        sources = _read_toml(path).get("source", {}) | sources
    lines = []
    for name, source in sources.items():
        if name not in ("crates-io", "vendored-sources"):
            lines.append(f"[source.{json.dumps(name)}]")
            keys = source | {"replace-with": "fetched"}
            lines += [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    if lines:
        path.write_text("\n".join(lines) + "\n", "utf-8")


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8", "replace"))
    except tomllib.TOMLDecodeError as error:
        raise GpuforgeError(f"{path}: {error}", "Correct it, or delete it.") from None
