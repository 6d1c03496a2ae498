"""The usual names of the folders whose sources are not a project's product."""

import re

NOT_BUILT = re.compile(r"(?i)docs?|examples?|samples?|demos?|tutorials?|tests?|testing|bench(marks?)?")
VENDORED = re.compile(r"(?i)(third|3rd)[-_]?party|extern(al)?s?|vendor(ed)?|deps|submodules")
