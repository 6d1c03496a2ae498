"""Cuts YAML into pieces of text and joins them again, so that comments and spelling stay as they are."""

import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import yaml
from yaml import MappingNode, Node, ScalarNode

from gpuforge.conda.specs import spec_name


@dataclass(frozen=True)
class Piece:
    """One entry of a mapping or one item of a list. All its texts start at the left margin."""

    key: str  # "" for an item
    above: str  # the comments and blank lines before it
    head: str  # its key's line if the value starts below that, or else just the key
    value: str
    text: str  # all of it, as it was written
    scalar: str | None  # its value, if that is no mapping or list

    def with_value(self, value: str) -> str:
        """Return its text around another mapping or list, or nothing if that is empty."""
        if not value:
            return ""
        return self.above + (f"{self.head}\n{indented(value)}" if self.key else item(value))


def pieces(text: str) -> list[Piece]:
    """Cut a mapping or a list. A lone value counts as a list of one."""
    root = yaml.compose(text, yaml.BaseLoader)
    if root is None or not root.value:
        return []
    if isinstance(root, ScalarNode):
        return pieces(item(text))
    if root.flow_style:
        root.flow_style = False
        return pieces(_serialised(root))
    lines = f"{text.rstrip()}\n".splitlines(keepends=True)
    pairs = root.value if isinstance(root, MappingNode) else [(None, node) for node in root.value]
    starts = [key.start_mark.line if key else _dash_line(lines, node) for key, node in pairs]
    tops = [0, *(_top_of_comments(lines, start) for start in starts[1:]), len(lines)]
    return [
        _piece(key, node, lines[tops[index] : starts[index]], lines[starts[index] : tops[index + 1]])
        for index, (key, node) in enumerate(pairs)
    ]


def entries(text: str) -> dict[str, Piece]:
    return {piece.key: piece for piece in pieces(text)}


def value_of(found: dict[str, Piece], key: str) -> str:
    return found[key].value if key in found else ""


def joined(some: Iterable[Piece]) -> str:
    return "".join(piece.text for piece in some)


def indented(text: str) -> str:
    return textwrap.indent(text, "  ")


def entry(key: str, value: str) -> str:
    """Return an entry that holds a mapping or a list, or nothing if that is empty."""
    return f"{key}:\n{indented(value)}" if value else ""


def with_entry(text: str, key: str, value: str, before: str = "") -> str:
    """Return a mapping with another value for a key. A new key comes `before` that one, or else last."""
    found = entries(text)
    if key in found:
        return "".join(one.with_value(value) if one.key == key else one.text for one in found.values())
    if before in found and value:
        return text.replace(found[before].text, f"\n{entry(key, value)}{found[before].text}")
    return joined(found.values()) + entry(key, value)


def item(value: str) -> str:
    comments = re.match(r"(\s*#.*\n)*", value)
    assert comments
    return f"{comments[0]}- {indented(value[comments.end() :]).lstrip().rstrip()}\n"


def listed(values: Iterable[str]) -> str:
    return "".join(map(item, values))


def with_specs_changed(specs: str, change: Callable[[str, Piece], str]) -> str:
    """Pass each requirement, also under an `if`, to `change`, with its package's name, for its new text."""
    result = ""
    for piece in pieces(specs):
        if piece.scalar is not None:
            result += change(package_named_by(piece.scalar), piece)
            continue
        parts = entries(piece.value)
        new = {key: with_specs_changed(parts[key].value, change) for key in ("then", "else") if key in parts}
        if all(text == joined(pieces(parts[key].value)) for key, text in new.items()):
            result += piece.text
        elif any(new.values()):
            branches = entry("then", new["then"]) or "then: []\n"
            result += piece.with_value(parts["if"].text + branches + entry("else", new.get("else", "")))
    return result


def package_named_by(spec: str) -> str:
    """Return zlib for `zlib 1.*` and for `${{ pin_compatible('zlib') }}`, and mpi for `${{ mpi }}`."""
    template = re.match(r"""\$\{\{\s*(?:pin_compatible\(\s*["']([^"']+)|(\w+)\s*\}\})""", spec)
    return (template[1] or template[2]) if template else spec_name(spec)


def _piece(key: Node | None, node: Node, above: list[str], lines: list[str]) -> Piece:
    margin = _margin(lines[0])
    head, text = "", "".join(lines)
    is_block = not isinstance(node, ScalarNode) and not getattr(node, "flow_style", False)
    if key:
        head = lines[0].strip() if is_block else f"{key.value}:"
    if not is_block:
        value = _serialised(node)
    elif key:
        value = _outdented("".join(lines[1:]), min(_margin(line) for line in lines[1:] if _is_content(line)))
    else:
        value = _outdented(text.replace("-", " ", 1), node.start_mark.column).lstrip("\n")
    comments = _outdented("".join(above), margin)
    scalar = node.value if isinstance(node, ScalarNode) else None
    return Piece(key.value if key else "", comments, head, value, comments + _outdented(text, margin), scalar)


def _serialised(node: Node) -> str:
    return str(yaml.serialize(node, width=1 << 20, allow_unicode=True)).removesuffix("...\n")


def _dash_line(lines: list[str], node: Node) -> int:
    line = node.start_mark.line
    while not lines[line].lstrip().startswith("-"):
        line -= 1
    return line


def _top_of_comments(lines: list[str], start: int) -> int:
    """A comment that is indented further than the next piece belongs to the last one."""
    top = start
    while not _is_content(line := lines[top - 1]) and (
        line.isspace() or _margin(line) <= _margin(lines[start])
    ):
        top -= 1
    return top


def _is_content(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")


def _margin(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _outdented(text: str, columns: int) -> str:
    return re.sub(rf"(?m)^ {{0,{columns}}}", "", text)
