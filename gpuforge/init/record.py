"""The record of what `init` was told and what it wrote, which `init --update` starts from.

It is a hidden file in variants/, since no build has that folder among its inputs.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from gpuforge.conda.channel_names import channel_names, with_conda_forge
from gpuforge.errors import BadInput
from gpuforge.init.options import InitOptions
from gpuforge.init.render import shell_value
from gpuforge.init.secrets import HIDDEN, is_secret
from gpuforge.project import init_record, recipe_in
from gpuforge.pypi.fetch import public_url
from gpuforge.util.text import read_text, without_secrets

_SCHEMA = 1


@dataclass(frozen=True)
class InitRecord:
    folder: str  # the recipe's, in the project
    options: InitOptions = field(default_factory=InitOptions)
    source: str = ""  # what --from named
    maintainer: str = ""
    variant_configs: tuple[str, ...] = ()  # from the project's root
    files: Mapping[str, str] = field(default_factory=dict)  # the text of each, as it was drafted
    channels: tuple[str, ...] = ()  # of -c, with each folder from the project's root

    @property
    def path(self) -> str:
        return init_record(self.folder)

    def dumps(self) -> str:
        """Return the record as JSON, with no credentials."""
        options = asdict(self.options)
        files = dict(self.files)
        for settings in (options["defines"], options["environment"]):
            for name, value in settings.items():
                if is_secret(name, value):
                    settings[name] = HIDDEN
                    variable = name.rpartition(":")[2]  # less any back end
                    written, hidden = f"{variable}={shell_value(value)}", f"{variable}={HIDDEN}"
                    files = {path: text.replace(written, hidden) for path, text in files.items()}
        record = {
            "about": "What `gpuforge init` was told and wrote. Commit it, for `gpuforge init --update`.",
            "schema": _SCHEMA,
            "source": public_url(self.source),
            "maintainer": self.maintainer,
            "variant_configs": self.variant_configs,
            "channels": [without_secrets(channel) for channel in self.channels],
            "options": options,
            "files": files,
        }
        return json.dumps(record, indent=2) + "\n"


def recorded_folders(root: Path) -> list[str]:
    """Return the folders of the project's recipes that have a record."""
    folders = (path.stem.removeprefix(".init-") for path in sorted(root.glob("variants/.init-*.json")))
    return [folder for folder in folders if recipe_in(root / folder)]


def read_record(root: Path, folder: str) -> InitRecord:
    """Return the record of the recipe in that folder. It is empty if there is none."""
    empty = InitRecord(folder)
    if not (root / empty.path).exists():
        return empty
    try:
        record = json.loads(read_text(root / empty.path, empty.path))
        if record["schema"] > _SCHEMA:
            raise BadInput(f"{empty.path} was written by a newer gpuforge", "Upgrade gpuforge.")
        options = InitOptions(**record["options"])
        files = {name: text for name, text in record["files"].items() if _is_packaging(name, folder)}
        configs = tuple(record["variant_configs"])
        channels = tuple(map(without_secrets, record.get("channels", ())))
        return InitRecord(folder, options, record["source"], record["maintainer"], configs, files, channels)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise BadInput(
            f"{empty.path} is damaged", "Restore it from git. Or remove it, and give init's flags again."
        ) from None


def laid_over(earlier: InitOptions, given: InitOptions) -> InitOptions:
    """Return the earlier options, with those that are given now in their place. Host packages add up."""
    options = _merged(asdict(earlier), asdict(given))
    return replace(InitOptions(**options), host=tuple(dict.fromkeys([*earlier.host, *given.host])))


def channels_laid_over(earlier: Sequence[str], given: Sequence[str], root: Path) -> tuple[str, ...]:
    """Return the channels that are given now and then the earlier ones, with each near folder from `root`."""
    if not given:
        return tuple(earlier)
    channels = []
    for name in channel_names(given if earlier else with_conda_forge(given)):
        if name.startswith("file:"):
            whole = url2pathname(urlsplit(name).path)
            folder = os.path.relpath(whole, root)
            if folder.startswith("../../"):  # a site's channel, which a clone elsewhere must find too
                folder = whole
            channels.append(folder if folder.startswith((".", "/")) else f"./{folder}")
        else:
            channels.append(name)
    public = set(map(without_secrets, channels))
    return (*channels, *(name for name in earlier if name not in public))


def _merged(earlier: Any, given: Any) -> Any:
    if isinstance(earlier, dict) and isinstance(given, dict):
        return earlier | {
            key: _merged(earlier[key], value) if key in earlier else value for key, value in given.items()
        }
    value = earlier if given in (None, (), []) else given
    return tuple(value) if isinstance(value, list) else value


def _is_packaging(name: str, folder: str) -> bool:
    """Return whether `init` could have written that path. An update may remove what a record names."""
    return str(Path(name).parent) in (folder, "variants", ".github/workflows", ".")
