"""Finds where a change belongs in a recipe.yaml or a meta.yaml. `yaml_text` makes the edit."""

import re
from collections.abc import Callable, Iterator

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gpuforge.conda.specs import spec_name
from gpuforge.gpu.registry import vendors
from gpuforge.recipes.yaml_text import (
    CannotEdit,
    Piece,
    child,
    descendants,
    entries,
    entry,
    item,
    joined,
    parse,
    pieces,
    quoted,
    with_added,
    with_scalar_replaced,
)

# How recipes say that a variant is for a back end. The first of each works in any recipe.
_CONDITIONS = {
    vendor.backend: (
        f'{vendor.toolkit.version_keys[0]} != "None"',
        f'backend == "{vendor.backend}"',
        f'backend == "{vendor.backend}" and not sdk',
    )
    for vendor in vendors()
}
_TEMPLATE = re.compile(r"\$?\{\{\s*(.*?)\s*\}\}")
_JINJA_SET = re.compile(r"""\{%-?\s*set\s+(\w+)\s*=\s*["']([^"']*)["']\s*-?%\}""")


class RecipeText:
    """A recipe's text. Each `with_` method returns it with one change to the output called `package`."""

    def __init__(self, text: str, package: str, is_meta: bool) -> None:
        self._text, self._package, self._is_meta = text, package, is_meta
        root = parse(text, has_jinja=is_meta)
        if not isinstance(root, MappingNode):
            raise CannotEdit
        self._root = root

    def with_requirement(self, section: str, spec: str, backend: str = "", everywhere: bool = True) -> str:
        """Add a requirement to build, host or run.

        With a `backend`, it is only for that back end's variants. `everywhere` says that there are no others.
        """
        owner = self._output() if section == "run" else self._compiling_section()
        specs = child(owner, "requirements", section)
        addition = item(quoted(spec))
        if backend and isinstance(specs, SequenceNode):
            for node in specs.value:
                test, then = child(node, "if"), child(node, "then")
                if test and test.value in _CONDITIONS[backend] and isinstance(then, SequenceNode):
                    return with_added(self._text, [], addition, then)
        if backend and not everywhere:
            condition = _CONDITIONS[backend][0]
            if self._is_meta:
                addition = item(f"{quoted(spec)}  # [{condition}]")
            else:
                addition = item(f"if: {condition}\n{entry('then', addition)}")
        return with_added(self._text, ["requirements", section], addition, owner)

    def with_variable(self, name: str, value: str) -> str:
        """Set an environment variable for the build script."""
        owner = self._compiling_section()
        if self._is_meta:
            return with_added(self._text, ["build", "script_env"], item(quoted(f"{name}={value}")), owner)
        if not child(owner, "build", "script") and child(self._root, "build", "script"):
            owner = self._root  # its outputs inherit the script
        if child(owner, "build", "script", "env", name):
            raise CannotEdit  # the user's value stands
        return with_added(self._text, ["build", "script", "env"], f"{name}: {quoted(value)}\n", owner)

    def with_word_added(self, name: str, word: str) -> str:
        """Add a word to an environment variable of the build script, which need not be there yet."""
        node = child(self._compiling_section(), "build", "script", "env", name)
        if isinstance(node, ScalarNode):
            return with_scalar_replaced(self._text, node, f"{node.value} {word}".strip())
        return self.with_variable(name, word)

    def with_package_renamed(self, old: str, new: str) -> str:
        """Rename a package in every list of host and run requirements."""
        starts = {
            self._text.index(old, spec.start_mark.index)
            for spec in self._specs()
            if re.match(rf"{re.escape(old)}($|[\s<>=!~])", spec.value)
        }
        if not starts:
            raise CannotEdit
        text = self._text
        for start in sorted(starts, reverse=True):
            text = text[:start] + new + text[start + len(old) :]
        return text

    @property
    def output_index(self) -> int:
        """The output's place in the recipe's `outputs`."""
        outputs = child(self._root, "outputs").value
        if self._output() not in outputs:
            raise CannotEdit  # it stands under an `if`
        return int(outputs.index(self._output()))

    def _specs(self) -> Iterator[ScalarNode]:
        """Yield every host requirement, run requirement and constraint."""
        for parent in descendants(self._root):
            for section in ("host", "run", "run_constraints", "run_constrained"):
                if specs := child(parent, section):
                    yield from (node for node in descendants(specs) if isinstance(node, ScalarNode))

    def _output(self) -> MappingNode:
        """Return the output whose name fits the package best. A template in a name matches anything."""
        outputs = child(self._root, "outputs")
        if outputs is None:
            return self._root
        matched_lengths: dict[MappingNode, int] = {}
        for node in descendants(outputs):
            if name := child(node, "name") if self._is_meta else child(node, "package", "name"):
                literals = _TEMPLATE.split(self._filled_in(name))[::2]
                if re.fullmatch(".*".join(map(re.escape, literals)), self._package, re.IGNORECASE):
                    matched_lengths[node] = len("".join(literals))
        if not matched_lengths:
            raise CannotEdit
        return max(matched_lengths, key=lambda node: matched_lengths[node])

    def _compiling_section(self) -> MappingNode:
        """Return the part of the recipe whose script compiles the output's files."""
        output = self._output()
        if self._is_meta:
            has_script = child(output, "script") or child(output, "build", "script")
            return output if has_script else self._root
        if inherited := child(output, "inherit", "from") or child(output, "inherit"):
            for node in descendants(self._root):
                name = child(node, "staging", "name")
                if isinstance(node, MappingNode) and name and name.value == inherited.value:
                    return node
        cache = child(self._root, "cache")
        return cache if isinstance(cache, MappingNode) else output

    def _filled_in(self, node: Node) -> str:
        """Return a name as it is written, with the recipe's plain variables filled in."""
        values = dict(_JINJA_SET.findall(self._text))
        if isinstance(context := child(self._root, "context"), MappingNode):
            values |= {
                key.value: value.value for key, value in context.value if isinstance(value, ScalarNode)
            }
        written = self._text[node.start_mark.index : node.end_mark.index].strip("\"'")
        return _TEMPLATE.sub(lambda match: values.get(match[1].partition("|")[0].strip(), match[0]), written)


def with_specs_changed(specs: str, change: Callable[[str, Piece], str]) -> str:
    """Return a list of requirements with each, also under an `if`, replaced by `change(name, piece)`."""
    result = ""
    for piece in pieces(specs):
        if piece.scalar is not None:
            result += change(_package_named_by(piece.scalar), piece)
            continue
        parts = entries(piece.value)
        new = {key: with_specs_changed(parts[key].value, change) for key in ("then", "else") if key in parts}
        if all(text == joined(pieces(parts[key].value)) for key, text in new.items()):
            result += piece.text
        elif any(new.values()):
            branches = entry("then", new["then"]) or "then: []\n"
            result += piece.with_value(parts["if"].text + branches + entry("else", new.get("else", "")))
    return result


def _package_named_by(spec: str) -> str:
    """Return zlib for `zlib 1.*` and for `${{ pin_compatible('zlib') }}`, and mpi for `${{ mpi }}`."""
    template = re.match(r"""\$\{\{\s*(?:pin_compatible\(\s*["']([^"']+)|(\w+)\s*\}\})""", spec)
    return (template[1] or template[2]) if template else spec_name(spec)
