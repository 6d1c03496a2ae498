from gpuforge.build.wheels.links import Links
from tests.support import write_files


def test_links_become_copies_of_the_packages_own_files_and_the_rest_are_dropped(tmp_path):
    write_files(tmp_path, {"machine/secret": "secret", "prefix/data/own": "own", "prefix/other/file": ""})
    targets = {
        "alias": "data/own",
        "chain": "alias",
        "folder": "data",
        "data/absolute": tmp_path / "machine/secret",
        "data/relative": "../../machine/secret",
        "data/outer_folder": "../../machine",
        "through": "data/outer_folder/secret",
        "data/dangling": "nothing",
        "data/loop": "loop",
        "data/up": "..",
        "data/there": "../other",
        "other/back": "../data",
    }
    for name, target in targets.items():
        (tmp_path / "prefix" / name).symlink_to(target)
    links = Links(tmp_path / "prefix", ["data/own", "other/file", *targets])
    files = dict(links.files())
    assert set(files.values()) == {"data/own", "other/file"}
    assert {"alias", "chain", "folder/own", "folder/there/file", "other/back/own"} < set(files)
    bad = ("absolute", "relative", "outer_folder", "dangling", "loop", "up")
    assert {"through", *(f"{top}/{name}" for top in ("data", "folder") for name in bad)} < set(links.dropped)
    assert "out of the package" in links.dropped["through"] and "circle" in links.dropped["folder/there/back"]
    assert not (tmp_path / "prefix/folder/absolute").exists()
