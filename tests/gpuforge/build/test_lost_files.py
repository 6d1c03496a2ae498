def lost(toy):
    return [path for row in toy.report("build").values() for path in row["lost_files"]]


def test_a_file_that_the_last_build_had_is_reported_once(toy):
    toy.only("touch $PREFIX/share/feature")
    assert lost(toy) == []
    toy.edit("recipe/recipe.yaml", "touch $PREFIX/share/feature", "true")
    assert "lacks files that its last build had: share/feature." in toy.run("build").stderr
    assert lost(toy) == []


def test_a_new_version_in_a_name_is_no_loss(toy):
    toy.only("cd $PREFIX/share; touch gone one-$PKG_VERSION.dist-info libone.so.$PKG_VERSION.0")
    toy.build()
    toy.edit("recipe/recipe.yaml", "version: '1'", "version: '2'")
    toy.edit("recipe/recipe.yaml", "touch gone", "touch")
    assert lost(toy) == ["share/gone"]


def test_the_loss_of_one_of_two_versions_is_reported(toy):
    toy.only("cd $PREFIX/share; touch libk12.9.so libk13.0.so")
    toy.build()
    toy.edit("recipe/recipe.yaml", " libk13.0.so", "")
    assert lost(toy) == ["share/libk13.0.so"]
