"""What dry builds with a switch turned either way say of it."""

from dataclasses import replace

import pytest

from gpuforge.facts.parts import PART_NAMED
from gpuforge.probe.headers import Headers
from gpuforge.split.switches import Switch
from gpuforge.split.trial import TrialFailed, tried, turned_off
from tests.gpuforge.drafts import call, observation
from tests.support import run

SWITCH = Switch(PART_NAMED["rpc"], "SERVER", is_cmake=True, on="ON", off="OFF")
WITH_GRPC = observation(calls=[call("c++ core.o -lgrpc++ -lprotobuf"), call("c++ plugin.o -lgrpc")])
COMPANIONS = ("libprotobuf", "libabseil", "libzlib", "openssl")


@pytest.mark.parametrize(
    ("seen", "kept"),
    [
        ({"calls": [call("c++ core.o -lm")]}, ""),
        ({"calls": [call("c++ core.o -lz -lcrypto")]}, "libzlib openssl"),
        ({"calls": [call("c++ core.o /env/lib/libprotobuf.so.32")]}, "libprotobuf libabseil libzlib"),
        ({"headers": Headers(frozenset({"absl/types/span.h"}), ())}, "libabseil"),
    ],
)
def test_a_build_without_grpc_keeps_what_it_still_uses(seen, kept):
    switch = tried(SWITCH, WITH_GRPC, lambda _: observation(**seen))
    assert [name for name in COMPANIONS if name not in switch.unused_when_off] == kept.split()


@pytest.mark.parametrize(("off", "on"), [("OFF", "ON"), ("ON", "OFF")])
def test_off_is_the_value_that_takes_the_library_away(off, on):
    plugin_only = replace(WITH_GRPC, calls=WITH_GRPC.calls[1:])
    switch = tried(SWITCH, WITH_GRPC, lambda switch: plugin_only if switch.off == off else WITH_GRPC)
    assert (switch.off, switch.on) == (off, on)


def test_an_unrelated_option_is_no_switch():
    assert tried(SWITCH, WITH_GRPC, lambda _: WITH_GRPC) is None


def test_a_dry_build_that_fails_shows_nothing():
    with pytest.raises(TrialFailed):
        tried(SWITCH, WITH_GRPC, lambda _: observation(passed=False))


def test_the_trial_replaces_the_scripts_own_value():
    assert run("bash", "-uc", turned_off(SWITCH, "echo -DSERVER=ON")).stdout == "-DSERVER=OFF\n"
