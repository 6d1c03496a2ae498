"""Runs in the environment's Python, in front of pyproject-hooks' script: run_hook.py SCRIPT HOOK FOLDER.

It makes downloads fail in the way that projects expect, and has setuptools compile in parallel.
"""

from __future__ import annotations

import http.client
import importlib
import io
import itertools
import multiprocessing
import os
import site
import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from email.message import Message
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

compile_one: Any = None  # set before each fork, since a compiler with a project's patches cannot be pickled


def refuse_downloads(event: str, arguments: tuple[Any, ...]) -> None:
    """Answer urllib with a 404. A setup.py that looks for a prebuilt wheel may catch no other error."""
    if event != "urllib.Request" or not arguments[0].startswith(("http:", "https:")):
        return
    url = arguments[0]
    if urlsplit(url).path.endswith(".whl"):
        raise HTTPError(url, 404, f"{url}: gpuforge lets no build download a wheel", Message(), io.BytesIO())
    if not os.environ["GPUFORGE_NETWORK"]:
        raise HTTPError(url, 404, f"{url}: the network is unreachable", Message(), io.BytesIO())


def hide_wheels(connection_class: Any) -> None:
    """Make requests and urllib3 get a 404 for a wheel too, once the build has the network."""
    original = connection_class.putrequest

    def putrequest(self: Any, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        parts = urlsplit(url)
        if parts.path.endswith(".whl"):
            url = parts._replace(path=f"{parts.path}.refused-by-gpuforge").geturl()
        return original(self, method, url, *arguments, **options)

    connection_class.putrequest = putrequest


def compile_in_worker(source: Any) -> Any:
    return compile_one(source)


def compile_in_parallel(compiler_class: Any, jobs: int) -> None:
    """Compile an extension's sources in processes. With threads, torch would mix up its compilers."""
    original = compiler_class.compile

    def compile(self: Any, sources: Any, *arguments: Any, **options: Any) -> Any:
        global compile_one
        # A project with threads of its own is parallel already, and a fork beside them could hang.
        if min(jobs, len(sources)) < 2 or threading.active_count() > 1:
            return original(self, sources, *arguments, **options)
        compile_one = lambda source: original(self, [source], *arguments, **options)  # noqa: E731
        with ProcessPoolExecutor(min(jobs, len(sources)), multiprocessing.get_context("fork")) as pool:
            return [path for paths in pool.map(compile_in_worker, sources) for path in paths]

    compiler_class.compile = compile


def announce_units(command_class: Any) -> None:
    """Print how many sources all the extensions have. ninja, where it is used, knows one at a time."""
    original = command_class.run

    def run(self: Any) -> Any:
        units = sum(len(extension.sources) for extension in self.extensions or ())
        print(f"gpuforge: {units} units to compile", flush=True)
        return original(self)

    command_class.run = run


def main() -> None:
    del sys.argv[0]
    script = Path(sys.argv[0])
    if sys.path[0] == str(Path(__file__).resolve().parent):
        del sys.path[0]
    site.addsitedir(os.environ["GPUFORGE_OVERLAY"])  # for its .pth files
    # Backends build in temporary folders, and ccache serves the next run only if those have the same names.
    vars(tempfile)["_name_sequence"] = map("{:08}".format, itertools.count())
    sys.addaudithook(refuse_downloads)
    hide_wheels(http.client.HTTPConnection)
    if os.environ["GPUFORGE_SETUPTOOLS"]:
        importlib.import_module("setuptools")  # which brings its own distutils
        compile_in_parallel(
            importlib.import_module("distutils.ccompiler").CCompiler, int(os.environ["MAX_JOBS"])
        )
        announce_units(importlib.import_module("distutils.command.build_ext").build_ext)
    # runpy would take the place of this module, where the workers look for their function.
    exec(compile(script.read_bytes(), script, "exec"), {"__name__": "__main__", "__file__": str(script)})


if __name__ == "__main__":
    main()
