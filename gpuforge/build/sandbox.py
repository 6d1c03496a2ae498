"""Runs build scripts under bubblewrap, where they have no network and see little of this machine."""

import os
import shlex
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from gpuforge.conda.tools import program
from gpuforge.errors import GpuforgeError
from gpuforge.gpu.registry import vendors
from gpuforge.project import SETTINGS, SYSTEM_HEADERS
from gpuforge.util.process import capture
from gpuforge.variants.sdk import Sdk

# Scripts need a shell and the usual commands, and those need the machine's own libraries.
_SYSTEM = ("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix", "/sys/devices/system/cpu")
_ETC_FILES = ("alternatives", "group", "hosts", "ld.so.cache", "nsswitch.conf", "os-release", "passwd")
_NETWORK_FILES = ("resolv.conf", "ssl", "pki", "ca-certificates", "gitconfig")
# Within those: whatever a build could compile against or be led to.
_HIDDEN = (
    *("usr/include", "usr/local", "usr/src", "usr/share/pkgconfig", "usr/share/cmake", "usr/share/aclocal"),
    *("usr/lib*/cmake", "usr/lib*/pkgconfig", "usr/lib/*-linux-*/cmake", "usr/lib/*-linux-*/pkgconfig"),
    *("usr/lib*/gcc", "usr/lib*/llvm*", "usr/lib*/cuda*", "usr/lib*/nvidia*", "usr/lib*/rocm*"),
)


def write_sandbox(
    folder: Path,
    readable: Iterable[Path],
    shown: Iterable[str],
    caches: Sequence[Path],
    network: bool = False,
    links: Iterable[tuple[str, str]] = (),
    sdk: Sdk | None = None,
) -> Path:
    """Write a program that runs its arguments where only `folder` and the `caches` can be changed.

    In the place of the `shown` folders, it shows the build's host environment. Each of the `links` is a
    path, and where that leads. An `sdk` is readable.
    """
    temporary, script = folder / "sandbox/tmp", folder / "sandbox/bin/run"
    for path in (temporary, script.parent, caches[0]):
        path.mkdir(parents=True, exist_ok=True)
    command = [*_bubblewrap(), "--bind", str(temporary), "/tmp", "--bind", str(temporary), "/var/tmp"]
    if network:
        command.append("--share-net")
        readable = [*readable, *(Path("/etc", name) for name in _NETWORK_FILES)]
    for link, target in links:
        command += ["--symlink", target, link]
    if sdk:
        command += _sdk_options(sdk)
        shown = [folder for folder in shown if folder != sdk.usual_folder]
    for path in readable:
        command += ["--ro-bind-try", str(path), str(path)]
    for path in (folder, *caches):
        command += ["--bind-try", str(path), str(path)]
    for launchers in (script.parent, folder / "hook"):  # they run outside it, for each script and for `shell`
        command += ["--ro-bind-try", str(launchers), str(launchers)]
    mounts = "".join(map(_host_mount_line, shown))
    script.write_text(f'#!/bin/sh\nset -- --chdir "$PWD" -- "$@"\n{mounts}exec {shlex.join(command)} "$@"\n')
    script.chmod(0o700)
    return script


def _sdk_options(sdk: Sdk) -> list[str]:
    """Return bubblewrap's options that show an SDK, and put a link to it at its vendor's usual folder.

    GPUFORGE_SDK_MOUNT is where it really lies, so a build script may point that link to compilers of its own.
    """
    usual, real = sdk.usual_folder, sdk.folder.resolve()
    places, options = [sdk.folder, real], []
    if usual and not any(Path(usual) in place.parents for place in places):
        mount = Path(f"{usual}.sdk") if real == Path(usual) else real
        places = [place for place in (*places, mount) if place != Path(usual)]
        options = ["--symlink", str(mount), usual, "--setenv", "GPUFORGE_SDK_MOUNT", str(mount)]
    for place in dict.fromkeys(places):
        options += ["--ro-bind-try", str(real), str(place)]
    return options


def _host_mount_line(folder: str) -> str:
    """Return the line of the script that puts the host environment there. The builder sets PREFIX."""
    if folder == SYSTEM_HEADERS:
        return f'set -- --ro-bind-try "${{PREFIX:?}}/include" {folder} "$@"\n'
    # Projects take a toolkit's folder as a sign to build for it, so other variants must not have it.
    library = next(
        vendor.toolkit.runtime_library for vendor in vendors() if vendor.toolkit.system_folder == folder
    )
    return f'[ ! -e "${{PREFIX:?}}/lib/{library}.so" ] || set -- --symlink "$PREFIX" {folder} "$@"\n'


def check_sandbox() -> None:
    """Raise GpuforgeError if the sandbox cannot start on this machine."""
    _bubblewrap()


@cache
def _bubblewrap() -> tuple[str, ...]:
    """Return the command that sets up the system's folders, after checking that it works here."""
    command = [program("bwrap"), "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    # Each part of /usr on its own, so that /usr/include can be added on a machine that has none.
    system = [*map(str, sorted(Path("/usr").glob("*"))), *_SYSTEM]
    for name in (*system, *(f"/etc/{name}" for name in _ETC_FILES)):
        if name in system and Path(name).is_symlink():
            command += ["--symlink", str(Path(name).readlink()), name]
        else:
            command += ["--ro-bind-try", name, name]
    hidden = {path for pattern in _HIDDEN for path in Path("/").glob(pattern) if path.is_dir()}
    for path in sorted({path.resolve() for path in hidden}):
        command += ["--tmpfs", str(path)]
    command += ["--proc", "/proc", "--dev", "/dev"]
    probe = capture([*command, "--", "/bin/sh", "-c", "true"], os.environ, "/")
    if probe.returncode:
        raise GpuforgeError(
            "the sandbox cannot start, most likely because user namespaces are not allowed here: "
            f"{probe.stderr.strip()}",
            f"Set sandbox = false in {SETTINGS} to build without it. Or allow them; on Ubuntu, with "
            "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`.",
        )
    return tuple(command)
