"""Finds out which libraries a package's dependencies hold, from their own file lists."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from packaging.utils import canonicalize_name

from gpuforge.audit import NotChecked, Provided, loadable
from gpuforge.conda.offline import known_outages, warn
from gpuforge.conda.specs import spec_name
from gpuforge.errors import GpuforgeError
from gpuforge.facts import Artifact
from gpuforge.facts.requirements import required

# For each package by name: its own dependencies' names, and its files.
_Graph = Mapping[str, tuple[Iterable[str], Sequence[str]]]


def provider(
    channels: Sequence[str], offline: bool, installed: Sequence[Artifact] = ()
) -> Callable[[Artifact], Provided]:
    """Return a function that says which libraries a package's dependencies hold.

    It looks among the `installed` packages for one in an environment, and otherwise solves in the channels.
    """

    def provided(artifact: Artifact) -> Provided:
        if artifact.kind == "file":
            raise NotChecked("a file on its own declares no dependencies; audit its package")
        wanted = [spec for spec in required(artifact) if not spec.startswith("__")]
        if not wanted and not artifact.environment:
            return Provided()
        if artifact.environment:
            beside = (package for package in installed if package.environment == artifact.environment)
            # An extra counts where it is installed.
            graph = {package.name: (package.depends, list(package.members)) for package in beside}
            return _libraries_of(artifact.depends, graph)
        if artifact.kind == "wheel":
            raise NotChecked("a wheel's dependencies are known once it is installed; audit the environment")
        if offline:
            raise NotChecked("it needs the channels, and --offline was given")
        return _libraries_of(wanted, _solve_file_lists(wanted, channels, artifact))

    return provided


def _normalized_name(spec: str) -> str:
    return canonicalize_name(spec_name(spec))


def _solve_file_lists(wanted: Sequence[str], channels: Sequence[str], artifact: Artifact) -> _Graph:
    """Return the dependencies and files of each package that a solver installs for the `wanted` specs."""
    from gpuforge.conda import solver  # slow to load, and not needed offline

    try:
        records = solver.Index(channels, artifact.platform).solve(wanted)
        lists = solver.file_lists(records)
    except GpuforgeError as error:
        cause = " ".join(error.cause.split())[:300]
        if known_outages():
            warn(f"Not checked: whether the requirements of {artifact.label} have its libraries ({cause}).")
        raise NotChecked(cause) from None
    return {
        record.name.normalized: (record.depends, files) for record, files in zip(records, lists, strict=True)
    }


def _libraries_of(wanted: Iterable[str], graph: _Graph) -> Provided:
    """Return which package has each library, for the `wanted` packages and for their own dependencies."""
    provided, seen = Provided(), set()
    names = {_normalized_name(name): name for name in graph}
    direct = [_normalized_name(spec) for spec in wanted]
    indirect: list[str] = []
    for queue, libraries in ((direct, provided.direct), (indirect, provided.indirect)):
        for name in queue:
            if name in seen or name not in names:
                continue
            seen.add(name)
            depends, files = graph[names[name]]
            provided.paths.extend(files)
            libraries.update(dict.fromkeys(loadable(file for file in files if ".so" in file), names[name]))
            # A metapackage, such as libstdcxx-ng, stands for what it pulls in.
            is_meta = all(".dist-info/" in file for file in files)
            (queue if is_meta else indirect).extend(map(_normalized_name, depends))
    return provided
