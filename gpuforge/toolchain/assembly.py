"""Makes a toolchain's folder, with the scripts that the recipes of `init` use. It is slow to import."""

import json
import logging
import os
import re
import shlex
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rattler import RepoDataRecord

from gpuforge.build.caches import ccache_variables
from gpuforge.builders import shims
from gpuforge.conda import solver, tools
from gpuforge.conda.channel_names import show_channels
from gpuforge.conda.offline import fall_back_to_cache
from gpuforge.errors import GpuforgeError
from gpuforge.gpu import registry
from gpuforge.gpu.arch import Arch
from gpuforge.gpu.vendor import Vendor
from gpuforge.init.render import helper_scripts, render, render_part
from gpuforge.toolchain.needs import GCC, Needs, linker_name
from gpuforge.toolchain.target import CPU
from gpuforge.util.folders import remove_folder
from gpuforge.util.platforms import processor
from gpuforge.util.process import capture
from gpuforge.util.versions import Version, show

_BUILD_TOOLS = ("ccache", "cmake", "make", "ninja", "pkg-config")


def assemble(needs: Needs, prefix: Path) -> str:
    """Make the toolchain at `prefix`, and return the names and versions of its compilers."""
    vendor = _vendor(needs)
    with fall_back_to_cache():
        release, programs, libraries, shimmed = _solve(needs)
        gcc = next(record.version for record in programs if record.name.normalized.startswith("gxx_impl"))
        version = needs.sdk.version if needs.sdk else show(release)
        compilers = f"{vendor.toolkit.name} {version}, gcc {gcc}" if vendor else f"gcc {gcc}"
        logging.getLogger(__name__).info("setting up %s in %s", compilers, prefix)
        remove_folder(prefix)
        for folder in ("host/include", "host/lib", "build/nvcc-architectures", "scripts", "first", "last"):
            (prefix / folder).mkdir(parents=True)
        solver.link(programs, prefix / "build")
        installed = {name.rsplit("-", 2)[0] for name in needs.toolkit_packages}
        # The environment's own copy of a large library serves as well.
        if wanted := [record for record in libraries if not _is_spare(record, installed)]:
            solver.link(wanted, prefix / "host")
        for package in shims.shim_packages(shimmed, needs.platform, needs.channels):
            with tarfile.open(package) as archive:
                archive.extractall(prefix / "host", filter="data")
        _add_python_headers(needs.python_headers, prefix / "host/include")
    _write_scripts(vendor, prefix / "scripts")
    _keep_cache_out_of_binaries(needs, prefix)
    settings = exported_settings(needs, (), prefix)  # which wraps the compilers, and gathers the toolkit
    if vendor and needs.sdk:
        _add_linker_names(Path(settings[vendor.patterns.conda_folder.lstrip("$")], "lib"))
    _link_installed(needs.toolkit_folders, next(prefix.glob("build/targets/*"), prefix / "host"))
    _link_programs(needs, prefix)
    return compilers


def exported_settings(needs: Needs, architectures: Sequence[Arch], prefix: Path) -> dict[str, str]:
    """Run toolchain.sh, and return the variables that it exports."""
    vendor, build, host = _vendor(needs), prefix / "build", _triple(needs)
    given = {
        "PATH": f"{build}/bin:{os.defpath}:{os.environ.get('PATH', '')}",
        "BUILD_PREFIX": str(build),
        "PREFIX": str(prefix / "host"),
        "RECIPE_DIR": str(prefix / "scripts"),
        "HOST": host,
        "CONDA_BUILD_SYSROOT": str(build / host / "sysroot"),
        "BACKEND": needs.backend,
        "CPU_COUNT": "1",
        "CCACHE_DIR": "set",
    }
    settings = {"CC": f"{host}-cc", "CXX": f"{host}-c++"}
    if vendor:
        # Where the GPUs are not known, a build gets as far as its first GPU source, and launcher.sh stops it.
        known = (arch for name in reversed(vendor.known_archs()) for arch in vendor.parse(name))
        archs = architectures or [next(arch for arch in known if needs.releases[0] in arch.span)]
        settings[vendor.toolkit.archs_key.upper()] = vendor.for_cmake(archs)
    if needs.sdk:
        settings[f"{needs.backend.upper()}_SDK"] = str(needs.sdk.folder)
    script = 'set -e; source "$RECIPE_DIR/toolchain.sh"; env -0'
    result = capture(["/bin/bash", "-c", script], given | settings, "/")
    if result.returncode:
        raise GpuforgeError(
            f"the compilers could not be set up: {result.stderr.strip()}",
            f"Remove {prefix}, and run the command again.",
        )
    exported = dict(entry.split("=", 1) for entry in result.stdout.split("\0") if entry)
    for name in (*given, "CMAKE_ARGS", "PWD", "OLDPWD", "SHLVL", "_"):
        exported.pop(name, None)
    ccache: dict[str, str] = json.loads((prefix / "scripts/ccache.json").read_bytes())
    return exported | ccache


def _vendor(needs: Needs) -> Vendor[Any] | None:
    return None if needs.backend == CPU else registry.vendor_of(needs.backend)


def _triple(needs: Needs) -> str:
    return f"{processor(needs.platform)}-conda-linux-gnu"


def _solve(needs: Needs) -> tuple[Version, list[RepoDataRecord], list[RepoDataRecord], dict[str, str]]:
    """Return the best release that the channel has, its programs and libraries, and the shims to add."""
    vendor, index = _vendor(needs), solver.Index(needs.channels, to_install=True)
    # The driver is not this machine's concern: it may be a login node.
    machine = solver.ANY_MACHINE | {"__glibc": solver.this_machine()["__glibc"]}
    common = [f"gxx_{needs.platform} {GCC}.*", f"sysroot_{needs.platform} <={show(needs.sysroot)}"]
    packages = vendor.toolkit.packages if vendor and not needs.sdk else None
    errors = []
    for release in needs.releases or [(0, 0)]:
        programs, libraries = packages(release, needs.platform) if packages else ((), ())
        try:
            build = index.solve([*common, *_BUILD_TOOLS, *programs], machine)
            lacking = {
                spec: name for spec, name in shims.replaceable(libraries).items() if not index.query([spec])
            }
            specs = [*(spec for spec in libraries if spec not in lacking), *needs.libraries]
            host = index.solve(specs, machine) if specs else []
        except solver.Unsolvable as error:
            errors.append(error.cause)
        else:
            return release, build, host, {spec.split()[0]: name for spec, name in lacking.items()}
    wanted = f"{vendor.toolkit.name} {show(needs.releases[0])}" if vendor else "gcc"
    added = f" with {', '.join(needs.libraries)}" if needs.libraries else ""
    channels = show_channels(needs.channels)
    raise solver.Unsolvable(
        f"there is no toolchain for {wanted}{added} in {channels}: {errors[0]}",
        "Check the names of any packages that you added. An old toolkit needs a newer torch instead.",
    )


def _is_spare(record: RepoDataRecord, installed: set[str]) -> bool:
    return record.name.normalized in installed and record.name.normalized.startswith("lib")


def _add_python_headers(source: str, include: Path) -> None:
    """Add the headers of a release of Python, or Debian's folder of them for this processor."""
    if source.startswith("/"):
        shutil.copytree(source, include.joinpath(*Path(source).parts[-2:]))
    elif source:
        headers = Path(tools.python(source)).parents[1] / f"include/python{source}"
        # The compiler searches only the first of these, and CMake only the second.
        for folder in (include, include / headers.name):
            shutil.copytree(headers, folder, dirs_exist_ok=True)


def _write_scripts(vendor: Vendor[Any] | None, folder: Path) -> None:
    """Write toolchain.sh and its helpers, as they would lie in a recipe's folder."""
    chosen = [vendor] if vendor else []
    script = render("toolchain.sh", vendors=registry.vendors(), chosen=chosen, fortran=False, has_sdk=True)
    if vendor:
        script += render_part(vendor, "pip", torch="pytorch")
    (folder / "toolchain.sh").write_text(script)
    for path in helper_scripts():
        if path.name in script:
            shutil.copyfile(path, folder / path.name)
    (folder / "compiler.sh").rename(folder / "wrapper.sh")
    shutil.copyfile(Path(__file__).with_name("launcher.sh"), folder / "compiler.sh")
    (folder / "ccache.json").write_text(json.dumps(ccache_variables(folder)))


def _keep_cache_out_of_binaries(needs: Needs, prefix: Path) -> None:
    """Make what is linked load with the machine's own C++ library, and with no path into the cache."""
    for specs in prefix.glob("build/lib/gcc/*/*/specs"):
        # conda's gcc adds an RPATH to its own lib/. A static C++ library must not show its symbols.
        text = re.sub(r"-rpath [^}]*(?=})", "--exclude-libs libstdc++.a", specs.read_text())
        specs.unlink()  # it may be a hard link into the package cache
        specs.write_text(text)
    if needs.links_libstdcxx_statically:
        script = prefix / "host/lib/libstdc++.so"
        script.unlink(missing_ok=True)
        script.write_text("INPUT(-l:libstdc++.a)\n")


def _link_installed(folders: Sequence[Path], toolkit: Path) -> None:
    """Link the environment's headers and libraries into the toolkit, where that has none of their name."""
    for folder in folders:
        links = {toolkit / "include" / path.name: path for path in folder.glob("include/[!_]*")}
        for path in sorted(folder.glob("lib/lib*")):
            links[toolkit / "lib" / path.name] = path
            # Wheels cannot hold links, so they lack the name that the linker looks for.
            links.setdefault(toolkit / "lib" / linker_name(path.name), path)
        for link, path in links.items():
            if not link.exists():
                link.unlink(missing_ok=True)  # a link to a library that was not fetched
                link.symlink_to(path)


def _add_linker_names(folder: Path) -> None:
    """Give each library the name that the linker looks for, which a wheel of the toolkit lacks."""
    for library in sorted(folder.glob("lib*.so.*")):
        if not os.path.lexists(link := folder / linker_name(library.name)):
            link.symlink_to(library.name)


def _link_programs(needs: Needs, prefix: Path) -> None:
    """Fill first/ with the compilers, and last/ with the tools of which the environment may have its own.

    The rest of build/bin would hide the user's own programs, such as openssl.
    """
    programs = prefix / "build/bin"
    for path in programs.iterdir():
        is_wrapped = (programs / f"real-{path.name}").exists()
        target = Path(os.path.realpath(path))  # a package may have a loop of links, at which resolve() raises
        if is_wrapped or target.name.startswith(_triple(needs)):
            (prefix / "first" / path.name).symlink_to(path)
        elif path.name in (*_BUILD_TOOLS, "ctest"):
            (prefix / "last" / path.name).symlink_to(path)
    if vendor := _vendor(needs):
        # These find the toolkit by their own path, so a link would mislead them.
        for path in prefix.glob(f"host/bin/{vendor.toolkit.package_prefix}*"):
            _write_program(prefix / "first" / path.name, f'exec {shlex.quote(str(path))} "$@"')
    else:
        compiler = prefix / "refusing" / registry.driver_vendor().patterns.compiler
        _write_program(compiler, 'echo "error: $GPUFORGE_OBSTACLE" >&2; exit 2')


def _write_program(path: Path, line: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
