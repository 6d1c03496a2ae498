"""What a package says of itself."""

from email.parser import HeaderParser

from gpuforge.facts import Artifact, SdkNeed
from gpuforge.util.nesting import load_json

SDK_NAME = "sdk.json"  # a wheel has it in its dist-info folder
SDK_FILE = f"info/{SDK_NAME}"


def describe(artifact: Artifact, name: str, data: bytes) -> None:
    """Fill in the artifact from one of its metadata files, for which `is_metadata` holds."""
    text = data.decode(errors="replace")
    if name == "info/index.json":
        artifact.describe_conda(load_json(text))
    elif name == "info/paths.json":
        artifact.prefixes |= {
            str(placeholder)
            for entry in load_json(text)["paths"]
            if (placeholder := entry.get("prefix_placeholder"))
        }
    elif name.endswith(SDK_NAME):
        need = load_json(text)
        libraries, run_paths = tuple(map(str, need["libraries"])), tuple(map(str, need.get("run_paths", ())))
        artifact.sdk = SdkNeed(str(need["name"]), str(need["version"]), libraries, run_paths)
    elif name.endswith("METADATA"):
        headers = HeaderParser().parsestr(text)
        artifact.name, artifact.version = str(headers["Name"] or ""), str(headers["Version"] or "")
        artifact.depends = [str(line) for line in headers.get_all("Requires-Dist", [])]
    else:
        tags = [str(tag).strip().split("-") for tag in HeaderParser().parsestr(text).get_all("Tag", [])]
        describe_tags(artifact, {tag[1] for tag in tags}, {tag[2] for tag in tags})


def describe_tags(artifact: Artifact, abis: set[str], platforms: set[str]) -> None:
    """Set a wheel's platform and Python ABI from its tags, such as manylinux_2_28_x86_64 and cp312."""
    artifact.platform = ".".join(sorted(platforms))
    artifact.python_abi = next(
        (abi.rstrip("mu") for abi in sorted(abis) if abi.startswith(("abi3", "cp"))), None
    )


def is_metadata(artifact: Artifact, name: str) -> bool:
    if artifact.kind == "conda":
        return name in ("info/index.json", "info/paths.json", SDK_FILE)
    folder, _, rest = name.partition("/")
    return folder.endswith(".dist-info") and rest in ("METADATA", "WHEEL", SDK_NAME)


def opens_libraries(source: bytes) -> bool:
    """Return whether Python code opens shared libraries itself, and so may supply what no run path does."""
    return any(
        word in source for word in (b"CDLL", b"LoadLibrary", b"load_library", b"_dynamic_lib", b"dlopen")
    )
