"""Takes apart the recipe that is to be split."""

import re
from dataclasses import dataclass

from gpuforge.builders import Output
from gpuforge.errors import BadInput
from gpuforge.recipes.recipe_edits import RecipeText
from gpuforge.recipes.yaml_text import CannotEdit, Piece, entries, entry, item, joined, pieces, value_of
from gpuforge.split.names import WHOLE, output_name

# A staging step cannot have these.
_UNSUPPORTED = ("always_include_files", "merge_build_and_host_envs")
_OF_THE_OUTPUT = ("package", "source", "build", "requirements", "tests")
_SHARED_SETTINGS = ("number", "skip")


@dataclass(frozen=True)
class Original:
    """The recipe before the split, cut into pieces."""

    name: str
    top: dict[str, Piece]  # as in a recipe of several outputs
    outputs: list[Piece]
    index: int  # of the output that is split
    sections: dict[str, Piece]  # that output's

    def section(self, *keys: str) -> dict[str, Piece]:
        """Return the entries that a path of keys leads to in the output that is split."""
        mapping = self.sections
        for key in keys:
            mapping = entries(value_of(mapping, key))
        return mapping

    def name_of(self, output: str) -> str:
        """Return an output's name, as a value in the recipe."""
        return output_name(self._written_name, output)

    def expression_of(self, output: str) -> str:
        """Return an output's name, as an expression for use inside a template."""
        if self._written_name == self.name:
            return f"'{output_name(self.name, output)}'"
        expression = self._written_name[3:-2].strip()
        return expression if output == WHOLE else f"{expression} ~ '-{output}'"

    @property
    def version(self) -> Piece:
        return self.section("package").get("version") or entries(value_of(self.top, "recipe"))["version"]

    @property
    def _written_name(self) -> str:
        """The package's name as the recipe has it, if that is a simple template, or else its value."""
        written = self.section("package")["name"].scalar or ""
        return written if re.fullmatch(r"\$\{\{[\w |]+\}\}", written) else self.name


def read_original(text: str, output: Output, label: str) -> Original:
    """Cut a recipe into pieces, or refuse one that cannot be split. `label` names its file."""
    top = entries(text)
    if "outputs" not in top:
        top = _with_outputs(top)
        index = 0
    else:
        try:
            index = RecipeText(text, output.name, is_meta=False).output_index
        except CannotEdit:
            raise BadInput(
                f"{label}: {output.name} is not a plain item of outputs", "Replace its `if` by a `skip`."
            ) from None
    outputs = pieces(top["outputs"].value)
    sections = entries(outputs[index].value)
    build, shared = entries(value_of(sections, "build")), entries(value_of(top, "build"))
    for key in _UNSUPPORTED:
        if key in build | shared:
            raise BadInput(f"{label}: outputs that share a compile cannot have {key}", "Build without it.")
    if "script" in shared:
        raise BadInput(
            f"{label}: every output runs the script at the recipe's top", f"Move it into {output.name}."
        )
    return Original(output.name, top, outputs, index, sections)


def _with_outputs(top: dict[str, Piece]) -> dict[str, Piece]:
    """Return a recipe of one package in the form that has a list of outputs."""
    package, build = entries(top["package"].value), entries(value_of(top, "build"))
    own_build = joined(piece for key, piece in build.items() if key not in _SHARED_SETTINGS)
    if "script" not in build:
        own_build += "script: build.sh\n"
    output = entry("package", package["name"].text) + (top["source"].text if "source" in top else "")
    output += entry("build", own_build)
    output += joined(top[key] for key in ("requirements", "tests") if key in top)

    text = ""
    for key, piece in top.items():
        if key == "package":
            shared = joined(build[key] for key in _SHARED_SETTINGS if key in build) or "number: 0\n"
            text += f"{piece.above}{entry('recipe', piece.value)}\n{entry('build', shared)}\n"
            text += entry("outputs", item(re.sub(r"(?m)^\n(?=\S)", "", output)))
        elif key not in _OF_THE_OUTPUT:
            text += piece.text
    return entries(text)
