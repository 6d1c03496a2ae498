"""No credential reaches a package or anything that gpuforge prints, and a package lists what is in it."""

import json

import pytest

from gpuforge.conda.contents import change_info, rewrite
from tests.gpuforge.binaries import KERNEL, payload
from tests.server import Guarded
from tests.support import commit_all, matching

ADDRESSES = {
    "password": f"http://me:{Guarded.PASSWORD}@HOST/basic",
    "token": f"http://HOST/t/{Guarded.TOKEN}/channel",
}


def everything_written(toy, *runs):
    """Return the output, the logs, the channel's files, and all that its packages hold."""
    texts = [(done.stdout + done.stderr).encode() for done in runs]
    files = [*toy.dist.rglob("*"), *toy.root.parent.glob("cache/work/*/logs/*")]
    texts += [path.read_bytes() for path in files if path.is_file()]
    for package in matching(toy.dist, "*/*.conda"):
        texts += [*payload(package).values(), *payload(package, "info").values()]
    return b"".join(texts).decode(errors="replace")


@pytest.mark.parametrize("given_by", ["flag", "variant"])
@pytest.mark.parametrize("kind", ADDRESSES)
def test_a_channels_credential_is_written_nowhere(toy, remote, kind, given_by):
    channel = ADDRESSES[kind].replace("HOST", remote.removeprefix("http://"))
    toy.only("cat $PREFIX/share/dep", requirements={"host": ["dep"], "run": ["dep"]})
    flags = ["-c", channel]
    if given_by == "variant":
        toy.write("variants/private.yaml", f"channel_sources: ['{channel}']")
        flags = []
    runs = [toy.run("build", *flags), toy.run("build", "--json", *flags)]
    runs.append(toy.run("doctor", "dep", "--gpu", "none", "-c", channel))
    runs.append(toy.run("verify", "absent", "--gpu", "none", "-c", channel, status=1))
    runs.append(toy.run("verify", "dep", "--gpu", "none", "-c", f"{channel}/nowhere", status=2))
    runs.append(toy.run("publish", toy.root.parent / "public", *flags))
    written = everything_written(toy, *runs)
    assert toy.said() == "dep" and remote.removeprefix("http://") in written
    assert Guarded.PASSWORD not in written and Guarded.TOKEN not in written


def test_a_recipes_secret_may_be_used_and_may_not_be_packaged(toy):
    env, keys = {"LICENCE_CODE": "open sesame"}, {"secrets": ["LICENCE_CODE"]}
    toy.only('echo "$LICENCE_CODE" >&2; printf "$LICENCE_CODE" | wc -c', script_keys=keys)
    used = toy.run("build", env=env)
    assert toy.said() == "11"
    toy.only('echo "$LICENCE_CODE"', script_keys=keys)
    refused = toy.run("build", env=env, status=1)
    assert "holds a credential, in share/said" in refused.stderr
    assert "open sesame" not in everything_written(toy, used, refused)


def test_a_token_that_the_recipe_reads_from_the_environment_is_not_recorded(toy):
    toy.only("test -n $KEY", script_keys={"env": {"KEY": '${{ env.get("VENDOR_API_KEY") }}'}})
    done = toy.run("build", env={"VENDOR_API_KEY": "first-key-123"})
    assert "first-key-123" not in everything_written(toy, done)
    assert toy.build(env={"VENDOR_API_KEY": "second-key-456"}) == {"one/default": "fresh"}


@pytest.mark.parametrize("address", ADDRESSES.values())
def test_publish_refuses_a_package_that_holds_a_credential_it_was_never_told_of(built, tmp_path, address):
    def with_channel(files):
        about = json.loads(files["info/about.json"])
        files["info/about.json"] = json.dumps(about | {"channels": [address]}).encode()

    rewrite(next(built.dist.glob("*/toy-tool*")), change_info(with_channel))
    done = built.run("publish", tmp_path / "public", status=1)
    assert "holds a credential, in info/about.json" in done.stderr and "4Channel" not in done.stderr


def test_a_link_to_a_forum_is_no_token(toy, tmp_path):
    homepage = "https://forum.example.org/t/how-to-build/123"
    toy.only("true", about={"homepage": homepage})
    commit_all(toy.root)
    toy.build()
    toy.run("publish", tmp_path / "public")
    assert homepage.encode() in payload(next(toy.dist.glob("*/*.conda")), "info")["info/about.json"]


@pytest.mark.slow
def test_the_bill_of_materials_names_a_runtime_only_where_it_is_linked_statically(toy, compilers):
    toy.write("src/kernel.cu", KERNEL)
    nvcc = f"PATH={compilers.bin}:$PATH nvcc -shared -Xcompiler -fPIC kernel.cu"
    toy.only(f"{nvcc} -o $PREFIX/static.so && {nvcc} -cudart none -o $PREFIX/bare.so")
    rules = ("driver-unbounded", "host-path", "undeclared-library", "glibc-floor")
    toy.write("gpuforge.toml", "".join(f'[[allow]]\nrule = "{rule}"\nreason = "a test"\n' for rule in rules))
    toy.build()
    sbom = json.loads(payload(next(toy.dist.glob("*/*.conda")), "info")["info/sbom.cdx.json"])
    (runtime,) = sbom["components"]
    assert (runtime["name"], runtime["scope"]) == ("cuda-cudart-static", "required")
    linked = [entry["value"] for entry in runtime["properties"] if "statically" in entry["name"]]
    assert linked == ["static.so"]
