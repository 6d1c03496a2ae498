"""The names of the outputs that a split makes. That of an optional part is the part's name."""

CORE = "core"
WHOLE = ""  # the output that keeps the package's name, and installs all the others


def output_name(package: str, output: str) -> str:
    return f"{package}-{output}" if output else package
