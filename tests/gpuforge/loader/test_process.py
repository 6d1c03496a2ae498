"""The model beside this machine's own loader, on generated graphs of libraries."""

import os
import random
import re
from collections import Counter
from dataclasses import replace

import pytest

from gpuforge.loader.files import Installed
from gpuforge.loader.process import Process
from gpuforge.loader.system import this_system
from tests.gpuforge.environments import calling, defining, library, search_path
from tests.support import BRIEF, run

GRAPHS = int(os.environ.get("LOADER_GRAPHS", "10" if BRIEF else "40"))
FOLDERS = ("a", "b", "c")
# Opens each argument in turn, globally if it starts with +. It prints the first error, or else its own map.
HOST = r"""
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char** names) {
  for (int i = 1; i < count; ++i)
    if (!dlopen(names[i] + 1, RTLD_NOW | (names[i][0] == '+' ? RTLD_GLOBAL : RTLD_LOCAL)))
      return puts(dlerror()), 1;
  FILE* maps = fopen("/proc/self/maps", "r");
  for (int letter; (letter = getc(maps)) != EOF;) putchar(letter);
}
"""


def some_paths(chance, root):
    """Return no run path, an RPATH or a RUNPATH, with entries in each spelling."""
    folders = chance.sample(FOLDERS, chance.choice((1, 2, 3, 3)))
    entries = [chance.choice(("$ORIGIN/..", "${ORIGIN}/..", str(root))) + f"/{folder}" for folder in folders]
    return chance.choice(({}, {"rpath": ":".join(entries)}, {"runpath": ":".join(entries)}))


def version_script(number, names):
    return "".join(f"V{number}_{name[-1]} {{ {name}; }};" for name in names)


def write_graph(chance, root):
    """Write libraries that were linked against whole ones, and of which some copies lack something."""
    whole, copies = [], []
    for number in range(chance.randint(3, 5)):
        own = [f"f{number}_old", f"f{number}_new"]
        needs = chance.sample(range(number), min(number, chance.randint(1, 2)))
        # It may also call a library that it does not name, which only a neighbour can supply.
        called = [*needs, *(index for index in range(number) if chance.random() < 0.15)]
        calls = calling(
            *{f"f{index}_{chance.choice(('old', 'new'))}": 0 for index in called}, caller=f"go{number}"
        )
        is_versioned = chance.random() < 0.5
        name, inputs = f"lib{number}.so", [whole[index] for index in needs]
        script = version_script(number, own) if is_versioned else None
        whole.append(library(root / "whole" / name, defining(*own), versions=script))
        for folder in chance.sample(FOLDERS, chance.randint(1, 3)):
            kept = own if chance.random() < 0.8 else own[:1]
            script = version_script(number, chance.choice((own, kept))) if is_versioned else None
            home = root / (folder if chance.random() < 0.85 else f"elsewhere/{folder}")
            source = defining(*kept) + calls
            copies.append(library(home / name, source, *inputs, versions=script, **some_paths(chance, root)))
            if home.parent != root:  # $ORIGIN is then the folder of the link
                (root / folder).mkdir(exist_ok=True)
                (root / folder / name).symlink_to(copies[-1])
    return copies


def real_outcome(host, opened, library_path, root):
    names = [("+" if is_global else "-") + str(path) for path, is_global in opened]
    done = run(host, *names, env={"LD_LIBRARY_PATH": ":".join(library_path)}, status=None)
    if done.returncode == 0:
        return "loads", set(re.findall(rf"{root}/\S+\.so", done.stdout))
    if found := re.search(r"(\S+): cannot open shared object", done.stdout):
        return "library", found[1]
    if found := re.search(r"version `(\S+)' not found \(required by (\S+)\)", done.stdout):
        return "version", (os.path.realpath(found[2]), found[1])
    found = re.search(r"(\S+): undefined symbol: (\w+)", done.stdout)
    assert found, done
    return "symbol", (os.path.realpath(found[1]), found[2])


def modelled_outcome(host, opened, library_path, root):
    """Return the same, but with every failure of the first load that fails."""
    files = Installed(str(root), (), sees_system_files=True)
    process = Process(files, replace(this_system(), library_path=library_path, preload=()))
    assert not process.start(files.open(str(host))).failures
    for path, is_global in opened:
        if failures := process.open(files.open(str(path)), is_global).failures:
            said = set()
            for failure in failures:
                names = [name.decode() for name in failure.symbols] or [failure.version]
                said |= (
                    {failure.library}
                    if failure.kind == "library"
                    else {(failure.file.library.path, name) for name in names}
                )
            return failures[0].kind, said
    return "loads", {
        library.path
        for library in process.loaded
        if library.path.startswith(f"{root}/") and ".so" in library.path
    }


@pytest.mark.slow
def test_the_model_loads_what_the_real_loader_loads_and_fails_where_it_fails(tmp_path):
    (tmp_path / "host.c").write_text(HOST)
    seen = Counter()
    for seed in range(GRAPHS):
        chance, root = random.Random(seed), tmp_path / str(seed)
        copies = write_graph(chance, root)
        (host := root / "bin/host").parent.mkdir()
        paths = {"rpath": None, "runpath": None} | some_paths(chance, root)
        run("gcc", tmp_path / "host.c", "-o", host, "-ldl", *search_path(**paths))
        for _ in range(12):
            opened = [(path, chance.random() < 0.4) for path in chance.sample(copies, chance.randint(1, 3))]
            library_path = [str(root / folder) for folder in chance.sample(FOLDERS, chance.randint(0, 2))]
            kind, real = real_outcome(host, opened, library_path, root)
            modelled_kind, modelled = modelled_outcome(host, opened, library_path, root)
            agrees = real == modelled if kind == "loads" else real in modelled
            assert kind == modelled_kind and agrees, (seed, opened, library_path, real, modelled)
            seen[kind] += 1
    assert min(seen[kind] for kind in ("loads", "library", "version", "symbol")) >= 5, seen
