"""The values in a setup.py, as far as its text shows them, and Python's plain operations on them."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuforge.init.cmake_flow import Truth

UNKNOWN = object()  # what only a real run could tell
_TEXT_METHODS = ("lower", "upper", "strip", "lstrip", "rstrip", "startswith", "endswith", "split")
_LONGEST = 10_000


@dataclass(frozen=True)
class Value:
    data: Any = UNKNOWN  # a list or a dictionary may hold unknown items
    variable: str = ""  # the environment variable whose content this is
    is_switched: bool = False  # it follows from an environment variable
    is_guess: bool = False  # a condition that is not known may have changed it

    @property
    def truth(self) -> Truth:
        return None if self.data is UNKNOWN or self.is_guess else bool(self.data)


def derived(data: object, parts: Sequence[Value], variable: str = "") -> Value:
    """Return a value that was worked out from the parts."""
    if isinstance(data, str | list) and len(data) > _LONGEST:
        data = UNKNOWN
    is_switched = any(part.is_switched for part in parts)
    return Value(data, variable, is_switched, any(part.is_guess for part in parts))


def plain(data: object) -> object:
    """Return the data without its unknown items, or None if it is unknown itself."""
    if isinstance(data, list):
        return [found for item in data if (found := plain(item)) is not None]
    if isinstance(data, dict):
        return {key: plain(item) for key, item in data.items()}
    return None if data is UNKNOWN else data


def added(left: Value, right: Value) -> Value:
    data = UNKNOWN
    if isinstance(left.data, list):
        data = left.data + (right.data if isinstance(right.data, list) else [UNKNOWN])
    elif isinstance(left.data, str) and isinstance(right.data, str):
        data = left.data + right.data
    return derived(data, [left, right])


def formatted(parts: Sequence[Value]) -> Value:
    """Return an f-string's value."""
    is_known = all(isinstance(part.data, str | int) for part in parts)
    return derived("".join(str(part.data) for part in parts) if is_known else UNKNOWN, parts)


def combined(operator: ast.boolop, operands: Sequence[Value]) -> Value:
    """Return the value of `and` or `or`."""
    deciding = isinstance(operator, ast.Or)
    for index, operand in enumerate(operands):
        if operand.truth is None:
            is_false = not deciding and any(later.truth is False for later in operands[index:])
            return Value(False) if is_false else Value()
        if operand.truth is deciding:
            break
    variable = operands[0].variable if deciding else ""  # as in getenv("NAME") or "default"
    return derived(operand.data, operands[: index + 1], variable)


def compared(left: Value, operator: ast.cmpop, right: Value) -> Value:
    if UNKNOWN in (left.data, right.data) or (isinstance(right.data, list) and UNKNOWN in right.data):
        return Value()
    if isinstance(operator, ast.Eq | ast.NotEq | ast.Is | ast.IsNot):
        holds = left.data == right.data
    elif isinstance(operator, ast.In | ast.NotIn) and isinstance(right.data, list):
        holds = left.data in right.data
    else:
        return Value()
    is_negated = isinstance(operator, ast.NotEq | ast.IsNot | ast.NotIn)
    return derived(holds != is_negated, [left, right])


def converted(function: str, value: Value) -> Value:
    """Return what one of Python's own functions makes of its only argument."""
    data = value.data
    if function == "bool" and data is not UNKNOWN:
        data = bool(data)
    elif function == "int" and isinstance(data, str | int) and str(data).isdecimal() and len(str(data)) < 10:
        data = int(data)
    elif function == "str" and isinstance(data, str | int):
        data = str(data)
    elif not (function in ("list", "tuple", "set", "sorted") and isinstance(data, list)):
        data = UNKNOWN
    return derived(data, [value], value.variable if function in ("int", "str") else "")


def text_method(text: Value, name: str, arguments: Sequence[Value]) -> Value:
    """Return the result of a `str` method. It is unknown unless the text and the arguments are known."""
    if name not in _TEXT_METHODS:
        return Value()
    words = [argument.data for argument in arguments]
    data = UNKNOWN
    if isinstance(text.data, str) and all(isinstance(word, str) and word for word in words):
        try:
            data = getattr(text.data, name)(*words)
        except TypeError:
            return Value()
    return derived(data, [text], "" if name in ("startswith", "endswith") else text.variable)
