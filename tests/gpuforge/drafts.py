"""Inputs for the parts of `init` that come after the probe, so that their tests run no dry build."""

from dataclasses import replace
from pathlib import Path

from gpuforge.init.draft import Draft
from gpuforge.init.identity import Identity
from gpuforge.init.layout import read_layout
from gpuforge.init.matrix import choose_variants
from gpuforge.init.options import InitOptions
from gpuforge.probe.calls import Call
from gpuforge.probe.headers import Headers
from gpuforge.probe.metadata import Metadata
from gpuforge.probe.observation import Observation
from gpuforge.recipes.sources import find_sources


def draft_of(root, backends=("cpu",), **fields):
    """Return a draft of a CMake project that needs nothing, with these fields replaced."""
    draft = Draft(
        identity=Identity("x", "1.0"),
        sources=find_sources(root),
        layout=read_layout(root),
        system="cmake",
        python=None,
        pythons=["3.13"],
        torches=(),
        target="",
        submodules={},
        variants=choose_variants(backends, InitOptions(), False, []),
    )
    return replace(draft, **fields)


def call(command, asked_for_native=False):
    compiler, *arguments = command.split()
    return Call(compiler, Path("/work"), tuple(arguments), asked_for_native)


def observation(**fields):
    """Return what a dry build that passed and did nothing has shown, with these fields replaced."""
    lists = ("calls", "missing_libraries", "trace", "options", "read", "build_requires", "failed_imports")
    lists += ("installed",)
    empty = Observation(
        passed=True,
        log=Path("probe.log"),
        headers=Headers(frozenset(), ()),
        programs=frozenset(),
        missing_host_programs=frozenset(),
        native=Metadata(),
        python=None,
        **dict.fromkeys(lists, ()),
    )
    return replace(empty, **fields)
