"""Earlier releases, taken from the repository's history, to hold the present code against."""

import pytest

from tests.support import ROOT, extended, run, unavailable

RELEASES = {"0.1.0": "d3c1fd4", "0.2.0": "70674d1"}


@pytest.fixture(scope="session", params=[extended("0.1.0"), "0.2.0"])
def release(tmp_path_factory, request):
    """Return a folder that has the release's files."""
    commit = RELEASES[request.param]
    folder = tmp_path_factory.mktemp("release")
    archive = folder / "source.tar"
    if run("git", "archive", "-o", archive, commit, cwd=ROOT, status=None).returncode:
        unavailable(f"this clone does not have commit {commit}; run git fetch --unshallow")
    run("tar", "-xf", archive, cwd=folder)
    return folder
