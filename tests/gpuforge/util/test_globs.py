import pytest

from gpuforge.plan.source_files import list_files
from gpuforge.util.globs import Source
from tests.support import run

FILES = ("top.txt", "a/x.txt", "a/.hidden", "b/top.txt", "b/a/y.txt", "b/z.cu")
GLOBS = (
    "top.txt",
    "./a/",
    "a",
    "a/**",
    "*.txt",
    "b/*.txt",
    "{top.txt,b/*.cu}",
    "**/top.txt",
    "b/**/y.txt",
    "a/y.txt",
)


@pytest.fixture
def tree(toy):
    for name in FILES:
        toy.write(f"tree/{name}", "")
    return toy.root / "tree"


def names(source):
    return {path.relative_to(source.path).as_posix() for path in list_files(source)}


def test_globs_select_what_rattler_build_selects(toy, tree, tmp_path):
    cases = [(kind, glob) for kind in ("include", "exclude") for glob in GLOBS]
    sources = [
        {"path": str(tree), "filter": {kind: [glob]}, "target_directory": f"t{index}"}
        for index, (kind, glob) in enumerate(cases)
    ]
    recipe = {
        "package": {"name": "g", "version": "1"},
        "source": sources,
        "build": {"script": f"cp -r . {tmp_path}/got"},
    }
    toy.write("probe/recipe.yaml", repr(recipe))
    run(
        "rattler-build",
        "build",
        "-r",
        toy.root / "probe",
        "-c",
        toy.upstream,
        "--output-dir",
        tmp_path / "out",
    )
    for index, (kind, glob) in enumerate(cases):
        folder = tmp_path / f"got/t{index}"
        theirs = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
        assert names(Source(tree, **{kind: (glob,)})) == theirs, (kind, glob)


def test_the_nearest_gitignore_wins_and_a_source_can_opt_out(toy, tree):
    toy.write("tree/.gitignore", "*.txt\n/a/\n")
    toy.write("tree/b/.gitignore", "!top.txt\n")
    assert names(Source(tree)) == {".gitignore", "b/.gitignore", "b/top.txt", "b/z.cu"}
    assert names(Source(tree, use_gitignore=False)) == {*FILES, ".gitignore", "b/.gitignore"}
