"""This machine's GPUs and compilers, for on-demand plugins and for the source build.

It stands beside moeferry, not in it, because the build needs it before moeferry can be imported.
"""

BACKENDS = ("cuda", "rocm")


class ToolkitError(RuntimeError):
    """Something is missing or wrong. The message has the cause and the next step."""


class BadSetting(ToolkitError):
    """An argument or an environment variable is wrong."""


def switch(name: str, value: str) -> bool | None:
    """Reads ON, OFF or AUTO, which is None, in their usual spellings."""
    word = value.strip().lower()
    if word in ("", "auto"):
        return None
    if word not in ("1", "on", "true", "yes", "y", "0", "off", "false", "no", "n"):
        raise BadSetting(f"{name} is '{value}'; set it to ON, OFF or AUTO")
    return word in ("1", "on", "true", "yes", "y")


def build_table(rows: list[dict[str, object]]) -> str:
    """What a source build holds, as it prints at its end and `python -m moeferry` prints later."""
    lines = (
        f"  {row['part']:<6} {'built' if row['built'] else 'not built':<10} {row['detail']}" for row in rows
    )
    return "\n".join(["This source build:", *lines])
