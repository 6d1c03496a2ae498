"""Variants that are built only when they are named."""

import pytest


@pytest.fixture
def asked(built):
    text = (built.root / "variants/cuda130.yaml").read_text().replace("80-real;", "")
    built.write("variants/extra.yaml", text + "variant_on_request: [true]\n")
    return built


def test_it_is_listed_but_neither_a_plain_build_nor_a_glob_nor_the_workflow_builds_it(asked):
    row = asked.report("matrix")["toy-gpu/extra"]
    assert (row["state"], row["reason"]) == ("on request", "gpuforge build extra builds it")
    assert asked.build()["toy-gpu/extra"] == asked.build("*")["toy-gpu/extra"] == "on request"
    assert "extra" not in asked.run("ci", "--plan").stdout


def test_once_built_by_name_it_stays_in_the_channel(asked):
    assert asked.build("extra")["toy-gpu/extra"] == "built"
    assert asked.build()["toy-gpu/extra"] == "fresh"
    assert len(list(asked.dist.glob("*/toy-gpu-*"))) == 3


def test_a_value_that_is_no_switch_is_refused(toy):
    toy.write("variants/cpu.yaml", "variant_on_request: [later]\n")
    assert "variant_on_request is 'later'" in toy.run("matrix", status=2).stderr
