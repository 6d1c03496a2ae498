"""The installed RDMA transport, over soft-RoCE in a guest. The cases are in rdma_cases.py."""

import pytest

from tests.recipe import guest
from tests.support import ROOT, create, run

pytestmark = [pytest.mark.slow, pytest.mark.extended]

CASES = (
    "no_device_is_explained",
    "a_port_that_is_down_is_explained_or_skipped",
    "overrides_are_obeyed_or_explained",
    "a_fabrics_settings_reach_the_links",
    "a_low_memlock_limit_is_explained_to_every_rank",
    "two_ranks_equal_one_process",
    "four_ranks_equal_one_process",
    "auto_takes_rdma_only_between_hosts",
    "every_survivor_names_a_killed_rank",
    "a_stalled_rank_is_named_at_the_timeout",
    "a_broken_link_between_live_ranks_is_reported",
)


# One test, because each pytest worker would boot a guest of its own.
def test_every_case_passes_over_soft_roce(tmp_path, prefix):
    guest.require()
    create("micromamba", prefix, "moeferry-rdma", "python=3.13", "numpy", "ml_dtypes")
    python, tests = prefix / "bin/python", ROOT / "tests"
    command = [python, "-u", tests / "recipe/rdma_cases.py", tests / "moeferry/group_ranks.py"]
    # Compiling is slow in the guest, so this leaves bytecode for all that the script imports.
    imports = f"import runpy; runpy.run_path({str(command[2])!r})"
    run(python, "-c", imports, env={"PYTHONPYCACHEPREFIX": ""})

    console = guest.boot(tmp_path, [prefix, tests], "env", "OMP_NUM_THREADS=1", *command, *CASES)
    print(console)
    failed = [case for case in CASES if f"passed: {case} " not in console]
    assert not failed, console
