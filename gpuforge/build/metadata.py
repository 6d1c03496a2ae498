"""Takes out of a package's info/ whatever came from the machine, the environment or the clock."""

import json
import os
import re
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

import yaml

from gpuforge.conda.package import RECORD_KEY
from gpuforge.plan.private_values import PrivateValues
from gpuforge.util.secrets import MASK

INDEX = "info/index.json"
_RECIPE = "info/recipe/"
_RENDERED = f"{_RECIPE}rendered_recipe.yaml"
# What the builders render. The recipe's own files are shipped as they are written.
_YAML_FILES = (
    _RENDERED,
    *(f"{_RECIPE}{name}.yaml" for name in ("variant_config", "meta", "conda_build_config")),
    "info/tests/tests.yaml",
)
_JSON_FILES = (INDEX, "info/about.json", "info/hash_input.json", "info/run_exports.json")
_TEST_SCRIPTS = "info/test/run_test."
# These say what the package is, and what it is built with and needs.
_NEEDED = {"package", "string", "requirements", "subpackages", "channels", "directories"}
_NEEDED |= {"finalized_dependencies", "finalized_cache_dependencies", "cwd", "interpreter", "root_pkgs"}
_OUR_KEYS = {RECORD_KEY, f"{RECORD_KEY}_built_with", f"{RECORD_KEY}_records"}
# The builders write these lists in the order of a hash table.
_UNORDERED = {"depends", "constrains", "constraints", "specs", "resolved", "root_pkgs", "extend_keys"}
_UNORDERED |= {"ignore_build_only_deps", "ignore_version", "weak", "strong", f"{RECORD_KEY}_records"}
_EARLIEST_MS = 1_577_836_800_000  # 2020


class _Quoted(str):
    """A YAML scalar that must stay in quotes, so that "12.10" is still text."""


class _Loader(yaml.CBaseLoader):
    def construct_scalar(self, node: Any) -> str:
        return _Quoted(node.value) if node.style else str(node.value)


class _Dumper(yaml.CBaseDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(dict, lambda dumper, data: dumper.represent_mapping("tag:yaml.org,2002:map", data))
_Dumper.add_representer(list, lambda dumper, data: dumper.represent_sequence("tag:yaml.org,2002:seq", data))
_Dumper.add_representer(str, lambda dumper, data: dumper.represent_scalar("tag:yaml.org,2002:str", data))
_Dumper.add_representer(
    _Quoted, lambda dumper, data: dumper.represent_scalar("tag:yaml.org,2002:str", str(data), '"')
)


def timestamp_for(dependencies: Collection[int]) -> int:
    """Return a package's time in milliseconds: SOURCE_DATE_EPOCH, or that of its newest build dependency."""
    if (epoch := os.environ.get("SOURCE_DATE_EPOCH", "")).isdecimal():
        return int(epoch) * 1000
    return max([_EARLIEST_MS, *dependencies])


def normalize_metadata(
    files: dict[str, bytes], private: PrivateValues, timestamp: int, unshipped: Collection[str]
) -> None:
    """Change the files of info/ in place. `unshipped` are paths from the recipe's folder."""
    for name in unshipped:
        for folder in (_RECIPE, f"{_RECIPE}parent/"):
            files.pop(folder + name, None)

    # Beside a recipe.yaml, any other YAML file is the project's own.
    rendered_files = _YAML_FILES if _RENDERED not in files else (*_YAML_FILES[:2], _YAML_FILES[-1])
    trees = {name: yaml.load(files[name], _Loader) for name in rendered_files if name in files}
    trees |= {name: json.loads(files[name]) for name in _JSON_FILES if name in files}
    trees[INDEX]["timestamp"] = timestamp
    if _RENDERED in trees:
        _forget_machine(trees[_RENDERED], timestamp)

    scripts = (files[name] for name in files.keys() - trees.keys() if name.startswith(_RECIPE))
    public = json.dumps(trees[INDEX]) + b"\n".join(scripts).decode(errors="replace")
    private = private.extended(list(trees.values()), public)
    for name, tree in trees.items():
        tree = _in_order(tree if name in (INDEX, "info/run_exports.json") else _hidden(tree, private))
        if name in _JSON_FILES:
            files[name] = json.dumps(tree, indent=2, sort_keys=True, ensure_ascii=False).encode()
        else:
            files[name] = yaml.dump(tree, None, _Dumper, sort_keys=False, encoding="utf-8", width=1 << 20)
    for name in files:
        if name.startswith(_TEST_SCRIPTS):
            text = files[name].decode(errors="surrogateescape")
            files[name] = private.hide(text, "${{{}}}".format).encode(errors="surrogateescape")


def _forget_machine(rendered: dict[str, Any], timestamp: int) -> None:
    configuration = rendered["build_configuration"]
    configuration["timestamp"] = datetime.fromtimestamp(timestamp // 1000, UTC).isoformat()
    for platform in ("host_platform", "build_platform"):
        configuration[platform]["virtual_packages"] = []
    rendered.pop("extra_meta", None)  # a copy of the build record


def _hidden(tree: Any, private: PrivateValues, key: str = "", needed: Collection[str] = _NEEDED) -> Any:
    if key in needed:
        return tree
    if isinstance(tree, list):
        return [_hidden(item, private, key, needed) for item in tree]
    if isinstance(tree, dict) and key in ("context", "env"):
        return {name: _hidden_setting(name, value, private) for name, value in tree.items()}
    if isinstance(tree, dict):
        needed = _OUR_KEYS if key == "extra" else needed  # where the recipe chooses the keys
        return {name: _hidden(value, private, name, needed) for name, value in tree.items()}
    if not isinstance(tree, str):
        return tree
    hidden = private.hide(tree)
    if key == "script_env" and hidden == tree and tree.partition("=")[2] not in private.public:
        return tree.partition("=")[0]
    return tree if hidden == tree else _Quoted(hidden)


def _hidden_setting(name: str, value: Any, private: PrivateValues) -> Any:
    """Hide a value that is too short to be looked for, unless it is a word of the recipe or the index."""
    hidden = _hidden(value, private, needed=())
    if name in private.keys and hidden == value and isinstance(value, str):
        return value if re.search(rf"(?<!\w){re.escape(value)}(?!\w)", private.public) else _Quoted(MASK)
    return hidden


def _in_order(tree: Any, key: str = "") -> Any:
    if isinstance(tree, dict):
        names = sorted(tree) if key in ("env", "variant", "subpackages") else tree
        return {name: _in_order(tree[name], name) for name in names}
    if isinstance(tree, list):
        items = [_in_order(item) for item in tree]
        return sorted(items, key=json.dumps) if key in _UNORDERED else items
    return tree
