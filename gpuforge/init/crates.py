"""Vendors a draft's Rust crates, and says what the maintainer must do about them."""

from pathlib import Path

from gpuforge.recipes.crates import vendor_crates
from gpuforge.recipes.rust import Rust


def supply_crates(rust: Rust, root: Path, project: Path, notes: list[str]) -> None:
    """Vendor the crates of the sources in `root`. For a release, the recipe's `project` gets them too."""
    folders = {top: top / rust.crates for top in (root, project)}
    if any(not folder.resolve().is_relative_to(top.resolve()) for top, folder in folders.items()):
        notes.append(f"{rust.crates} leads out of the project, so no Rust crates are put there.")
        return
    for manifest, error in vendor_crates(root, rust.manifests, list(folders.values())).items():
        notes.append(
            f"The crates of {manifest} could not be vendored, and builds download none. "
            f"Once that is fixed, run gpuforge init --update. Cargo said:\n{error}"
        )
    if any(folders[project].glob("*")):
        notes.append(
            f"Builds take their Rust crates from {rust.crates}. For CI, commit it: git add -f {rust.crates}"
        )
