"""Print moeferry's version, what each plugin was built with and for, and why any is unusable."""

import argparse
import json
import sys
from pathlib import Path

import moeferry
from _moeferry_toolkits import BACKENDS, BadSetting, ToolkitError, archs, build_table
from _moeferry_toolkits.gpus import find_runtime, targets
from moeferry import _hip, _native
from moeferry._jit.compiler import compile_plugin


def describe(plugin: moeferry.Plugin) -> str:
    details = {
        "built with": plugin.built_with,
        "built for": " ".join(plugin.architectures),
        "file": plugin.path,
    }
    lines = [f"{plugin.name}: {'usable' if plugin.usable else 'unusable'}: {plugin.reason}"]
    lines += [f"  {label:<10}  {value}" for label, value in details.items() if value]
    return "\n".join(lines)


def report(as_json: bool) -> None:
    plugins, record = moeferry.plugins().values(), Path(_native.__file__).with_name("source_build.json")
    built = json.loads(record.read_bytes()) if record.exists() else None
    if as_json:
        rows = [plugin._asdict() for plugin in plugins]
        print(
            json.dumps(
                {"schema": 1, "version": moeferry.__version__, "plugins": rows, "source_build": built},
                indent=2,
            )
        )
    else:
        print(
            f"moeferry {moeferry.__version__}",
            *map(describe, plugins),
            *[build_table(built)] if built else [],
            sep="\n\n",
        )


def compile_plugins(backend: str | None, listed: list[str] | None, as_json: bool) -> None:
    if listed is None:
        runtimes = {
            one: find_runtime(one, _hip.torchs_runtime()) for one in ([backend] if backend else BACKENDS)
        }
        wanted = {one: targets(runtime.gpus) for one, runtime in runtimes.items() if runtime and runtime.gpus}
        if not wanted:
            raise BadSetting("there is no GPU to compile for; name one, as in --arch sm_90 or --arch gfx942")
    else:
        wanted = archs.parse(",".join(listed), "--arch")
        if backend and (other := wanted.keys() - {backend}):
            raise BadSetting(
                f"--arch has {wanted[other.pop()][0]}, which is not for {backend}; leave out one of the two"
            )
    paths = {
        one: str(compile_plugin(one, codes, for_here=listed is None).plugin) for one, codes in wanted.items()
    }
    print(json.dumps({"schema": 1, "plugins": paths}, indent=2) if as_json else "\n".join(paths.values()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m moeferry", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    summary = "compile a GPU plugin into the cache with this machine's toolkit, and print its path"
    compiling = parser.add_subparsers(dest="verb").add_parser(
        "compile",
        help=summary,
        description=summary,
        epilog="Example: python -m moeferry compile --arch gfx950",
    )
    compiling.add_argument("--backend", choices=BACKENDS, help="by default, that of the architectures")
    compiling.add_argument(
        "--arch",
        action="append",
        metavar="LIST",
        help="such as sm_90, 9.0+PTX or gfx942; by default, the GPUs here",
    )
    compiling.add_argument(
        "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object"
    )
    given = parser.parse_args()
    try:
        compile_plugins(given.backend, given.arch, given.json) if given.verb else report(given.json)
    except ToolkitError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadSetting) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
