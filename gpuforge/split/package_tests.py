"""Moves the tests that the package had to the outputs in which they still hold."""

from gpuforge.facts.file_uses import SITE, common_path
from gpuforge.recipes.yaml_text import Piece, entries, entry, item, pieces, value_of
from gpuforge.split.names import CORE, WHOLE
from gpuforge.split.original import Original
from gpuforge.split.sorting import Sorting
from gpuforge.util.globs import matches

LOAD_TEST = "test_loads.py"
IMPORT_TEST = "test_imports.py"  # what `init` wrote in its place up to 0.2
# A draft's test reads one package's files, so each output's own load test replaces it.
_DRAFT_TESTS = (f"python {LOAD_TEST} ${{{{ name }}}}", f"python {IMPORT_TEST} ")
# The paths that each key of a package_contents test stands for.
_PLACES = {"files": "{}", "bin": "bin/{}", "include": "include/{}", "lib": "lib/{{,lib}}{}{{,.*}}"}


def tests_by_output(original: Original, sorting: Sorting) -> dict[str, str]:
    """Return each output's tests. A check of a file follows that file; other tests stay with WHOLE."""
    tests = dict.fromkeys(sorting.requires, "")
    for test in pieces(value_of(original.sections, "tests")):
        kinds = entries(test.value)
        if "package_contents" in kinds:
            for output, text in _contents_by_output(kinds["package_contents"].value, sorting).items():
                tests[output] += item(entry("package_contents", text))
        elif not any(command in value_of(kinds, "script") for command in _DRAFT_TESTS):
            tests[WHOLE] += test.text
    return tests


def load_test_options(original: Original) -> str:
    """Return what follows the package's name in a draft's load test, which each output's test gets too."""
    for test in pieces(value_of(original.sections, "tests")):
        script = entries(test.value).get("script")
        if script and script.scalar and script.scalar.startswith(_DRAFT_TESTS[0]):
            return script.scalar.removeprefix(_DRAFT_TESTS[0]).partition("\n")[0]
    return ""


def _contents_by_output(checks: str, sorting: Sorting) -> dict[str, str]:
    """Return each output's share of the checks in a package_contents test."""
    texts: dict[str, str] = {}
    for key, check in entries(checks).items():
        if key == "strict":
            continue
        shares: dict[str, str] = {}
        for wanted in pieces(check.value):
            output = _holder(key, wanted, sorting)
            shares[output] = shares.get(output, "") + wanted.text
        for output, share in shares.items():
            texts[output] = texts.get(output, "") + check.with_value(share)
    return texts


def _holder(key: str, wanted: Piece, sorting: Sorting) -> str:
    """Return the output that has the file which an item of a package_contents test asks for."""
    if wanted.scalar is None:
        return CORE
    if key in _PLACES:
        glob = common_path(_PLACES[key].format(wanted.scalar))
    else:
        glob = f"{SITE}{wanted.scalar.replace('.', '/')}{{,.*}}"
    holders = {output for path, output in sorting.output.items() if matches(path, [glob])}
    return next((output for output in sorting.requires if output in holders), CORE)
