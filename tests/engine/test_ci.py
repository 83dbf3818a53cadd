"""The workflows' own steps, with Docker as on a hosted runner, and a registry that acts as GHCR."""

import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from engine.docker_daemon import daemon
from engine.lab import KEY_PASSWORD, machine, make_keys
from engine.registries import PASSWORD, USER, like_ghcr
from engine.small_stack import small_stack
from repository import commit
from servers import serve
from workflows import FOLDER, Runner, call

pytestmark = pytest.mark.long
# An installer that never writes the same bytes twice.
TEMPLATE = """{% extends "stackbuild/Dockerfile.j2" %}
{% block extra %}{% if "DRIFT" in stack_env %}
RUN --network=none date +%N >/built-at
{% endif %}{% endblock %}
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A lab's repository whose first push has been planned, built and published."""
    if os.getuid() or not shutil.which("jq"):
        pytest.skip("this needs jq, and root to start Docker")
    folder = tmp_path_factory.mktemp("ci")
    with daemon("26") as docker, machine(docker) as runner, like_ghcr(folder) as registry:
        yield Lab(folder, docker | {"STACKBUILD_HOME": runner.env["STACKBUILD_HOME"]}, registry)
    shutil.rmtree(folder, ignore_errors=True)


class Lab:
    def __init__(self, folder, docker, registry):
        self.folder, self.docker, self.registry = folder / "lab", docker, registry
        self.runner, self.planned = Runner(self.folder, folder / "runner"), {}
        small_stack(self.folder, "steady")
        small_stack(self.folder, "drifting", "env: {DRIFT: 1}")
        (self.folder / "templates").mkdir()
        (self.folder / "templates/Dockerfile.j2").write_text(TEMPLATE)
        commit(self.folder)
        plan = self.run("plan", before="0" * 40)
        assert plan.passed, plan.log
        self.planned = plan.outputs
        entries = json.loads(plan.outputs["matrix"])["include"]
        self.builds = {entry["stack"]: self.run("build", entry["stack"]) for entry in entries}

    def run(self, job, stack=None, workflow="images.yml", env=None, attempt="1", key="", **event):
        ref = "refs/pull/1/merge" if "pull_request" in event else "refs/heads/main"
        event["repository"] = {"default_branch": "main"}
        github = {"repository": "My-Lab/Stacks", "ref": ref, "event": event, "run_attempt": attempt}
        _, inputs = call(workflow, github)
        inputs["stackbuild"] = str(FOLDER.parent.parent)
        inputs["registry"] = f"{self.registry.host}/{github['repository']}"
        context = {"github": github, "inputs": inputs, "matrix": {"stack": stack, "id": stack}}
        context["needs"] = {"plan": {"outputs": self.planned}}
        context["secrets"] = {"registry-user": USER, "registry-password": PASSWORD}
        if key:
            context["secrets"]["signing-key"] = key
            context["secrets"]["signing-password"] = KEY_PASSWORD["COSIGN_PASSWORD"]
        done = self.runner.run(job, context, self.docker | (env or {}))
        assert PASSWORD not in done.log + done.summary
        print(done.summary)
        return done

    def tags(self, stack):
        return self.registry.image_tags(f"my-lab/stacks/{stack}")

    def forget_images(self):
        command = ["docker", "image", "prune", "--all", "--force"]
        subprocess.run(command, env=os.environ | self.docker, check=True, capture_output=True)


def test_a_push_publishes_what_it_probed(lab):
    assert list(lab.builds) == ["drifting", "steady"]
    for stack, job in lab.builds.items():
        assert job.passed, job.log
        assert "| probed-cpu, pushed | skipped |" in job.summary
        assert len(set(lab.tags(stack).values())) == 1
        assert "latest" in lab.tags(stack)
        assert "<skipped" in (lab.runner.artifacts / stack / "junit.xml").read_text()


def test_a_pull_request_builds_and_publishes_nothing(lab):
    before = commit(lab.folder)
    small_stack(lab.folder, "proposed")
    commit(lab.folder)
    request = {"base": {"sha": before}}
    plan = lab.run("plan", pull_request=request)
    assert plan.outputs["matrix"] == '{"include":[{"stack":"proposed","id":"proposed"}]}'
    job = lab.run("build", "proposed", pull_request=request)
    assert job.passed, job.log
    assert not lab.tags("proposed")


def test_a_revert_moves_latest_back_and_a_rerun_does_not(lab):
    def publish(version, **how):
        stacks = lab.folder / "stacks"
        for path in stacks.glob("reverted.*"):
            path.unlink()
        small_stack(lab.folder, "reverted", f"env: {{VERSION: {version}}}")
        commit(lab.folder)
        return lab.run("build", "reverted", **how).passed, lab.tags("reverted")["latest"]

    first, second = publish(1), publish(2)
    assert first[0] and second[0] and first != second
    assert publish(1, attempt="2") == (False, second[1])
    assert publish(1) == first


def test_given_a_key_it_signs_what_another_machine_then_verifies(lab, tmp_path):
    keys = make_keys(tmp_path, "lab")
    small_stack(lab.folder, "signed")
    commit(lab.folder)
    job = lab.run("build", "signed", key=(keys / "lab.key").read_text())
    assert job.passed, job.log
    assert "PRIVATE KEY" not in job.log + job.summary
    with machine() as desk:
        desk = desk.but(STACKBUILD_PUBLIC_KEY=keys / "lab.pub")
        pulled = desk.ask("pull", f"{lab.registry.host}/my-lab/stacks/signed")
        assert (pulled["verified"], pulled["probe"]["level"]) == (True, "probed-cpu")
        desk.run("pull", f"{lab.registry.host}/my-lab/stacks/steady", expect=1)


def test_a_gpu_runner_with_no_gpu_pulls_the_image_and_fails(lab):
    lab.forget_images()
    before = lab.tags("steady")
    job = lab.run("gpu", "steady")
    assert "Probing the published image." in job.summary, job.log
    assert not job.passed
    assert "gpu     fail" in job.log
    assert lab.tags("steady") == before


def test_a_gpu_runner_skips_a_stack_that_its_gpu_cant_run(lab, tmp_path):
    smi = tmp_path / "nvidia-smi"
    smi.write_text("#!/bin/sh\necho '0, GPU-1, 390.87, 6144, 6.1, GeForce GTX 1060'\n")
    smi.chmod(0o755)
    job = lab.run("gpu", "steady", env={"PATH": f"{tmp_path}:{lab.docker['PATH']}"})
    assert job.passed, job.log
    assert job.summary.startswith("Skipped")


@pytest.mark.parametrize(("stack", "verdict"), [("steady", "No drift:"), ("drifting", "Drift:")])
def test_the_weekly_run_compares_with_the_published_image(lab, stack, verdict):
    before = lab.tags(stack)
    job = lab.run("build", stack, "weekly.yml")
    assert verdict in job.summary, job.log
    assert job.passed == (stack == "steady")
    assert lab.tags(stack) == before


def test_the_weekly_run_names_a_vanished_file_that_the_runner_still_holds(lab):
    with serve() as server:
        small_stack(lab.folder, "gone", six_from=f"{server.url}/six-1.17.0-py2.py3-none-any.whl")
        commit(lab.folder)
        job = lab.run("build", "gone", "weekly.yml")
    assert not job.passed
    assert "can't download six-1.17.0" in job.summary


def test_many_stacks_share_their_layers_and_go_on_past_a_failure():
    with machine() as builder:
        small_stack(builder.folder, "lab-a")
        small_stack(builder.folder, "lab-b", "probe: {imports: [absent]}")
        small_stack(builder.folder, "lab-c", "env: {A: b}")
        done = builder.run("build", "lab-*", "--json", "--junit", "build.xml", expect=1)
        assert [result["stack"] for result in json.loads(done.stdout)] == ["lab-a", "lab-c"]
        assert done.stderr.endswith("2 of 3 done, 1 failed\n")
        suites = ElementTree.parse(builder.folder / "build.xml").getroot()
        assert [suite.get("failures") for suite in suites] == ["0", "1", "0"]
        assert len(suites.findall("*/testcase[@name='gpu']/skipped")) == 2
        logs = [(builder.folder / f"home/logs/lab-{x}.latest.log").read_text() for x in "abc"]
        assert ["Setting up" in log for log in logs] == [True, False, False]
        assert ["Successfully installed" in log for log in logs] == [True, False, False]
