import json
import os
import shutil
import sys
from fnmatch import fnmatch

import pytest
import yaml

from gpuforge.ci.workflow import WORKFLOW, workflow
from gpuforge.conda.channel import Channel
from gpuforge.util.cache import download_cache
from gpuforge.util.digest import file_digest
from gpuforge.util.folders import remove_folder
from tests.gpuforge.build.test_torch_matrix import add_torch
from tests.gpuforge.pet import with_pet
from tests.server import served
from tests.support import GPUFORGE, ROOT, indexed, run, write_files


def test_our_workflow_is_up_to_date_and_passes_actionlint():
    run(*GPUFORGE, "ci", "--check", cwd=ROOT)
    run("actionlint", ROOT / WORKFLOW, cwd=ROOT)


def test_check_notices_an_edit_and_someone_elses_workflow_is_not_overwritten(toy):
    toy.run("ci")
    toy.edit(WORKFLOW, "ubuntu-latest", "other")
    assert "out of date" in toy.run("ci", "--check", status=1).stderr
    toy.write(WORKFLOW, "name: mine")
    assert "not written by gpuforge" in toy.run("ci", status=1).stderr


def steps_using(action):
    jobs = yaml.safe_load(workflow())["jobs"].values()
    steps = [step for job in jobs for step in job["steps"] if action in step.get("uses", "")]
    assert steps
    return steps


def test_every_checkout_has_the_submodules():
    assert {step["with"].get("submodules") for step in steps_using("actions/checkout")} == {"recursive"}


def test_a_self_hosted_runner_keeps_its_logins_and_can_fetch_pixi_again():
    for step in steps_using("setup-pixi"):
        assert step["with"]["post-cleanup"] is False and "runner.temp" in step["with"]["pixi-bin-path"]


def test_attestation_cannot_stop_a_private_repositorys_release():
    for step in steps_using("attest"):
        assert "!github.event.repository.private" in step["if"]
        assert step["continue-on-error"] == "${{ github.event.repository.private }}"


def test_a_secret_that_is_not_set_is_no_variable(tmp_path):
    step = yaml.safe_load(workflow())["jobs"]["publish"]["steps"][-1]
    write_files(tmp_path, {"pixi": "#!/bin/sh\nenv\n"})
    (tmp_path / "pixi").chmod(0o755)
    env = dict.fromkeys(step["env"], "") | {"PUBLISH": "quetz", "QUETZ_API_KEY": "key"}
    env |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    lines = run("bash", "-eo", "pipefail", "-c", step["run"], env=env).stdout.splitlines()
    names = {line.strip().partition("=")[0] for line in lines}
    assert names & step["env"].keys() == {"GITHUB_TOKEN", "QUETZ_API_KEY"}


def test_each_target_for_wheels_gets_its_own_command(tmp_path):
    job = yaml.safe_load(workflow())["jobs"]["publish-wheels"]
    assert {job["permissions"][name] for name in ("contents", "pages", "id-token")} == {"write"}
    write_files(tmp_path, {"pixi": '#!/bin/sh\necho "$@"\n'})
    (tmp_path / "pixi").chmod(0o755)
    env = {"PUBLISH": "github:me/mine;\r\npypi cuda* -- --torch 2.11; "}
    env |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    lines = run("bash", "-eo", "pipefail", "-c", job["steps"][-1]["run"], env=env).stdout.splitlines()
    assert [line.strip() for line in lines] == [
        "run gpuforge publish -- github:me/mine",
        "run gpuforge publish -- pypi cuda* -- --torch 2.11",
    ]


class Actions:
    """Runs the workflow's own commands, each job in a new checkout, passing artifacts as GitHub does."""

    def __init__(self, toy, folder):
        self.toy, self.folder, self.jobs = (
            toy,
            folder,
            yaml.safe_load((toy.root / WORKFLOW).read_text())["jobs"],
        )
        (pixi := folder / "bin/pixi").parent.mkdir()
        channel = f'[ "$1" = diff ] || set -- "$@" -c {toy.upstream}'
        pixi.write_text(f'#!/bin/sh\nshift 2\n{channel}\nexec {sys.executable} -m gpuforge "$@"\n')
        pixi.chmod(0o755)
        self.env = toy.env | {
            "PATH": f"{pixi.parent}:{os.environ['PATH']}",
            "GITHUB_STEP_SUMMARY": str(folder / "summary"),
            "GITHUB_OUTPUT": str(folder / "output"),
        }

    def run(self, job, matrix=None, **env):
        """Steps that only some runs have are left out, unless `env` gives what they read."""
        matrix, log = matrix or {}, ""
        place = self.folder / "-".join([job, *map(str, matrix.values())])
        remove_folder(self.folder / "checkout")  # every job has it at the same path
        checkout = shutil.copytree(self.toy.root, self.folder / "checkout")
        env = self.env | {"WHEELS": "false"} | env | {"RUNNER_TEMP": str(place / "temp")}

        def filled(text):
            for key, value in matrix.items():
                text = text.replace(f"${{{{ matrix.{key} }}}}", str(value))
            return text.replace("${{ runner.temp }}", env["RUNNER_TEMP"])

        for step in self.jobs[job]["steps"]:
            action = step.get("uses", "")
            given = {key: filled(str(value)) for key, value in step.get("with", {}).items()}
            own = {key: filled(value) for key, value in step.get("env", {}).items()} | env
            if "runner.environment" in step.get("if", "") or ("if" in step and "${{" in str(own)):
                continue
            if "run" in step:
                assert "${{" not in str(own)
                done = run("bash", "-eo", "pipefail", "-c", step["run"], cwd=checkout, env=own)
                log, self.said = log + done.stderr, done.stdout
            elif "upload-artifact" in action:
                shutil.copytree(checkout / given["path"], self.folder / "artifacts" / given["name"])
            elif "download-artifact" in action:
                for artifact in self.folder.glob("artifacts/*"):
                    if fnmatch(artifact.name, given.get("name") or given["pattern"]):
                        is_apart = "pattern" in given and "merge-multiple" not in given
                        target = checkout / given["path"] / (artifact.name if is_apart else "")
                        shutil.copytree(artifact, target, dirs_exist_ok=True)
        return log.count("building ")

    def plan(self):
        self.run("plan")
        lines = (self.folder / "output").read_text().splitlines()
        return {key: json.loads(value) for key, _, value in (line.partition("=") for line in lines)}


@pytest.mark.slow
def test_the_jobs_give_the_same_channel_as_one_local_build(toy, built_dist, tmp_path):
    toy.upstream = built_dist.parents[1] / "upstream"  # a package records the address of its channel
    toy.run("ci")
    actions = Actions(toy, tmp_path)
    plan = actions.plan()
    assert (plan["shared"], plan["variants"]) == (["toy-base", "toy-tool"], ["cpu", "cuda129", "cuda130"])
    assert actions.run("shared", PACKAGES=" ".join(plan["shared"])) == 2
    assert [actions.run("variant", {"variant": name}) for name in plan["variants"]] == [0, 1, 1]
    with served(built_dist) as url:
        assert actions.run("channel", RELEASED=url) == 0
    summary = (tmp_path / "summary").read_text()
    assert "    toy-gpu linux-64" in summary and "absent" not in summary and "No machine is lost" in summary

    merged, local = Channel(tmp_path / "artifacts/channel"), Channel(built_dist)
    assert indexed(merged.folder) == indexed(built_dist)
    for key, package in merged.packages.items():
        assert file_digest(package.path) == file_digest(local.packages[key].path)


def test_a_build_that_only_some_variants_share_is_made_once_before_their_jobs(toy):
    toy.write("variants/twin.yaml", (toy.root / "variants/cuda130.yaml").read_text())
    rows = json.loads(toy.run("matrix", "--json").stdout)["builds"]
    (label,) = (
        "{name}-{version}-{build}".format(**row) for row in rows if row["variants"] == ["cuda130", "twin"]
    )
    assert f'shared=["toy-base", "{label}", "toy-tool"]' in toy.run("ci", "--plan").stdout
    assert sorted(toy.report("matrix", label)) == ["toy-base", "toy-gpu"]


def test_the_merge_stops_if_two_jobs_have_built_one_file_name(toy, tmp_path):
    toy.run("ci")
    write_files(tmp_path / "artifacts", {f"part-{job}/linux-64/a-1-0.conda": job for job in ("one", "two")})
    with pytest.raises(AssertionError, match="Two jobs built dist/linux-64/a-1-0"):
        Actions(toy, tmp_path).run("channel")


@pytest.mark.slow
@pytest.mark.extended
def test_shard_jobs_leave_the_variants_job_nothing_to_compile(toy, tmp_path):
    shutil.rmtree(toy.root)
    sources = {
        "main.c": "int a(void);\nint main(void) { return a(); }\n",
        "a.c": "int a(void) { return 0; }\n",
    }
    write_files(toy.root, {"Makefile": "sum: a.o main.o\n\t$(CC) -o $@ $^\n", **sources})
    toy.upstream, toy.env["RATTLER_CACHE_DIR"] = "conda-forge", str(download_cache())
    run(*GPUFORGE, "init", "--name", "sum", cwd=toy.root, env=toy.env)
    toy.write("gpuforge.toml", "sandbox = true\n[variants.cpu]\nshards = 2\n")
    actions = Actions(toy, tmp_path)
    shards = actions.plan()["shards"]
    assert shards == [{"variant": "cpu", "index": index, "count": 2} for index in (1, 2)]
    actions.run("shared", PACKAGES="")
    assert [actions.run("shard", shard) for shard in shards] == [1, 1]
    actions.run("variant", {"variant": "cpu"})
    assert "0 compiled, 2 from the cache" in actions.said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[variants.cuda192]\nshards = 2", "matches no variant"),
        ("[variants.cpu]\nshards = 0", "whole number from 1"),
        ("[variants.cpu]\nshards = true", "whole number from 1"),
        ("[variants]\nshards = 2", "write shards = 4"),
        ('[variants."cuda*"]\nshards = 200', "400 shards"),
    ],
)
def test_a_wrong_count_of_shards_is_refused(toy, text, message):
    toy.write("gpuforge.toml", text)
    assert message in toy.run("ci", "--plan", status=2).stderr


@pytest.mark.slow
def test_the_channel_has_wheels_where_the_project_asks_for_them(toy, tmp_path):
    with_pet(toy).write("gpuforge.toml", "wheels = true")
    toy.run("ci")
    actions = Actions(toy, tmp_path)
    wheels = json.dumps(actions.plan()["wheels"])
    actions.run("shared", PACKAGES="")
    actions.run("variant", {"variant": "default"}, WHEELS=wheels)
    actions.run("channel")
    assert len(list(tmp_path.glob("artifacts/channel/wheels/default/*/*.whl"))) == 3


def test_a_variant_gets_a_job_if_one_of_its_torches_can_be_built(toy):
    toy.only("true", requirements={"host": ["pytorch ${{ pytorch_version }}.*"]})
    add_torch(toy, "2.9")
    add_torch(toy, "2.11", on_conda=False)
    for name, releases in {"mixed": ["2.9", "2.13"], "pips": ["2.11", "2.14"], "none": ["2.15"]}.items():
        toy.write(f"variants/{name}.yaml", yaml.safe_dump({"pytorch_version": releases}))
    assert 'variants=["mixed"]' in toy.run("ci", "--plan").stdout
    (toy.root / "variants/mixed.yaml").rename(toy.root / "mixed.yaml")
    assert "Set wheels = true" in toy.run("ci", "--plan", status=2).stderr
    (toy.root / "mixed.yaml").rename(toy.root / "variants/mixed.yaml")
    toy.write("gpuforge.toml", "wheels = true")
    assert 'variants=["mixed", "pips"]' in toy.run("ci", "--plan").stdout


def test_a_project_that_lists_arm_gets_its_runner(toy):
    assert 'runners=["ubuntu-latest"]' in toy.run("ci", "--plan").stdout
    toy.write("gpuforge.toml", 'platforms = ["linux-64", "linux-aarch64"]')
    assert 'runners=["ubuntu-latest", "ubuntu-24.04-arm"]' in toy.run("ci", "--plan").stdout
    toy.write("pixi.toml", '[workspace]\nplatforms = ["linux-64"]')
    assert "platform add linux-aarch64" in toy.run("ci", "--plan", status=2).stderr
    toy.write("gpuforge.toml", 'platforms = ["osx-arm64"]')
    assert "platforms is ['osx-arm64']" in toy.run("ci", "--plan", status=2).stderr
