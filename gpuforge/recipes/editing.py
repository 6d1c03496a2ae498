"""Edits the text of a recipe.yaml or a meta.yaml in place, so that its comments and layout stay."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gpuforge.gpu.registry import vendors

# How recipes say that a variant is for a back end. The first of each works in any recipe.
_CONDITIONS = {
    vendor.backend: (f'{vendor.toolkit.version_keys[0]} != "None"', f'backend == "{vendor.backend}"')
    for vendor in vendors()
}
_TEMPLATE = re.compile(r"\$?\{\{\s*(.*?)\s*\}\}")


class CannotEdit(Exception):
    """The recipe is written in a way that leaves no place for the change."""


class _IndentingDumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)  # recipes indent a list below its key


class RecipeText:
    """Each method returns the text with one change to the output called `package`."""

    def __init__(self, text: str, package: str, is_meta: bool) -> None:
        self._text, self._package, self._is_meta = text, package, is_meta
        try:
            root = yaml.compose(_without_jinja(text) if is_meta else text, yaml.SafeLoader)
        except yaml.YAMLError as error:
            raise CannotEdit from error
        if not isinstance(root, MappingNode):
            raise CannotEdit
        self._root = root

    def with_requirement(self, section: str, spec: str, backend: str = "", everywhere: bool = True) -> str:
        """A `backend` limits the spec to that back end's variants, unless those are all: `everywhere`."""
        owner = self._output() if section == "run" else self._builder()
        specs = _child(_child(owner, "requirements"), section)
        for item in specs.value if backend and isinstance(specs, SequenceNode) else ():
            condition, then = _child(item, "if"), _child(item, "then")
            if condition and condition.value in _CONDITIONS[backend] and isinstance(then, SequenceNode):
                return self._merge(then, [spec])
        if everywhere or not backend:
            return self._merge(owner, {"requirements": {section: [spec]}})
        if self._is_meta:
            return self._merge(owner, {"requirements": {section: [spec]}}, f"  # [{_CONDITIONS[backend][0]}]")
        return self._merge(
            owner, {"requirements": {section: [{"if": _CONDITIONS[backend][0], "then": [spec]}]}}
        )

    def with_variable(self, name: str, value: str) -> str:
        """Set an environment variable for the build script."""
        if self._is_meta:
            return self._merge(self._builder(), {"build": {"script_env": [f"{name}={value}"]}})
        owner = self._builder()
        if not _child(_child(owner, "build"), "script") and _child(_child(self._root, "build"), "script"):
            owner = self._root  # its outputs inherit the script
        return self._merge(owner, {"build": {"script": {"env": {name: value}}}})

    def with_word_added(self, name: str, word: str) -> str:
        """Add a word to an environment variable of the build script, which need not be there yet."""
        script = _child(_child(self._builder(), "build"), "script")
        if isinstance(node := _child(_child(script, "env"), name), ScalarNode):
            return with_scalar_replaced(self._text, node, f"{node.value} {word}".strip())
        return self.with_variable(name, word)

    def with_package_renamed(self, old: str, new: str) -> str:
        """Rename it in every list of requirements."""
        starts = [
            self._text.index(old, node.start_mark.index)
            for key, value in _pairs(self._root)
            if key in ("host", "run", "run_constraints", "run_constrained")
            for node in _descendants(value)
            if isinstance(node, ScalarNode) and re.match(rf"{re.escape(old)}($|[\s<>=!~])", node.value)
        ]
        if not starts:
            raise CannotEdit
        text = self._text
        for start in sorted(set(starts), reverse=True):
            text = text[:start] + new + text[start + len(old) :]
        return text

    @property
    def output_index(self) -> int:
        """The output's place in the recipe's `outputs`."""
        outputs = _child(self._root, "outputs").value
        if self._output() not in outputs:
            raise CannotEdit  # it stands under an `if`
        return int(outputs.index(self._output()))

    def _output(self) -> MappingNode:
        outputs = _child(self._root, "outputs")
        if outputs is None:
            return self._root
        fits = []
        for node in _descendants(outputs):
            name = _child(node, "name") if self._is_meta else _child(_child(node, "package"), "name")
            if isinstance(node, MappingNode) and name:
                parts = _TEMPLATE.split(self._filled_in(name))[::2]
                if re.fullmatch(".*".join(map(re.escape, parts)), self._package, re.IGNORECASE):
                    fits.append((len("".join(parts)), node))
        if not fits:
            raise CannotEdit
        return max(fits, key=lambda fit: fit[0])[1]

    def _builder(self) -> MappingNode:
        """Return the part of the recipe whose script compiles the output's files."""
        output = self._output()
        if self._is_meta:
            return (
                output
                if _child(output, "script") or _child(_child(output, "build"), "script")
                else self._root
            )
        inherit = _child(output, "inherit")
        source = _child(inherit, "from") or inherit
        for node in _descendants(self._root) if source else ():
            name = _child(_child(node, "staging"), "name")
            if isinstance(node, MappingNode) and name and source and name.value == source.value:
                return node
        cache = _child(self._root, "cache")
        return cache if isinstance(cache, MappingNode) else output

    def _filled_in(self, node: Node) -> str:
        """Return a name as it is written, with the recipe's plain variables filled in."""
        values = dict(re.findall(r"""\{%-?\s*set\s+(\w+)\s*=\s*["']([^"']*)["']\s*-?%\}""", self._text))
        if context := _child(self._root, "context"):
            values |= {key: value.value for key, value in _pairs(context) if isinstance(value, ScalarNode)}
        written = self._text[node.start_mark.index : node.end_mark.index].strip("\"'")
        return _TEMPLATE.sub(lambda found: values.get(found[1].partition("|")[0].strip(), found[0]), written)

    def _merge(self, node: Node, addition: Mapping[str, Any] | Sequence[Any], comment: str = "") -> str:
        """Follow the addition's keys as far as the recipe has them, and write the rest there."""
        if isinstance(addition, Mapping) and isinstance(node, MappingNode):
            ((name, rest),) = addition.items()
            for key, value in node.value:
                if key.value == name and isinstance(rest, str):
                    raise CannotEdit  # the user's value stands
                if key.value == name and value.value == "" and not node.flow_style:
                    return self._add_lines(key, rest, key.start_mark.column + 2, comment)
                if key.value == name and self._has_conditions(key, value) and not isinstance(rest, Mapping):
                    return self._add_lines(
                        key, rest, self._indent(value), comment
                    )  # the end may be inside one
                if key.value == name:
                    return self._merge(value, rest, comment)
        elif isinstance(addition, Mapping) or not isinstance(node, SequenceNode):
            raise CannotEdit
        if not node.flow_style:
            return self._add_lines(node, addition, self._indent(node), comment)
        if comment:
            raise CannotEdit
        inner = json.dumps(addition)[1:-1]
        ends = [one.end_mark.index for one in _descendants(node) if one is not node]
        end = max(ends, default=node.start_mark.index + 1)
        return self._text[:end] + (", " if ends else "") + inner + self._text[end:]

    def _has_conditions(self, key: Node, value: Node) -> bool:
        is_block_list = isinstance(value, SequenceNode) and not value.flow_style
        return (
            self._is_meta and is_block_list and "{%" in self._text[key.end_mark.index : value.end_mark.index]
        )

    def _indent(self, block: Node) -> int:
        if isinstance(block, MappingNode):
            return int(block.value[0][0].start_mark.column)
        line = self._text[self._text.rfind("\n", 0, block.value[0].start_mark.index) + 1 :]
        return len(line) - len(line.lstrip(" "))

    def _add_lines(self, after: Node, addition: object, indent: int, comment: str) -> str:
        lines = (
            yaml.dump(addition, Dumper=_IndentingDumper, sort_keys=False, width=1 << 20).rstrip() + comment
        )
        # A block's own end lies beyond the comments that follow it, which belong to what comes next.
        leaves = (one for one in _descendants(after) if isinstance(one, ScalarNode) or one.flow_style)
        end = len(self._text[: max(one.end_mark.index for one in leaves)].rstrip())
        end += len(re.split(r"\r?\n", self._text[end:], maxsplit=1)[0])
        added = "\n" + textwrap.indent(lines, " " * indent)
        return (
            self._text[:end]
            + added.replace("\n", "\r\n" if "\r\n" in self._text else "\n")
            + self._text[end:]
        )


def with_scalar_replaced(text: str, node: Node, value: str) -> str:
    """Return the text with another value in the place of a node that stands on one line."""
    if node.start_mark.line != node.end_mark.line:
        raise CannotEdit
    lines = text.split("\n")
    line = lines[node.start_mark.line]
    lines[node.start_mark.line] = (
        line[: node.start_mark.column] + json.dumps(value) + line[node.end_mark.column :]
    )
    return "\n".join(lines)


def _without_jinja(text: str) -> str:
    """Return plain YAML in which everything else is at the same place."""
    text = re.sub(r"(?s)\{%.*?%\}|\{#.*?#\}", lambda found: re.sub(r"\S", " ", found[0]), text)
    return re.sub(r"\{\{.*?\}\}", lambda found: "x" * len(found[0]), text)


def _child(node: Node | None, name: str) -> Any:
    pairs = node.value if isinstance(node, MappingNode) else ()
    return next((value for key, value in pairs if key.value == name), None)


def _descendants(node: Node) -> Iterator[Any]:
    yield node
    if isinstance(node, MappingNode):
        for pair in node.value:
            yield from (one for child in pair for one in _descendants(child))
    elif isinstance(node, SequenceNode):
        for child in node.value:
            yield from _descendants(child)


def _pairs(node: Node) -> Iterator[tuple[str, Node]]:
    """Yield every key at any depth, with its value."""
    for mapping in _descendants(node):
        if isinstance(mapping, MappingNode):
            yield from ((key.value, value) for key, value in mapping.value)
