"""What lies outside the project's files counts too, or else the build is never called fresh."""

import os

import pytest

from gpuforge.conda.channel import Channel
from tests.gpuforge.binaries import conda
from tests.support import commit_all, git, write_files


def reason(toy, *arguments, **options):
    return toy.report("matrix", *arguments, **options)["one/default"]["reason"]


@pytest.mark.parametrize(
    "template", ['env.get("MODE")', "env.get('MODE', default='x')", "env . get( name )", 'env.exists("MODE")']
)
def test_a_variable_that_a_script_reads_counts(toy, template):
    toy.only(f"echo ${{{{ {template} }}}}", context={"name": "MODE"})
    toy.build(env={"MODE": "fast"})
    assert reason(toy, env={"MODE": "fast"}) == ""
    assert "$MODE" in reason(toy, env={"MODE": "slow"})


def test_what_cannot_be_tracked_is_always_built_and_can_still_be_published(toy, tmp_path):
    toy.only("""echo ${{ env.get("MO" ~ "DE") }}""")
    for mode in ("fast", "slow"):
        toy.build(env={"MODE": mode})
        assert toy.said() == mode
    assert "whose name is computed" in reason(toy, env={"MODE": "slow"})
    assert "may be out of date" in toy.run("publish", tmp_path / "public", env={"MODE": "slow"}).stderr


@pytest.mark.parametrize("place", [{"branch": "trunk"}, {}])
def test_a_git_source_that_has_moved_is_stale(toy, tmp_path, place):
    upstream = write_files(tmp_path / "theirs", {"a.txt": "first"})
    commit_all(upstream)
    git(upstream, "branch", "-M", "trunk")
    toy.only("cat a.txt", source={"git": str(upstream), **place})
    toy.build()
    assert reason(toy) == ""
    write_files(upstream, {"a.txt": "second"})
    git(upstream, "commit", "-am", "second")
    assert str(upstream) in reason(toy)
    toy.build()
    assert toy.said() == "second"


def test_a_build_that_asks_git_gets_the_history_and_depends_on_it(toy):
    toy.only("git describe --tags", source="..")
    toy.write(".gitignore", "dist\n")
    commit_all(toy.root)
    git(toy.root, "tag", "v1")
    toy.build()
    assert (toy.said(), reason(toy)) == ("v1", "")
    git(toy.root, "commit", "--allow-empty", "-m", "next")
    assert "git history changed" in reason(toy)


def test_the_copy_looks_changed_to_git_only_if_the_checkout_is(toy):
    toy.only("git -C $RECIPE_DIR describe --tags --dirty")
    toy.write("notes/é.md", "no source")
    commit_all(toy.root)
    git(toy.root, "tag", "v1")
    toy.build()
    assert toy.said() == "v1"
    toy.edit("src/base/header.txt", "one", "two")
    toy.build()
    assert toy.said() == "v1-dirty"


def test_a_commit_does_not_make_stale_a_build_that_never_asks_git(toy):
    toy.only("ls -A", source="..")
    commit_all(toy.root)
    toy.build()
    git(toy.root, "commit", "--allow-empty", "-m", "next")
    assert ".git" in toy.said().split() and reason(toy) == ""


def test_the_projects_own_repository_can_be_a_git_source_also_from_a_worktree(toy, tmp_path):
    toy.only("git log --format=%s; cat src/base/header.txt", source={"git": "../"})
    commit_all(toy.root)
    git(toy.root, "worktree", "add", tmp_path / "worktree")
    for root in (toy.root, tmp_path / "worktree"):
        toy.run("build", "--force", "-C", root, "-o", toy.dist)
        assert toy.said() == "test\nheader one"


def test_the_channel_list_and_a_dependency_rebuilt_under_its_name_count(toy, tmp_path):
    def offer(folder, text):
        channel = Channel(folder)
        channel.add(conda({"share/dep": text}, "dep", folder=tmp_path))
        channel.sync()

    toy.only("cat $PREFIX/share/dep", requirements={"host": ["dep"]})
    offer(toy.upstream, b"old")
    toy.build()
    offer(tmp_path / "other", b"other")
    assert reason(toy) == "" and reason(toy, "-c", tmp_path / "other") == "changed: the channel list"
    offer(toy.upstream, b"fixed")
    assert reason(toy) == "rebuilt in its channel under the same name: dep"
    toy.build()
    assert (toy.said(), reason(toy)) == ("fixed", "")


def test_update_notices_a_rebuild_on_a_server(toy, remote, tmp_path):
    toy.only("cat $PREFIX/share/dep", requirements={"host": ["dep"]})
    toy.build("-c", f"{remote}/open")
    channel = Channel(tmp_path / "served")
    channel.add(conda({"share/dep": b"fixed"}, "dep", folder=tmp_path))
    os.utime(channel.folder / "linux-64/repodata.json", (2e9, 2e9))  # the server tells time in seconds
    toy.build("--update", "-c", f"{remote}/open")
    assert toy.said() == "fixed"


@pytest.mark.parametrize(("target", "script"), [("outer/a.txt", "cat link"), ("outer", "cat link/a.txt")])
def test_what_a_link_leads_to_outside_the_tree_counts(toy, tmp_path, target, script):
    write_files(tmp_path, {"outer/a.txt": "first"})
    (toy.root / "src/link").symlink_to(tmp_path / target)
    toy.only(script)
    toy.build()
    assert reason(toy) == ""
    write_files(tmp_path, {"outer/a.txt": "second"})
    assert reason(toy) == "changed: the target of src/link"


def test_links_behind_a_link_count_and_so_does_the_executable_bit(toy, tmp_path):
    write_files(tmp_path, {"outer/a.txt": "", "further/b.txt": "first"})
    (toy.root / "src/link").symlink_to(tmp_path / "outer")
    for name, target in (("next", "further"), ("loop", "outer"), ("another-loop", "outer")):
        (tmp_path / "outer" / name).symlink_to(tmp_path / target)
    toy.only("cp link/next/b.txt $PREFIX/")
    for change in (lambda path: path.write_text("second"), lambda path: path.chmod(0o755)):
        toy.build()
        assert reason(toy) == ""
        change(tmp_path / "further/b.txt")
        assert reason(toy) == "changed: the target of src/link"


def test_force_builds_what_is_selected_and_not_what_that_needs(built):
    assert built.build("--force", "toy-tool") == {"toy-base": "fresh", "toy-tool": "built"}
