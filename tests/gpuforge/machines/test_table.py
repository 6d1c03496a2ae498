import pytest

from gpuforge import api
from gpuforge.errors import BadInput
from gpuforge.gpu.verdict import Verdict
from gpuforge.machines.table import load_cases


def load(tmp_path, text):
    (tmp_path / "machines.toml").write_bytes(text.encode())
    return load_cases(tmp_path / "machines.toml")


def test_a_file_from_windows_with_bare_numbers_is_read_as_typed(tmp_path):
    (case,) = load(
        tmp_path, '\ufeff[[machine]]\r\ngpu = "H100"\r\ndriver = 12.10\r\nglibc = 2.30\r\nspecs = "a"\r\n'
    )
    assert (case.name, case.specs) == ("sm_90, driver 12.10, glibc 2.30", ("a",))


def test_a_cpu_torch_beside_a_driver_fails_the_expectation(tmp_path):
    (case,) = load(tmp_path, '[[machine]]\nspecs = ["a"]\nexpect = "native"\nbuilds = { pytorch = "cuda*" }')
    assert not case.unmet(Verdict("native", ""), {"pytorch": "cuda129_0"})
    assert case.unmet(Verdict("cpu", ""), {"pytorch": "cpu_0"}) == [
        "expected pytorch cuda*, got cpu_0",
        "expected native, got cpu",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\n[[machine]]\ngpus = "h100"', ":3: 'gpus' is not a key .*\nDid you mean gpu"),
        (
            '[[machine]]\nspecs = ["a"]\n[[machine]]\ngpu = "mi300"',
            ":3: 'mi300' is not a known GPU\nDid you mean mi300",
        ),
        ('[[machine]]\nspecs = ["a"]\nexpect = "nativ"', "Did you mean native"),
        ('[[machine]]\ngpu = "none"', "it has no specs"),
        ('[[machine]]\nspecs = ["a"]\nsolvers = ["mamba"]', "Did you mean micromamba"),
        ('[[machine]]\nspecs = ["a"]\narchspec = "x86 64"', "not the name of a processor"),
        ('[[machine]]\ngpu = ["h100"]', "Write it as a string"),
        ('[machine]\ngpu = "none"', r"Start each entry with \[\[machine\]\]"),
        ("[[machine]]\ngpu = h100", "line 2"),
        ("", "has no machine"),
    ],
)
def test_a_malformed_file_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        load(tmp_path, text)


def test_saving_into_a_utf_16_file_is_refused_and_changes_nothing(tmp_path):
    path, content = tmp_path / "machines.toml", '[[machine]]\nspecs = ["a"]\n'.encode("utf-16")
    path.write_bytes(content)
    with pytest.raises(api.BadInput, match="Save it as UTF-8"):
        api.doctor(gpu="none", save=path)
    assert path.read_bytes() == content
