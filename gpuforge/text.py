"""Reading the text files that users write, however their editor saved them."""

import codecs
from pathlib import Path

from gpuforge.errors import BadInput


def read_text(path: Path, label: str) -> str:
    """The file's text, with no byte-order mark and with Unix line ends."""
    try:
        data = path.read_bytes()
        text = data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        )
    except OSError as error:
        raise BadInput(f"{label}: {error.strerror}", "Check the path and its permissions.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{label}:{line}: this is not UTF-8 text", "Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
