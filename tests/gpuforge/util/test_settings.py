import pytest

from gpuforge import api


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[variants.cpu]\nshards = 2\nsandbox = true", ":3: 'sandbox' is not a key .*\n.*Move it above"),
        ("[size_budget]\nsandbox = true", ":2: 'sandbox' is not a key"),
        ("[hardware.nvidia.opaque_libraries]\nwheels = true", ":2: 'wheels' is not a key"),
        ("# sandbx = 1\nsandbx = true", ":2: 'sandbx' is not a setting\nDid you mean sandbox"),
        ("shards = 2", ":1: 'shards' is not a setting\nUnder a line like"),
        ("\n[variant.cpu]\nshards = 2", ":2: .*\nDid you mean variants"),
        ("\nvariants = { cpu = { shard = 2 } }", ":2: .*\nDid you mean shards"),
        ("[[allow]]\nrule = 'clobber'\nreason = 'a'\n[[allow]]\n'files' = [\n]", ":5: .*\nDid you mean file"),
        ("[hardware.nvidia.architectures]\nsm_130 = { frist = '14' }", ":2: .*\nDid you mean first"),
        ("\n[hardware.nvidia.card]", ":2: .*\nDid you mean hardware.nvidia.cards"),
        ("wheels = 'true'", ":1: wheels is 'true'"),
    ],
)
def test_every_verb_refuses_a_stray_key_with_its_line(toy, monkeypatch, text, message):
    toy.write("gpuforge.toml", text)
    monkeypatch.chdir(toy.root)
    verbs = [api.matrix, api.build, api.split, api.ci, api.verify, api.doctor]
    verbs += [lambda: api.audit("src"), lambda: api.slim("a", "h100"), lambda: api.diff("a", "b")]
    for verb in [*verbs, lambda: api.publish("./channel")]:
        with pytest.raises(api.BadInput, match=f"gpuforge.toml{message}"):
            verb()


def test_a_package_may_have_the_name_of_a_setting(toy):
    toy.write("gpuforge.toml", "[size_budget]\nsandbox = '1 MB'\n[variants.wheels]\nshards = 2")
    assert api.ci(toy.root).written
