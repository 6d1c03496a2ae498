"""Chooses the packages that the page offers as features, and the combinations that get a command."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

from gpuforge.advice.candidates import holds_code, holds_only_sources
from gpuforge.advice.solves import CPU
from gpuforge.conda.specs import spec_name
from gpuforge.facts import Artifact
from gpuforge.gpu.registry import backends, stem
from gpuforge.util.graphs import reachable

_MOST_CHOICES = 64  # they double with each feature
_FEW_PACKAGES = 4


@dataclass(frozen=True)
class Menu:
    """The packages that a visitor to the page can choose among."""

    features: Sequence[str]  # the page opens on the first
    others: Sequence[str]  # parts, plugins, sources and unrelated tools
    add_ons: frozenset[str]  # the features that bring no GPU code
    jax: Sequence[str]  # those that extend JAX
    builds: Mapping[str, Mapping[str, str]]  # by package and label, a spec for each build that users choose
    choices: Sequence[tuple[str, ...]]  # the sets of specs that get an answer


def make_menu(artifacts: Iterable[Artifact]) -> Menu:
    """Sort a channel's packages into features and others, and list the combinations to answer for."""
    builds: dict[str, list[Artifact]] = {}
    for artifact in artifacts:
        builds.setdefault(artifact.name, []).append(artifact)
    needs = {
        name: {spec_name(spec) for artifact in its_builds for spec in artifact.depends} & builds.keys()
        for name, its_builds in builds.items()
    }
    brings = {name: reachable([name], lambda package: needs[package]) for name in builds}
    gpu_packages = {name for name, its_builds in builds.items() if any(map(holds_code, its_builds))}
    hidden = {name for name, its_builds in builds.items() if all(map(holds_only_sources, its_builds))}
    for name in builds:
        hidden |= needs[name] - {stem(name)}  # NAME-cuda may only ask for a build of NAME
        if stem(name) != name and stem(name) in builds:
            hidden.add(name)  # the GPU chooses it
    for name, needed in needs.items():
        # A package that was split installs its core and all its parts, so each of those is a choice.
        parts = {part for part in needed if part.startswith(f"{name}-") and stem(part) == part}
        if f"{name}-core" in parts and len(parts) > 1:
            hidden -= parts

    features = sorted(builds.keys() - hidden) or sorted(builds)
    if gpu_features := [name for name in features if brings[name] & gpu_packages]:
        first = min(gpu_features, key=len)
        family = set().union(*(brings[name] for name in gpu_features))
        features = [first, *(name for name in features if name != first and brings[name] & family)]
    others = sorted(builds.keys() - set(features))
    combinable = [*features, *others] if len(builds) <= _FEW_PACKAGES else features
    # JAX has GPU builds and pins of its own, so each set that has it takes many slow solves.
    for_jax = {name for name, its_builds in builds.items() if any(map(_extends_jax, its_builds))}
    jax_features = [name for name in features[1:] if name in for_jax and name not in gpu_features]
    sets = subsets([name for name in combinable if name not in jax_features])
    sets += [(features[0], name) for name in jax_features]
    for_torch = {name for name in builds if any(map(_extends_torch, builds[name]))}
    torch_features = [name for name in features[1:] if brings[name] & for_torch]
    for pair in product(torch_features, jax_features):
        together = tuple(name for name in features if name in pair)
        sets += [together, (features[0], *together)]
    choices = dict.fromkeys([*sets, *((name,) for name in (*features, *others))])
    kinds = {name: specs for name in builds if len(specs := _kinds_of_build(builds[name])) > 1}
    narrowed = [
        (*choice[:place], spec, *choice[place + 1 :])
        for choice in choices
        for place, name in enumerate(choice)
        for spec in kinds.get(name, {}).values()
    ]
    # Every output of a split has each kind, and most mixes of them cannot be installed together.
    if len(narrowed) > 2 * _MOST_CHOICES:
        narrowed = [choice for choice in narrowed if len(choice) == 1]
    choices |= dict.fromkeys(narrowed)
    add_ons = frozenset(features) - {*gpu_features, *jax_features}
    return Menu(features, others, add_ons, jax_features, kinds, list(choices))


def _kinds_of_build(builds: Sequence[Artifact]) -> dict[str, str]:
    """Return a spec for each kind of build that the machine does not decide, such as mpich and openmpi."""
    specs = {}
    for artifact in builds:
        words = re.sub(r"h[0-9a-f]{7}.*", "", artifact.build).split("_")
        # The adviser chooses the toolkit, and the solver what suits an environment's versions.
        kept = [word for word in words if re.fullmatch(r"[a-z]+|(py)?torch\d+", word)]
        if kept := [word for word in kept if word not in (CPU, *backends())]:
            glob = "_".join(word if word in kept else "*" for word in words)
            specs[" ".join(kept)] = f"{artifact.name}=*={re.sub(r'[*](_[*])+', '*', glob)}"
    return dict(sorted(specs.items()))


def _extends_torch(artifact: Artifact) -> bool:
    return any(binary.torch_abi for binary in artifact.binaries)


def _extends_jax(artifact: Artifact) -> bool:
    return any(binary.has_xla_handlers for binary in artifact.binaries)


def subsets(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the combinations of one name, then of two, and so on up to `_MOST_CHOICES`, and all names."""
    sets: list[tuple[str, ...]] = []
    for size in range(1, len(names) + 1):
        more = list(combinations(names, size))
        if len(sets) + len(more) > _MOST_CHOICES:
            return [*sets, tuple(names)]
        sets += more
    return sets
