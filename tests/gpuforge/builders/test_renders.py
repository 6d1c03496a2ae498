import json

import pytest


def version(toy, **env):
    return json.loads(toy.run("matrix", "--json", env=env).stdout)["builds"][0]["version"]


@pytest.mark.parametrize("call", ['env.get("WANTED")', 'env.get("WAN" ~ "TED")'])
def test_a_cached_render_follows_the_variables_that_the_recipe_reads(toy, tmp_path, call):
    toy.only("true", package={"name": "one", "version": "${{ " + call + " }}"})
    assert [version(toy, WANTED=wanted) for wanted in ("1.1", "1.1", "1.2")] == ["1.1", "1.1", "1.2"]
    assert len(list(tmp_path.glob("cache/renders/*"))) == ("~" not in call)


def test_a_render_that_reads_a_file_is_not_cached(toy):
    toy.only("true", package={"name": "one", "version": '${{ load_from_file("v.json").v }}'})
    for wanted in ("1.1", "1.2"):
        toy.write("recipe/v.json", json.dumps({"v": wanted}))
        toy.write("v.json", json.dumps({"v": wanted}))
        assert version(toy) == wanted
