"""conda-build's line selectors, such as `- 12.9  # [linux and x86_64]`. They are parsed, never run."""

import ast
import operator
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, cast

from gpuforge.errors import BadInput
from gpuforge.util.platforms import native_platform, processor

_LINE = re.compile(r"\s*[^#\s].*?#\s*\[(?P<condition>.+)\]\s*")
_ENVIRON = "os.environ"  # no plain name can collide with it
_SYSTEMS = ("linux", "osx", "win", "emscripten", "wasi")
_PROCESSORS = ("x86_64", "aarch64", "arm64", "armv7l", "ppc64le", "s390x", "riscv64", "wasm32")
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def select_lines(text: str, label: str, target: str | None, environ: Mapping[str, str] = os.environ) -> str:
    """Blank the lines whose selector is false, so that the others keep their numbers."""
    target = target or native_platform()
    system, chip = target.partition("-")[0], processor(target)
    names: dict[str, object] = {name: name in (system, chip) for name in (*_SYSTEMS, *_PROCESSORS)}
    names |= {f"{name}64": target == f"{name}-64" for name in ("linux", "osx", "win")}
    names |= {"unix": system != "win", "x86": chip == "x86_64", "linux32": False, "win32": False}
    names |= {"target_platform": target, "build_platform": native_platform(), _ENVIRON: environ}
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if match := _LINE.fullmatch(line):
            try:
                condition = ast.parse(match["condition"].strip(), mode="eval").body
                if not _value(condition, names):
                    lines[index] = ""
            except (SyntaxError, ValueError, KeyError, TypeError, RecursionError, MemoryError):
                raise BadInput(
                    f"{label}:{index + 1}: cannot read the selector [{match['condition'][:200]}]",
                    "Use platform names (linux, x86_64, aarch64), and, or, not, ==, in and os.environ.get.",
                ) from None
    return "\n".join(lines)


def _value(node: ast.expr, names: Mapping[str, object]) -> Any:
    """Evaluate a selector's expression.

    Only names, literals, logic and a few comparisons and calls are known.
    """
    match node:
        case ast.Name(id=name):
            return names[name]
        case ast.BoolOp(op=op, values=values):
            return (all if isinstance(op, ast.And) else any)([_value(value, names) for value in values])
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return not _value(operand, names)
        case ast.Compare(left=left, ops=[op], comparators=[right]):
            return _COMPARISONS[type(op)](_value(left, names), _value(right, names))
        case ast.Call(func=func, args=args) if ast.unparse(func) in ("os.environ.get", "environ.get"):
            return cast(Mapping[str, str], names[_ENVIRON]).get(
                *(_value(argument, names) for argument in args)
            )
        case ast.Call(func=ast.Attribute(value=text, attr="startswith"), args=[prefix]):
            return str(_value(text, names)).startswith(_value(prefix, names))
    return ast.literal_eval(node)
