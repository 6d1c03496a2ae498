import json
import shutil
from pathlib import Path

import pytest
import yaml

from gpuforge.conda.package import read_info
from gpuforge.conda.tools import program
from gpuforge.plan.builds import make_plan
from gpuforge.project import Project, find_recipe, find_root
from gpuforge.util.cache import download_cache
from tests.gpuforge.binaries import payload
from tests.server import Guarded
from tests.support import GPUFORGE, commit_all, extended, run

pytestmark = pytest.mark.xdist_group("conda-build")
RECIPE = "conda.recipe/meta.yaml"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """One cache for all of these, so that conda-build is fetched once."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RATTLER_CACHE_DIR", str(download_cache()))
        patch.setenv("GPUFORGE_CACHE", str(folder))
        program("conda-build")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def meta(toy, cache):
    shutil.rmtree(toy.root)
    shutil.copytree(Path(__file__).parents[1] / "toy_meta", toy.root)
    toy.env["GPUFORGE_CACHE"] = str(cache)
    return toy


def rows(toy, *arguments, **options):
    """By package and toolkit, as one variant gives several builds here: toy-gpu/cuda129."""
    builds = json.loads(toy.run(*arguments, "--json", **options).stdout)["builds"]
    return {f"{row['name']}/{row['build']}".split("_")[0].split("/h")[0]: row for row in builds}


def info(toy, row, name):
    path = toy.dist / "{subdir}/{name}-{version}-{build}.conda".format(**row)
    return json.loads(read_info(path, [name])[name])


def test_the_recipe_is_found_in_the_usual_places_and_from_inside_its_folder(tmp_path):
    assert find_recipe(tmp_path) is None
    for folder in (".", "conda", "conda-recipe", "conda.recipe", "recipe"):
        for name in ("meta.yaml", "recipe.yaml"):
            recipe = tmp_path / folder / name
            recipe.parent.mkdir(exist_ok=True)
            recipe.touch()
            assert (find_recipe(tmp_path), find_root(recipe.parent)) == (recipe, tmp_path)


@pytest.mark.slow
def test_a_meta_yaml_is_built_once_and_again_only_where_it_is_edited(meta, tmp_path):
    (tmp_path / ".condarc").write_text(f"channels: [{tmp_path}/absent]\ncreate_default_packages: [absent]\n")
    host = {"HOME": str(tmp_path), "CFLAGS": "-march=native", "CCACHE_DIR": str(tmp_path / "ccache")}
    built = rows(meta, "build", "-j2", env=host)
    assert {key: row["result"] for key, row in built.items()} == dict.fromkeys(
        ("toy-base", "toy-gpu/cuda129", "toy-gpu/cuda130"), "built"
    )
    base, gpu = built["toy-base"], built["toy-gpu/cuda130"]
    assert f"cores=2 ccache={tmp_path}/ccache flags=.\n" in Path(base["log"]).read_text()
    assert info(meta, base, "about.json")["summary"] == "tux"
    assert f"toy-base 1.0 {base['build']}" in info(meta, gpu, "index.json")["depends"]
    assert [entry["_path"] for entry in info(meta, gpu, "paths.json")["paths"]] == [
        "share/gpu.txt",
        "share/new.txt",
    ]

    meta.edit(RECIPE, "outputs:", "outputs:  # a comment")
    assert {row["result"] for row in rows(meta, "build", "--update").values()} == {"fresh"}

    meta.edit("conda.recipe/gpu.sh", "cp", "echo 'gpu.cu:3:1: error: no such kernel'; exit 1; cp")
    assert {key: row["reason"] for key, row in rows(meta, "matrix").items() if row["state"] == "stale"} == (
        dict.fromkeys(("toy-gpu/cuda129", "toy-gpu/cuda130"), "build script changed: conda.recipe/gpu.sh")
    )
    (failed,) = (row for row in rows(meta, "build", "-j1", status=1).values() if row["result"] == "failed")
    assert failed["reason"].startswith("gpu.cu:3:1: error: no such kernel")


@pytest.mark.slow
def test_pins_count_as_part_of_the_recipe_with_no_channel_to_ask(meta, monkeypatch):
    def outputs():
        plan = make_plan(Project(meta.root, meta.dist, ((meta.root / "absent").as_uri(),)))
        return {build.output.name: build.output for build in plan.builds}

    monkeypatch.setenv("GPUFORGE_CACHE", meta.env["GPUFORGE_CACHE"])
    meta.edit(RECIPE, "host:", "host:\n        - zlib")
    meta.edit(RECIPE, "- __cuda", '- {{ pin_compatible("zlib", max_pin="x") }}')
    before = outputs()
    assert f"toy-base 1.0 {before['toy-base'].build}" in before["toy-gpu"].run_specs
    meta.edit(RECIPE, 'max_pin="x"', 'max_pin="x.x"')
    assert [name for name, after in outputs().items() if after.recipe != before[name].recipe] == ["toy-gpu"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("{{ mascott }}", [f"cannot render {RECIPE} for default", "'mascott' is undefined"]),
        ("a: b", [f"cannot render {RECIPE} for default", "mapping values are not allowed", "line 16"]),
        ("{{ GIT_DESCRIBE_TAG }}", ["'GIT_DESCRIBE_TAG' is undefined", "needs a tag"]),
        ("{{ HG_NUM_ID }}", [f"{RECIPE}:16: HG_NUM_ID is known only once"]),
    ],
)
def test_a_recipe_that_cannot_be_rendered_is_named_with_the_cause(meta, new, expected):
    meta.edit(RECIPE, "{{ mascot }}", new)
    message = " ".join(meta.run("matrix", status=2).stderr.split())
    assert all(part in message for part in expected), message


@pytest.mark.slow
def test_its_script_env_counts_its_script_is_sandboxed_and_its_channels_password_is_left_out(meta, remote):
    script = (
        "mkdir -p $PREFIX/share; (echo $MODE; cat $PREFIX/share/dep; ls /usr/include) > $PREFIX/share/said"
    )
    recipe = {"package": {"name": "one", "version": "1"}, "requirements": {"host": ["dep"]}}
    recipe["build"] = {"script": script, "script_env": ["MODE"]}
    meta.write(RECIPE, yaml.safe_dump(recipe, width=1000))
    meta.write("gpuforge.toml", "sandbox = true")
    (meta.root / "conda.recipe/conda_build_config.yaml").unlink()
    channel = ("-c", remote.replace("://", f"://me:{Guarded.PASSWORD}@") + "/basic")
    meta.build(*channel, env={"MODE": "fast"})
    assert meta.said() == "fast\ndep"
    info = payload(next(meta.dist.glob("*/one-*.conda")), "info")
    assert (
        Guarded.PASSWORD.encode() not in b"".join(info.values())
        and b"pkg:conda/dep@1" in info["info/sbom.cdx.json"]
    )
    reasons = [
        meta.report("matrix", *channel, env={"MODE": mode})["one/default"]["reason"]
        for mode in ("fast", "slow")
    ]
    assert reasons == ["", "changed: $MODE"]


@pytest.mark.slow
def test_a_meta_yaml_that_names_its_prefix_stays_fresh_and_hides_the_environment(meta):
    (meta.root / "conda.recipe/conda_build_config.yaml").unlink()
    script = "echo 1 > {{ PREFIX }}/file; true {{ environ['DOOR'] | trim }}"
    recipe = f"package: {{name: one, version: '1'}}\nbuild:\n  script: {script}\n"
    meta.write(RECIPE, recipe + "test:\n  commands:\n    - true {{ environ['DOOR'] }}\n")
    env = {"DOOR": "open-sesame\n"}
    assert meta.build(env=env) == {"one/default": "built"}
    assert meta.build(env=env) == {"one/default": "fresh"}
    info = payload(next(meta.dist.glob("*/one-*.conda")), "info")
    assert b"sesame" not in b"".join(info.values()) and b"true ${DOOR}" in info["info/test/run_test.sh"]


@pytest.mark.slow
@pytest.mark.parametrize("source", [extended("git_url"), "path"])
def test_a_version_from_git_describe_is_rendered_and_built(meta, source):
    lines = [
        "package:\n  name: one\n  version: {{ environ.get('GIT_DESCRIBE_TAG').lstrip('v') }}",
        f"source:\n  {source}: ..",
        "build:\n  string: {{ GIT_BUILD_STR }}\n  script: echo $GIT_FULL_HASH > $PREFIX/said\n",
    ]
    meta.write(RECIPE, "\n".join(lines))
    commit_all(meta.root)
    run("git", "tag", "v2.1", cwd=meta.root)
    meta.write("later", "")
    commit_all(meta.root)
    commit = run("git", "rev-parse", "HEAD", cwd=meta.root).stdout
    meta.run("build")
    assert payload(meta.dist / f"linux-64/one-2.1-1_g{commit[:7]}.conda")["said"].decode() == commit


@pytest.mark.slow
@pytest.mark.parametrize("script", [extended("build.sh"), "base.sh"])
def test_shell_opens_where_the_top_level_or_an_output_has_failed(meta, script):
    meta.write(f"conda.recipe/{script}", "echo half > made.o; exit 1\n")
    meta.run("build", "toy-base", status=1)
    command = [
        "shell",
        "toy-base",
        "--",
        "sh",
        "-c",
        'cat made.o; echo $PKG_VERSION; test -n "$CONDA_PREFIX"',
    ]
    assert run(*GPUFORGE, *command, cwd=meta.root, env=meta.env).stdout == "half\n1.0\n"
