"""Shows the wheels of `build --wheels`."""

import textwrap
from collections.abc import Sequence

from rich.filesize import decimal

from gpuforge import api
from gpuforge.cli.output import err, out, print_table


def link_warnings(wheels: Sequence[api.WheelResult]) -> list[str]:
    """Return a line for each link that a new wheel lacks. Variants share most of them."""
    lines = (
        f"the wheel of {wheel.package} lacks the link {link}: {why}"
        for wheel in wheels
        if wheel.outcome == "built"
        for link, why in wheel.dropped_links.items()
    )
    return list(dict.fromkeys(lines))


def explain_wheel(wheel: api.WheelResult) -> None:
    err.print(f"The wheel of {wheel.package} for {wheel.variant} failed:")
    err.print(textwrap.indent(wheel.reason + (f"\nFull log: {wheel.log}" if wheel.log else ""), "    "))


def print_wheels(report: api.BuildReport) -> None:
    wheels = report.wheels
    made = [(wheel, wheel.path) for wheel in wheels if wheel.path]
    if made:
        out.print()
        rows = [(wheel.variant, wheel.outcome, decimal(wheel.size or 0), path.name) for wheel, path in made]
        print_table(("variant", "result", "size", "wheel"), rows)
    left_out = {wheel.package: wheel.reason for wheel in wheels if wheel.outcome == "left out"}
    for package, reason in left_out.items():
        out.print(f"No wheel for {package}: {reason}.")
    if left_out and not made:
        out.print("If only an optional part needs that, `gpuforge split` lets the core have a wheel.")
    for wheel in wheels:
        if wheel.outcome == "unavailable":
            out.print(f"A wheel of {wheel.package} for {wheel.variant} is unavailable: {wheel.reason}.")
    for machine, command in report.wheel_commands.items() if made else ():
        out.print(f"Install {machine}:\n  {command}")
    if made:
        out.print(f"The command for any other machine is in {report.channel / 'index.html'}")
