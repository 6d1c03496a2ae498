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
_RATTLER_BUILD_YAML = (_RENDERED, f"{_RECIPE}variant_config.yaml", "info/tests/tests.yaml")
_CONDA_BUILD_YAML = (f"{_RECIPE}meta.yaml", f"{_RECIPE}conda_build_config.yaml")
_READ_BY_SOLVERS = (INDEX, "info/run_exports.json")  # so nothing in them may be hidden
_JSON_FILES = (*_READ_BY_SOLVERS, "info/about.json", "info/hash_input.json")
_TEST_SCRIPTS = "info/test/run_test."
# Nothing is hidden under these keys, which say what the package is, is built with and needs.
_PUBLIC_KEYS = {"package", "string", "requirements", "subpackages", "channels", "directories"}
_PUBLIC_KEYS |= {"finalized_dependencies", "finalized_cache_dependencies", "cwd", "interpreter", "root_pkgs"}
_OUR_KEYS = {RECORD_KEY, f"{RECORD_KEY}_built_with", f"{RECORD_KEY}_records"}
# The builders write these lists in the order of a hash table.
_UNORDERED = {"depends", "constrains", "constraints", "specs", "resolved", "root_pkgs", "extend_keys"}
_UNORDERED |= {"ignore_build_only_deps", "ignore_version", "weak", "strong", f"{RECORD_KEY}_records"}
_EARLIEST_MS = 1_577_836_800_000  # 2020


class _Quoted(str):
    """A YAML scalar that must stay in quotes, so that "12.10" is still text."""


class _Loader(yaml.CBaseLoader):
    """Loads every scalar as text, and marks those that were quoted."""

    def construct_scalar(self, node: Any) -> str:
        return _Quoted(node.value) if node.style else str(node.value)


class _Dumper(yaml.CBaseDumper):
    """Writes back what `_Loader` has read, with no aliases."""

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(dict, lambda dumper, data: dumper.represent_mapping("tag:yaml.org,2002:map", data))
_Dumper.add_representer(list, lambda dumper, data: dumper.represent_sequence("tag:yaml.org,2002:seq", data))
_Dumper.add_representer(str, lambda dumper, data: dumper.represent_scalar("tag:yaml.org,2002:str", data))
_Dumper.add_representer(
    _Quoted, lambda dumper, data: dumper.represent_scalar("tag:yaml.org,2002:str", str(data), '"')
)


def timestamp_for(dependency_times: Collection[int]) -> int:
    """Return a package's time in milliseconds: SOURCE_DATE_EPOCH, or that of its newest build dependency."""
    if (epoch := os.environ.get("SOURCE_DATE_EPOCH", "")).isdecimal():
        return int(epoch) * 1000
    return max([_EARLIEST_MS, *dependency_times])


def normalize_metadata(
    files: dict[str, bytes], private: PrivateValues, timestamp: int, unshipped: Collection[str]
) -> None:
    """Make the files of info/ reproducible and free of private values, in place.

    `unshipped` are the files to drop from the packaged recipe, by their paths from its folder.
    """
    for name in unshipped:
        files.pop(f"{_RECIPE}{name}", None)
        files.pop(f"{_RECIPE}parent/{name}", None)

    trees = _parse_generated_files(files)
    trees[INDEX]["timestamp"] = timestamp
    if _RENDERED in trees:
        _remove_machine_details(trees[_RENDERED], timestamp)

    recipe_files = (files[name] for name in files.keys() - trees.keys() if name.startswith(_RECIPE))
    public_text = json.dumps(trees[INDEX]) + b"\n".join(recipe_files).decode(errors="replace")
    private = private.extended(list(trees.values()), public_text)
    for name, tree in trees.items():
        shown = tree if name in _READ_BY_SOLVERS else _hide_private(tree, private)
        files[name] = _serialize(name, _sorted_tree(shown))
    for name in files:
        if name.startswith(_TEST_SCRIPTS):
            script = files[name].decode(errors="surrogateescape")
            script = private.hide(script, lambda variable: "${" + variable + "}")
            files[name] = script.encode(errors="surrogateescape")


def _parse_generated_files(files: dict[str, bytes]) -> dict[str, Any]:
    """Return the YAML and JSON files that the builder has written, parsed, by their names."""
    yaml_files = list(_RATTLER_BUILD_YAML)
    if _RENDERED not in files:  # beside a recipe.yaml, files of these names are the project's own
        yaml_files += _CONDA_BUILD_YAML
    trees = {name: yaml.load(files[name], _Loader) for name in yaml_files if name in files}
    return trees | {name: json.loads(files[name]) for name in _JSON_FILES if name in files}


def _serialize(file_name: str, tree: Any) -> bytes:
    if file_name in _JSON_FILES:
        return json.dumps(tree, indent=2, sort_keys=True, ensure_ascii=False).encode()
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, width=1 << 20).encode()


def _remove_machine_details(rendered: dict[str, Any], timestamp: int) -> None:
    configuration = rendered["build_configuration"]
    configuration["timestamp"] = datetime.fromtimestamp(timestamp // 1000, UTC).isoformat()
    for platform in ("host_platform", "build_platform"):
        configuration[platform]["virtual_packages"] = []
    rendered.pop("extra_meta", None)  # a copy of the build record


def _hide_private(
    tree: Any, private: PrivateValues, key: str = "", public_keys: Collection[str] = _PUBLIC_KEYS
) -> Any:
    """Return the tree, which is the value of `key`, with each private value replaced or masked."""
    if key in public_keys:
        return tree
    if isinstance(tree, list):
        return [_hide_private(item, private, key, public_keys) for item in tree]
    if isinstance(tree, dict) and key in ("context", "env"):
        return {name: _hide_setting(name, value, private) for name, value in tree.items()}
    if isinstance(tree, dict):
        if key == "extra":  # here the recipe chooses the keys, so their names mean nothing
            public_keys = _OUR_KEYS
        return {name: _hide_private(value, private, name, public_keys) for name, value in tree.items()}
    if not isinstance(tree, str):
        return tree
    hidden = private.hide(tree)
    if hidden != tree:
        return _Quoted(hidden)
    if key == "script_env":
        variable, _, value = tree.partition("=")
        return tree if value in private.public else variable
    return tree


def _hide_setting(name: str, value: Any, private: PrivateValues) -> Any:
    """Return an entry of `context` or `env`, masked if it was computed from the environment.

    This also hides a value that is too short to be searched for, unless it is a word of the public text.
    """
    hidden = _hide_private(value, private, public_keys=())
    if name in private.keys and hidden == value and isinstance(value, str):
        return value if re.search(rf"(?<!\w){re.escape(value)}(?!\w)", private.public) else _Quoted(MASK)
    return hidden


def _sorted_tree(tree: Any, key: str = "") -> Any:
    """Return the tree with the lists and mappings sorted whose order differs from build to build."""
    if isinstance(tree, dict):
        names = sorted(tree) if key in ("env", "variant", "subpackages") else tree
        return {name: _sorted_tree(tree[name], name) for name in names}
    if isinstance(tree, list):
        items = [_sorted_tree(item) for item in tree]
        return sorted(items, key=json.dumps) if key in _UNORDERED else items
    return tree
