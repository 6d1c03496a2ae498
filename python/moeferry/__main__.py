"""Print moeferry's version, what each plugin was built with and for, and why any is unusable."""

import argparse
import json

import moeferry


def describe(plugin: moeferry.Plugin) -> str:
    details = {
        "built with": plugin.built_with,
        "built for": " ".join(plugin.architectures),
        "file": plugin.path,
    }
    lines = [f"{plugin.name}: {'usable' if plugin.usable else 'unusable'}: {plugin.reason}"]
    lines += [f"  {label:<10}  {value}" for label, value in details.items() if value]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m moeferry", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    as_json = parser.parse_args().json
    plugins = moeferry.plugins().values()
    if as_json:
        report = {"schema": 1, "version": moeferry.__version__, "plugins": [p._asdict() for p in plugins]}
        print(json.dumps(report, indent=2))
    else:
        print(f"moeferry {moeferry.__version__}", *map(describe, plugins), sep="\n\n")


if __name__ == "__main__":
    main()
