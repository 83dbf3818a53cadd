"""`push`, `pull` and `list --registry` between two engines, through real registries."""

import json
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

import pytest

from engine import lab, registries
from engine.docker_daemon import daemon
from engine.lab import latest, revise
from engine.registries import BASIC, PASSWORD, USER
from repository import commit
from stackbuild.commands.build import build
from stackbuild.commands.export import export
from stackbuild.commands.list import list_published
from stackbuild.commands.pull import pull
from stackbuild.commands.push import push
from stackbuild.errors import (
    BuildError,
    IncompatibleError,
    InputError,
    NetworkError,
    StackbuildError,
)
from stackbuild.fetch.registry import Remote
from stackbuild.image.find import find_image
from stackbuild.image.records import CPU, Records
from stackbuild.progress import SILENT
from stackbuild.publish import upload
from workflows import Runner

long = pytest.mark.long


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with registries.running(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(
    scope="module",
    params=["podman", *(pytest.param(kind, marks=long) for kind in ("docker", "containerd"))],
)
def pair(request):
    if request.param == "podman":
        with lab.machine() as one, lab.machine() as other:
            yield one, other
        return
    store = request.param == "containerd"
    with (
        daemon("26", store) as env,
        daemon("26", store) as its_env,
        lab.machine(env) as one,
        lab.machine(its_env) as other,
    ):
        yield one, other


@pytest.fixture
def prefix(request):
    return request.node.name.replace("_", "-").replace("[", "-").rstrip("]")[-40:].strip("-")


@pytest.fixture
def ci(pair, served, prefix):
    return pair[0].but(STACKBUILD_REGISTRY=f"{served.host}/{prefix}")


@pytest.fixture
def desk(pair, served, prefix):
    return pair[1].but(STACKBUILD_REGISTRY=f"{served.host}/{prefix}")


def test_an_image_goes_round_and_then_only_its_new_layer(ci, desk, served, prefix):
    inputs = ci.make("round", ["round-os", "round-framework"])
    (pushed,) = ci.ask("push", "round")
    assert pushed["reference"] == f"{served.host}/{prefix}/round:{inputs}"
    assert (pushed["status"], pushed["level"]) == ("pushed", "probed-cpu")
    written = [path for method, path in served.requests() if "/round/manifests" in path]
    assert written[-1].endswith("/latest")
    claim = f"{inputs}-{pushed['id'][7:19]}-probed-cpu"
    assert served.image_tags(f"{prefix}/round") == dict.fromkeys(
        (inputs, "latest", claim), pushed["digest"]
    )

    (listed,) = desk.ask("list", "--published")
    assert (listed["stack"], listed["level"], listed["cuda"]) == ("round", "probed-cpu", "10.0")
    pulled = desk.ask("pull", "round", "--no-probe")
    assert (pulled["id"], pulled["digest"]) == (pushed["id"], pushed["digest"])

    (ci.folder / "stacks/round.yaml").unlink()
    ci.make("round", ["round-os", "round-framework", "round-pip"], inputs="0123456789abcdef")
    with ci.inside():
        second = push("round")
    since = len(served.requests())
    with desk.engine() as engine:
        assert find_image("round", None, engine, SILENT).image.labels == listed["labels"]
        pull(f"round:{second.reference[-16:]}", probe=False)
        assert pull(f"round@{second.digest}", probe=False).reference == second.reference
        assert len(find_image("round", None, engine, SILENT).image.layers) == 2
        assert len(engine.image(f"stackbuild/round:{second.reference[-16:]}").layers) == 3
        assert len(find_image(f"round:{inputs}", None, engine, SILENT).image.layers) == 2
    assert served.tags(f"{prefix}/round")["latest"] == pushed["digest"]  # it had no stack file
    layers = served.layers(second.digest)
    assert served.downloads(since) & set(layers) == {layers[2]}


def test_the_level_is_required_and_another_machine_raises_it(ci, desk, served, prefix):
    inputs = ci.make("level", level="built")
    with ci.inside(), pytest.raises(BuildError, match="it is built, and probed-cpu is required"):
        push("level")
    ci.record("level", "probed-cpu")
    with ci.but(STACKBUILD_REQUIRE="probed-gpu").inside():
        with pytest.raises(BuildError, match="probed-gpu is required"):
            push("level")
        assert served.tags(f"{prefix}/level") == {}
        first = push("level", require="probed-cpu")
    with desk.inside():
        pull("level", probe=False)
        desk.record("level", "probed-gpu")
        since = len(served.requests())
        raised = push("level", require="probed-gpu")
        assert (raised.status, raised.digest) == ("raised", first.digest)
        assert [image.level for image in list_published()] == ["probed-gpu"]
    paths = [path for verb, path in served.requests()[since:] if verb == "PUT"]
    claim, event = (path.rpartition("/")[2] for path in paths if "/manifests/" in path)
    assert claim == f"{inputs}-{first.id[7:19]}-probed-gpu"  # and `latest` is left alone
    assert event.startswith(f"{inputs}-published-")
    assert not [path for path in paths if served.layers(first.digest)[0][7:] in path]
    with ci.inside():
        again = push("level", require="probed-gpu")
    assert (again.status, again.level) == ("present", "probed-gpu")


def test_an_image_that_has_since_failed_is_neither_pushed_nor_tagged(ci, served, prefix):
    inputs = ci.make("flaky", ["flaky"])
    with ci.engine() as engine:
        push("flaky")
        records, image = Records(ci.folder / "home"), engine.image("stackbuild/flaky")
        record = records.get(inputs, image.handle)
        records.put(inputs, replace(record, failures={CPU: "cpu: too late"}))
        for name in ("flaky", image.handle):
            with pytest.raises(BuildError, match="cpu: too late"):
                push(name)
        with pytest.raises(BuildError, match="cpu: too late"):
            pull("flaky", probe=False)


def test_the_settings_beside_a_stack_hold_from_anywhere(ci, served, prefix, tmp_path):
    ci.make("beside")
    path, settings = ci.folder / "stacks/beside.yaml", ci.folder / "stackbuild.toml"
    settings.write_text(f'registry = "{served.host}/{prefix}"\nrequire = "probed-gpu"')
    elsewhere = replace(ci.but(STACKBUILD_REGISTRY=""), folder=tmp_path)
    try:
        with elsewhere.inside():
            with pytest.raises(BuildError, match="probed-gpu is required"):
                push(path)
            assert push(path, require="probed-cpu").id == pull(path, probe=False).id
    finally:
        settings.unlink()


def test_other_bytes_neither_replace_an_image_nor_raise_its_level(ci, served, prefix):
    inputs = ci.make("kept", ["a", "b"])
    with ci.inside():
        first = push("kept")
    before = served.tags(f"{prefix}/kept")
    ci.make("kept", ["a", "c"], level="probed-gpu")
    done = ci.run("push", "kept", "--json")
    (second,) = json.loads(done.stdout)
    assert (second["status"], second["id"], second["level"]) == ("kept", first.id, "probed-cpu")
    assert f"kept:{inputs} was kept" in done.stderr
    assert "of 2 layers, these differ: 2." in second["difference"]
    with ci.inside(), pytest.raises(BuildError, match="stays at probed-cpu in the registry"):
        push("kept", require="probed-gpu")
    assert served.tags(f"{prefix}/kept") == before


@pytest.mark.parametrize("overtaken", [False, pytest.param(True, marks=long)])
def test_the_next_push_moves_latest_unless_another_has(ci, overtaken, monkeypatch):
    def dying(self, tag, manifest):
        if tag == "latest":
            raise KeyboardInterrupt
        put(self, tag, manifest)

    first, put = ci.make("late"), Remote.put_manifest
    with ci.inside():
        push("late")
    expected = revise(ci, "late", 2)
    with ci.inside(), monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Remote, "put_manifest", dying)
        push("late")
    assert latest(ci) == first
    if overtaken:
        expected = revise(ci, "late", 3)
        with ci.inside():
            push("late")
        revise(ci, "late", 2)
    with ci.inside():
        if overtaken:
            with pytest.raises(BuildError, match="--rollback"):
                push("late")
        else:
            assert push("late").moved
    assert latest(ci) == expected


@long
def test_the_gpu_job_takes_the_published_bytes_and_judges_the_base_built(ci, desk, tmp_path):
    if not shutil.which("jq"):
        pytest.skip("this needs jq")
    inputs = ci.make("job", ["published"])
    with ci.inside():
        published = push("job")
    desk.make("job", ["own"])
    shutil.copytree(desk.folder / "stacks", tmp_path / "lab/stacks")
    (tmp_path / "lab/new.yaml").write_text("framework: torch==2.5.1\ncuda: '12.4'\nbase: nvidia")
    commit(tmp_path / "lab")
    runner = Runner(tmp_path / "lab", tmp_path / "runner", str(Path(sys.executable).parent))
    (runner.artifacts / "id").mkdir(parents=True)

    def run(env, **entry):
        given = {"registry": ci.env["STACKBUILD_REGISTRY"]}
        return runner.run("gpu", {"inputs": given, "matrix": entry | {"id": "id"}}, desk.env | env)

    job = run({}, stack="job")  # and then fails, as the image is hollow
    assert job.summary.startswith("Probing the published image."), job.log
    with desk.engine() as engine:
        assert engine.config_digest(engine.image(f"stackbuild/job:{inputs}")) == published.id
    smi = tmp_path / "nvidia-smi"
    smi.write_text("#!/bin/sh\necho '0, GPU-1, 390.87, 6144, 6.1, GeForce GTX 1060'\n")
    smi.chmod(0o755)
    job = run({"PATH": f"{tmp_path}:{os.environ['PATH']}"}, stack="./new.yaml", base="packages")
    assert (job.passed, job.summary[:7]) == (True, "Skipped"), job.log


def test_two_pushers_at_once_agree_on_one_image(ci, desk, served, prefix, monkeypatch):
    """Both find the hash tag free, and both have made their claims before either goes on."""
    barrier, take, opened = threading.Barrier(2, timeout=60), upload._take_hash_tag, []
    monkeypatch.setattr(upload, "_take_hash_tag", lambda *given: (barrier.wait(), take(*given))[1])
    written, put = [], Remote.put_manifest
    monkeypatch.setattr(
        Remote,
        "put_manifest",
        lambda self, tag, held: (written.append((tag, held.digest)), put(self, tag, held)),
    )
    inputs = ci.make("race", ["one"])
    desk.make("race", ["other"], inputs=inputs)
    with ci.engine() as one, desk.engine() as other, lab.lab_registry(ci) as lab_registry:
        for engine in (one, other):
            image = engine.image("stackbuild/race")
            offer = upload.Submission(
                "race", image, engine.config_digest(image), *["probed-cpu"] * 2
            )
            opened.append((lab_registry, engine, offer))
        with ThreadPoolExecutor(2) as pool:
            pushes = [pool.submit(upload.upload, *given) for given in opened]
            # In this order, or one's error would hide behind the other's wait at the barrier.
            results = [one.result() for one in as_completed(pushes)]
    assert sorted(result.status for result in results) == ["kept", "pushed"]
    digests = {digest for tag, digest in written if tag in (inputs, "latest")}
    assert digests == {results[0].digest} == {results[1].digest}


@pytest.mark.parametrize("step", ["hash", pytest.param("latest", marks=long)])
def test_a_push_that_dies_shows_nothing_and_the_next_finishes_it(ci, step, monkeypatch):
    inputs, put = ci.make("dies"), Remote.put_manifest

    def dying(self, tag, manifest):
        if tag == {"hash": inputs}.get(step, step):
            raise KeyboardInterrupt
        put(self, tag, manifest)

    with ci.inside():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Remote, "put_manifest", dying)
            push("dies")
        assert list_published() == []
        result = push("dies")
        assert [image.digest for image in list_published()] == [result.digest]


def test_pull_judges_before_it_downloads_and_picks_the_best(ci, desk, served, tmp_path):
    with ci.inside():
        for name, kind in (("torch-old", lab.OLD_TORCH), ("torch-new", lab.NEW_TORCH)):
            ci.make(name, [name], kind)
        old, new = push("torch-old"), push("torch-new")
    since = len(served.requests())
    said = desk.run("pull", "torch-old", "--gpu", "A100", "--driver", "550", expect=1).stderr
    assert "CUDA 10.1 does not run on A100" in said
    assert "`stackbuild pull torch-new`" in said
    with desk.inside():
        with pytest.raises(IncompatibleError, match=r"(?s)needs driver 525.*pull torch-old"):
            pull("torch-new", for_gpus=["V100"], driver="470")
        with pytest.raises(IncompatibleError, match='stackbuild new pytorch --gpu "RTX 5090"'):
            pull("torch", for_gpus=["RTX 5090"])
        with pytest.raises(InputError, match="Did you mean torch-new"):
            pull("torch-nwe")
        assert served.downloads(since) == {old.id, new.id}  # configurations, and no layer
        assert pull("torch", for_gpus=["V100"], driver="470", probe=False).id == old.id
        assert pull("torch", for_gpus=["V100"], driver="550", probe=False).id == new.id
    smi = tmp_path / "nvidia-smi"
    smi.write_text("#!/bin/sh\necho '0, GPU-1, 470.82, 6144, 6.1, GeForce GTX 1060'\n")
    smi.chmod(0o755)
    hidden = desk.but(PATH=f"{tmp_path}:{os.environ['PATH']}", CUDA_VISIBLE_DEVICES="")
    assert hidden.ask("pull", "torch", "--no-probe")["id"] == old.id


@long
def test_a_pulled_image_that_fails_its_probe_gets_no_tag(ci, desk):
    ci.make("hollow")
    with ci.inside():
        push("hollow")
    with desk.engine() as engine:
        with pytest.raises(StackbuildError, match=r"sh|probe"):
            pull("hollow", gpus="none")
        assert engine.image("stackbuild/hollow") is None


@long
def test_a_spoilt_layer_is_refused(ci, desk, served):
    ci.make("spoilt", ["spoilt"])
    with ci.inside():
        (layer,) = served.layers(push("spoilt").digest)
    served.blob(layer).write_bytes(served.blob(layer).read_bytes()[:-9] + b"not these")
    with desk.engine() as engine:
        with pytest.raises(NetworkError, match="can't pull"):
            pull("spoilt", probe=False)
        assert engine.image("stackbuild/spoilt") is None


def test_build_pulls_what_is_published_and_a_pulled_namesake_is_found(ci, desk):
    ci.make("shared")
    ci.make(lab.MAIN, ["own"], inputs="00000000000000aa")
    with ci.inside():
        first = push("shared")
        push(f"stackbuild/{lab.MAIN}:latest")
    desk.check_out("shared")
    with desk.engine() as engine:
        result = build("shared", probe=False)
        assert (result.pulled, result.id, result.pushed) == (True, first.id, None)
        assert not build("shared", probe=False).pulled
        pulled = pull(f"{first.reference.rpartition('/')[0]}/{lab.MAIN}:{'aa':0>16}", probe=False)
        assert find_image(lab.MAIN, None, engine, SILENT).image == engine.image(pulled.image)
        with pytest.raises(InputError, match="has no lock in it"):  # and the shipped one won't do
            export(lab.MAIN, format="sbom")
        assert export("shared", format="sbom").size


def log_in(machine, settings):
    folder = Path(machine.env["DOCKER_CONFIG"])
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(settings))


def test_with_tls_a_password_and_a_credential_helper(pair, tmp_path):
    helper = tmp_path / "docker-credential-lab"
    helper.write_text(f"#!/bin/sh\necho '{json.dumps({'Username': USER, 'Secret': PASSWORD})}'\n")
    helper.chmod(0o755)
    with registries.with_password(tmp_path) as served:
        ci, desk = (each.but(STACKBUILD_REGISTRY=served.host) for each in pair)
        ci.make("secret", ["secret"])
        with ci.inside():
            with pytest.raises(NetworkError, match="its own CA"):
                push("secret")
            (ci.folder / "stackbuild.toml").write_text(f'ca = "{served.ca}"')
            with pytest.raises(NetworkError, match=f"(?s)asks for a login.*login {served.host}"):
                push("secret")
            log_in(ci, {"credsStore": "lab"})
            with pytest.raises(NetworkError, match="docker-credential-lab"):
                push("secret")
        path = f"{tmp_path}:{ci.env.get('PATH') or os.environ['PATH']}"
        done = ci.but(PATH=path).run("push", "secret")
        assert PASSWORD not in done.stdout + done.stderr
        (ci.folder / "stackbuild.toml").unlink()
        log_in(ci, {})

        certificates = desk.folder / "config/containers/certs.d" / served.host
        certificates.mkdir(parents=True)
        (certificates / "ca.crt").write_bytes(served.ca.read_bytes())
        with desk.inside():
            log_in(desk, {"auths": {served.host: {"auth": "bGFiOndyb25n"}}})  # lab:wrong
            with pytest.raises(NetworkError, match="refuses your login"):
                pull("secret", probe=False)
            log_in(desk, {"auths": {served.host: {"auth": BASIC}}})
            assert pull("secret", probe=False).reference in done.stdout


def test_with_tokens_and_no_catalogue(pair, tmp_path):
    with registries.like_ghcr(tmp_path) as served:
        ci, desk = (each.but(STACKBUILD_REGISTRY=f"{served.host}/My-Lab") for each in pair)
        ci.make("public", ["public"], lab.NEW_TORCH)
        log_in(ci, {"auths": {served.host: {"auth": BASIC}}})
        with ci.inside():
            pushed = push("public")
        with desk.inside():
            assert [image.reference for image in list_published()] == [pushed.reference]
            assert pull("torch>=2", probe=False).id == pushed.id
            desk.record("public", "probed-gpu")
            with pytest.raises(NetworkError, match=r"can't push to .*/my-lab/public"):
                push("public")
        assert not any("_catalog" in path for _, path in served.requests())


@long
def test_the_catalogue_shows_what_the_index_lacks(ci, served, prefix, monkeypatch):
    ci.make("copied")
    monkeypatch.setattr(upload, "_enter_in_index", lambda *given: None)
    with ci.inside():
        push("copied")
        assert [image.stack for image in list_published()] == ["copied"]
        assert list_published(registry=f"{served.host}/{prefix[:-1]}") == []
