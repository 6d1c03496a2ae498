"""Fills in the templates. A project's text stays text in them."""

import json
import re
import shlex
import unicodedata
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_context
from jinja2.runtime import Context

from gpuforge import gpu
from gpuforge.gpu.registry import vendors
from gpuforge.gpu.vendor import Vendor
from gpuforge.init.matrix import GCC, backend_of, machine_rows
from gpuforge.init.sdk_variant import SDK, is_part_of_toolkit
from gpuforge.init.switches import Setting


def _quoted(text: str) -> str:
    """Return a quoted string that YAML and TOML read back as it is. Control characters become spaces."""
    return json.dumps(
        "".join(
            " " if unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") else letter for letter in text
        ),
        ensure_ascii=False,
    )


def recipe_text(text: str) -> str:
    """Return a value that a recipe reads back as it is, though its builder runs templates."""
    if "{" in text:
        return _quoted("${{ " + _quoted(text).replace("{", r"\u007b").replace("}", r"\u007d") + " }}")
    is_plain = re.fullmatch(r"(\.?[a-z][\w./-]*)( [<>=!~][\w.,<>=!~*]+| \* \w+\*)?", text)
    if is_plain and text not in ("true", "false", "null", ".inf", ".nan"):
        return text
    return _quoted(text)


def _recipe_string(text: str) -> str:
    """Return `recipe_text`, but always in quotes, since not every YAML reader takes `on` for a string."""
    return recipe_text(text) if "{" in text else _quoted(text)


def shell_value(text: str) -> str:
    """Return one word for bash, in which only the names of the build's own folders are expanded."""
    names = "(?:PREFIX|BUILD_PREFIX|SRC_DIR|CUDA_HOME|ROCM_PATH)"
    parts = re.split(rf"\$({names}\b|\{{{names}\}})", text)
    words = [f'"${part}"' if index % 2 else shlex.quote(part) for index, part in enumerate(parts) if part]
    return "".join(words) or "''"


def _spec(text: str) -> str:
    """Return a requirement for a recipe. One that is a template stays one."""
    is_template = text.startswith("$") or re.fullmatch(r"[\w-]+ \$\{\{ \w+ \}\}\.\*", text)
    return text if is_template else recipe_text(text)


def _assignment(setting: Setting, prefix: str) -> str:
    """Return a setting as one word for bash, such as -DUSE_CUDA=ON."""
    value = setting.value if setting.is_shell else shell_value(setting.value)
    return f"{shlex.quote(prefix + setting.name)}={value}"


def helper_scripts() -> list[Path]:
    """Return the files that are the same for every project. A recipe gets those that it mentions."""
    folders = [Path(gpu.__file__).parent, Path(__file__).parent, *(vendor.folder for vendor in vendors())]
    return [path for folder in folders for path in sorted(folder.glob("helpers/*.*"))]


@pass_context
def _sdk_backend(context: Context) -> str:
    """Return the back end of the draft's variant that has an SDK, or nothing."""
    variants = context.get("variants", {}).values()
    return next((backend_of(settings) for settings in variants if SDK in settings), "")


@pass_context
def _part(context: Context, vendor: Vendor[Any], block: str) -> str:
    return render_part(vendor, block, **context.get_all())


def render_part(vendor: Vendor[Any], block: str, /, **facts: object) -> str:
    """Return one block of a vendor's recipe.j2, or nothing if it has none of that name."""
    template = _environment().get_template(f"{vendor.folder.name}/recipe.j2")
    if block not in template.blocks:
        return ""
    return "".join(template.blocks[block](template.new_context(facts | {"vendor": vendor})))


@cache
def _environment() -> Environment:
    # Other delimiters than Jinja's own, which recipes and shell scripts are full of.
    environment = Environment(
        "<%",
        "%>",
        "<<",
        ">>",
        "<#",
        "#>",
        trim_blocks=True,
        keep_trailing_newline=True,
        loader=FileSystemLoader([Path(__file__).with_name("templates"), Path(gpu.__file__).parent]),
        undefined=StrictUndefined,
    )
    environment.filters |= {
        "quoted": _quoted,
        "text": recipe_text,
        "quoted_text": _recipe_string,
        "spec": _spec,
        "assignment": _assignment,
        "shell": shlex.quote,
        "value": shell_value,
    }
    environment.globals |= {"part": _part, "machine_rows": machine_rows, "gcc": str(GCC)}
    environment.globals |= {"sdk_backend": _sdk_backend}
    environment.tests |= {"part_of": is_part_of_toolkit}
    return environment


def render(template: str, **facts: object) -> str:
    return _environment().get_template(f"{template}.j2").render(facts)
