import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from repository import commit
from workflows import FOLDER, Runner, call, expand, holds, read

JOBS = read("stacks.yml")["jobs"]
LAB = {"repository": "My-Lab/stacks", "token": "the-token", "actor": "someone"}
PUSH = LAB | {"event_name": "push", "ref": "refs/heads/main", "event": {}}
PLANNED = {"plan": {"outputs": {"any": "true"}}}


def pull_request(head, name="pull_request"):
    event = {"pull_request": {"head": {"repo": head and {"full_name": head}}}}
    return LAB | {"event_name": name, "ref": "refs/pull/1/merge", "event": event}


def context(github, workflow="images.yml", **inputs):
    _, given = call(workflow, github, {"STACKBUILD_GPU_RUNNER": "a100"})
    return {"github": github, "inputs": given | inputs, "needs": PLANNED}


def step(job, name):
    (found,) = (step for step in JOBS[job]["steps"] if step.get("name") == name)
    return found


def test_no_expression_reaches_a_shell_and_no_token_stays_in_a_checkout():
    jobs = [job for path in FOLDER.glob("*.yml") for job in read(path.name)["jobs"].values()]
    steps = [step for job in jobs for step in job.get("steps", ())]
    assert not [step for step in steps if "${{" in step.get("run", "")]
    checkouts = [step for step in steps if "checkout" in step.get("uses", "")]
    assert {step["with"]["persist-credentials"] for step in checkouts} == {False}


def test_the_steps_that_jobs_repeat_are_the_same():
    assert step("build", "Log in") == step("gpu", "Log in")
    assert len({step(job, "Install stackbuild")["run"] for job in JOBS}) == 1


@pytest.mark.parametrize(
    ("workflow", "github", "packages"),
    [
        ("images.yml", PUSH, "write"),
        ("images.yml", PUSH | {"event_name": "workflow_dispatch", "ref": "refs/heads/x"}, "read"),
        ("images.yml", pull_request(LAB["repository"]), "read"),
        ("weekly.yml", PUSH | {"event_name": "schedule"}, "read"),
    ],
)
def test_only_the_main_branch_may_publish(workflow, github, packages):
    job, inputs = call(workflow, github)
    assert job["permissions"] == {"contents": "read", "packages": packages}
    assert inputs["push"] == (packages == "write")


def test_a_fork_gets_no_runner_of_the_labs():
    own = {"runner": "big"}
    for github in (PUSH, pull_request(LAB["repository"])):
        assert holds(JOBS["gpu"], context(github), succeeded=False)
        assert not holds(JOBS["gpu"], context(github, **{"gpu-runner": ""}))
        assert expand(JOBS["build"]["runs-on"], context(github, **own)) == "big"
    for head in ("stranger/stacks", None):  # a deleted fork has no name
        for name in ("pull_request", "pull_request_target"):
            fork = context(pull_request(head, name), push=True, **own)
            assert not holds(JOBS["gpu"], fork)
            assert expand(JOBS["build"]["runs-on"], fork) == "ubuntu-24.04"
            assert expand(step("build", "Build and probe")["env"]["PUSH"], fork) == ""


def test_a_lab_that_requires_a_gpu_publishes_from_its_gpu_runner():
    steps = (step("build", "Build and probe"), step("gpu", "Probe on the GPU"))
    for require, pushes in {"probed-cpu": ["true", "true"], "probed-gpu": ["", "true"]}.items():
        given = context(PUSH) | {"needs": {"plan": {"outputs": {"require": require}}}}
        assert [expand(each["env"]["PUSH"], given) for each in steps] == pushes


def test_only_a_run_that_publishes_sees_the_signing_key():
    secrets = {"secrets": {"signing-key": "key", "signing-password": "word"}}
    runs = (context(PUSH), context(PUSH, push=False), context(pull_request("a/b"), push=True))
    for each in (step("build", "Build and probe"), step("gpu", "Probe on the GPU")):
        both = each["env"]["SIGNING_KEY"] + each["env"]["COSIGN_PASSWORD"]
        assert [expand(both, given | secrets) for given in runs] == ["keyword", "", ""]


def manuals_workflow():
    return (
        (FOLDER.parent.parent / "docs/how-to/ci.md")
        .read_text()
        .split("```yaml\n")[1]
        .partition("```")[0]
    )


@pytest.mark.parametrize(
    ("event", "ref", "job"),
    [
        ("push", "refs/heads/main", "publish"),
        ("workflow_dispatch", "refs/heads/main", "publish"),
        ("workflow_dispatch", "refs/heads/other", "check"),
        ("schedule", "refs/heads/main", "check"),
        ("pull_request", "refs/pull/1/merge", "check"),
    ],
)
def test_the_manuals_workflow_publishes_from_main_and_by_hand(event, ref, job):
    workflow, given = (
        yaml.safe_load(manuals_workflow()),
        {"github": {"event_name": event, "ref": ref}},
    )
    assert event in workflow[True]  # YAML 1.1's reading of `on`
    assert [name for name, each in workflow["jobs"].items() if holds(each, given)] == [job]


@pytest.mark.long
def test_the_plan_finds_the_required_level(write, tmp_path):
    write("lab/stacks/a.yaml", "extends: tf1.13-cu10.0")
    write("lab/stackbuild.toml", 'require = "probed-gpu"')
    commit("lab")
    runner = Runner(tmp_path / "lab", tmp_path / "runner", str(Path(sys.executable).parent))
    for given, level in {"": "probed-gpu", "probed-cpu": "probed-cpu"}.items():
        job = runner.run("plan", context(PUSH, registry="127.0.0.1:1", require=given))
        assert job.outputs["require"] == level, job.log


def test_githubs_token_goes_to_ghcr_alone():
    def password(registry):
        given = context(PUSH, registry=registry)
        env = {key: expand(value, given) for key, value in read("stacks.yml")["env"].items()}
        return expand(step("build", "Log in")["env"]["PASSWORD"], given | {"env": env})

    assert [password(""), password("ghcr.io.example.org/lab")] == ["the-token", ""]


@pytest.mark.long
@pytest.mark.parametrize("has_own", [True, False])
def test_the_login_is_added_to_the_runners_own(write, tmp_path, has_own):
    hub = {"https://index.docker.io/v1/": {"auth": "aHViOmh1Yg=="}} if has_own else {}
    if has_own:
        write("own/config.json", json.dumps({"auths": hub, "credHelpers": {"ghcr.io": "gh"}}))
    env = {"DOCKER_CONFIG": tmp_path / "own", "RUNNER_TEMP": tmp_path, "GITHUB_ENV": os.devnull}
    env |= {"STACKBUILD_REGISTRY": "ghcr.io/lab", "LOGIN": "a", "PASSWORD": "b"}
    script = step("build", "Log in")["run"]
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=os.environ | env, check=True)
    config = json.loads((tmp_path / "docker/config.json").read_text())
    assert config["auths"] == hub | {"ghcr.io": {"auth": "YTpi"}}
    assert not config.get("credHelpers")


@pytest.mark.parametrize("job", ["build", "gpu"])
def test_a_runner_with_a_python_needs_no_setup_python(job):
    (setup,) = (step for step in JOBS[job]["steps"] if "setup-python" in step.get("uses", ""))
    own = {"runner": {"environment": "self-hosted"}, "env": {"OWN_PYTHON": "python3"}}
    assert not holds(setup, own)
    assert holds(setup, {"runner": {"environment": "github-hosted"}})


def test_a_job_has_all_the_time_that_github_gives():
    assert [JOBS[job]["timeout-minutes"] for job in ("build", "gpu")] == [360, 360]


def test_only_a_first_run_on_the_default_branch_may_move_latest_back():
    first = PUSH | {"run_attempt": "1", "event": {"repository": {"default_branch": "main"}}}
    changes = ({}, {"run_attempt": "2"}, {"event_name": "schedule"}, {"ref": "refs/heads/old"})
    rollback = read("stacks.yml")["env"]["ROLLBACK"]
    assert [expand(rollback, {"github": first | one}) for one in changes] == ["true", "", "", ""]


@pytest.mark.long
def test_the_plan(write, tmp_path):
    def plan(before, workflow="images.yml", **inputs):
        github = PUSH | {"event": {"before": before}}
        given = context(github, workflow, registry="127.0.0.1:1", **inputs)
        job = runner.run("plan", given)
        assert job.passed, job.log
        ids = [entry["id"] for entry in json.loads(job.outputs["matrix"])["include"]]
        given["needs"] = {"plan": {"outputs": job.outputs}}
        assert holds(JOBS["build"], given) == bool(ids)
        assert ids or not holds(JOBS["gpu"], given)
        return ids

    runner = Runner(tmp_path / "lab", tmp_path / "runner", str(Path(sys.executable).parent))
    for name in ("a", "b $(x)"):
        write(f"lab/stacks/{name}.yaml", "extends: tf1.13-cu10.0")
    first = commit("lab")
    write("lab/stacks/a.yaml", "extends: tf1.15-cu10.0")
    second = commit("lab")
    assert (plan(first), plan(second)) == (["a"], [])
    for before in ("0" * 40, "f" * 40, None):  # a first push, a force push, a run by hand
        assert len(plan(before)) == 2
    assert len(plan(second, "weekly.yml")) == 2
    chosen = plan(None, stacks="tf2.10*\ntf1.13*", base="packages")
    assert chosen == ["tf2.10-cu11.2.packages", "tf1.13-cu10.0"]
    write("lab/.github/workflows/images.yml", "# another stackbuild")
    commit("lab")
    assert len(plan(second)) == 2


@pytest.mark.long
def test_actionlint_finds_nothing_here_or_in_the_manual(tmp_path):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on PATH; conda-forge has it")
    shellcheck = shutil.which("shellcheck", path=Path(sys.executable).parent)
    assert shellcheck
    shutil.copytree(FOLDER, tmp_path / ".github/workflows")
    local = manuals_workflow().replace("OWNER/stackbuild/", "./").replace(".yml@COMMIT", ".yml")
    (tmp_path / ".github/workflows/lab.yml").write_text(local)
    commit(tmp_path)
    subprocess.run(["actionlint", "-shellcheck", shellcheck], cwd=tmp_path, check=True)
