"""MkDocs hooks that add what lies elsewhere: the commands, rules and API, and the pages in the root."""

import inspect
import re
from pathlib import Path
from typing import Any

import typer.main

from gpuforge import api
from gpuforge.audit.report import RULES
from gpuforge.cli.app import make_app

ROOT = Path(__file__).parent.parent
ROOT_PAGES = ["CHANGELOG.md", "CONTRIBUTING.md"]


def on_files(files: Any, config: Any) -> None:
    """Add the pages of the repository's root, with their links made relative to docs/."""
    from mkdocs.structure.files import File  # the tests import this module without MkDocs

    for name in ROOT_PAGES:
        text = (ROOT / name).read_text().replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown: str, **_context: Any) -> str:
    """Replace each `<!-- generated: NAME -->` comment by the text that it names."""
    generators = {"commands": commands, "rules": rules, "functions": functions, "classes": classes}
    return re.sub(r"<!-- generated: (\w+) -->", lambda match: generators[match[1]](), markdown)


def functions() -> str:
    """Return a mkdocstrings directive for each function of the API."""
    names = [name for name in api.__all__ if inspect.isfunction(getattr(api, name))]
    return "\n\n".join(f"::: gpuforge.api.{name}" for name in names)


def classes() -> str:
    """Return a mkdocstrings directive for each class of the API. Its signature shows its fields."""
    directives = []
    for name in api.__all__:
        exported = getattr(api, name)
        if inspect.isclass(exported):
            members = ", ".join(_methods_and_properties(exported))
            directives.append(f"::: gpuforge.api.{name}\n    options: {{members: [{members}]}}")
    return "\n\n".join(directives)


def _methods_and_properties(owner: type) -> list[str]:
    return [
        name
        for name, member in vars(owner).items()
        if not name.startswith("_") and (isinstance(member, property) or inspect.isfunction(member))
    ]


def rules() -> str:
    """Return a table of the audit rules, from their docstrings."""
    rows = ["| rule | severity | when |", "| --- | --- | --- |"]
    for rule in RULES.values():
        description = " ".join((rule.check.__doc__ or "").split())
        rows.append(f"| `{rule.id}` | {rule.severity} | {description} |")
    return "\n".join(rows)


def commands() -> str:
    """Return a section for each verb, with its help, its example and its arguments."""
    sections = []
    for verb, command in typer.main.get_group(make_app()).commands.items():
        rows = ["| argument | meaning | default |", "| --- | --- | --- |"]
        rows += [_argument_row(parameter) for parameter in command.params]
        example = (command.epilog or "").removeprefix("Example: ")
        summary = inspect.cleandoc(command.help or "")
        sections += [f"## {verb}", summary, f"```sh\n{example}\n```", "\n".join(rows)]
    return "\n\n".join(sections)


def _argument_row(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        spelling = f"`{parameter.metavar}`"
    else:
        names = sorted(parameter.opts, key=len)
        if parameter.metavar:
            names[-1] += f" {parameter.metavar}"
        spelling = ", ".join(f"`{name}`" for name in names)
    meaning = parameter.help or ""
    if parameter.envvar:
        meaning += f" `{parameter.envvar}` also sets it."
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default or ""
    return f"| {spelling} | {meaning} | {default} |"
