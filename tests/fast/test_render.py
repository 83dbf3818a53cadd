import re
import shutil
import subprocess
import sysconfig
from dataclasses import replace

import pytest

from contexts import of_one_step
from servers import sha256
from stackbuild import api
from stackbuild.errors import InputError
from stackbuild.host import shipped
from stackbuild.lock.model import Artifact, read_lock
from stackbuild.plan import planned
from stackbuild.plan.recipe import target_labels
from stackbuild.render import labels
from stackbuild.render.context import write_context
from stackbuild.render.dockerfile import render_stack
from stackbuild.render.inputs import Step
from stackbuild.stack.load import load

STACKS = sorted(path.stem for path in shipped.STACKS.glob("*.yaml"))


def linter(name):
    path = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    return path or pytest.skip(f"{name} is not installed")


def recipe(name="tf1.13-cu10.0", **changes):
    file = load(name)
    return render_stack(
        replace(file, stack=file.stack.model_copy(update=changes)), read_lock(file.lock_path)
    )


def folders(of):
    return {step.name: step.folder for step in of.steps}


def test_every_dockerfile_is_clean_under_hadolint(write):
    paths = [
        write(f"{name}.{base}.Dockerfile", api.render(name, base=base))
        for name in STACKS
        for base in (None, "packages")
        if api.check(name, base=base).verdict != "incompatible"
    ]
    done = subprocess.run([linter("hadolint"), *paths], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_scripts_are_clean_under_shellcheck():
    scripts = (shipped.TEMPLATES / "scripts").rglob("*.sh")
    done = subprocess.run([linter("shellcheck"), *scripts], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_layers_are_ordered_for_sharing():
    old, new = folders(recipe()), folders(recipe("tf1.15-cu10.0"))
    del old["wheel"]
    in_image = [name for name in old if "sdists" not in name]
    assert in_image == [
        *("os", "conda", "cuda", "python"),
        *("framework", "user-bytecode", "user", "record"),
    ]
    assert [name for name in in_image[:4] if old[name] == new[name]] == ["os", "conda", "cuda"]
    text = recipe().dockerfile
    libraries = re.findall("ADD conda-.*", text)
    assert len(libraries) == 2
    assert libraries == re.findall("ADD conda-.*", recipe("tf1.15-cu10.0").dockerfile)
    assert sorted(old.values(), key=text.index) == list(old.values())
    assert text.count("RUN ") == text.count("RUN --network=none ")


def test_a_small_package_leaves_the_large_wheels_layers_alone():
    lock = read_lock(shipped.STACKS / "tf1.13-cu10.0.lock")
    small = min(lock.layer("user", "wheel"), key=lambda wheel: wheel.size)
    fewer = tuple(package for package in lock.layer("user") if package != small)
    file, smaller = load("tf1.13-cu10.0"), {"layers": lock.layers | {"user": fewer}}
    old, new = (
        render_stack(file, planned(file.stack, one))
        for one in (lock, lock.model_copy(update=smaller))
    )
    kept = {step.folder for step in new.steps}
    changed = [step.name for step in old.steps if step.folder not in kept]
    assert changed == ["user", "record"]
    assert "scipy" in next(step.summary for step in old.steps if step.name == "user-bytecode")


def package_layers(lock, name="torch2.5-cu12.4"):
    file = load(name, "packages")
    steps = render_stack(file, planned(file.stack, lock)).steps
    return {step.layer.package.name: step.folder for step in steps if step.layer}


def torch_lock_with(*more, layer="framework"):
    lock = read_lock(shipped.STACKS / "torch2.5-cu12.4.packages.lock")
    return lock.model_copy(update={"layers": lock.layers | {layer: (*lock.layer(layer), *more)}})


def large_wheel(name, **changes):
    pin = {"version": "1", "kind": "wheel", "source": "pypi", "size": 99 << 20} | changes
    return Artifact(name=name, file=f"{name}-1.whl", sha256=sha256(name.encode()), **pin)


def test_a_newer_wheel_leaves_the_older_ones_layers_and_their_order():
    before = package_layers(torch_lock_with())
    after = package_layers(torch_lock_with(large_wheel("newer", uploaded="2024-07-23")))
    assert {name: after[name] for name in before} == before
    beneath = list(after)[: list(after).index("newer")]
    assert {name for name in before if name.startswith("nvidia-")} <= set(beneath)
    assert "torch" not in beneath


def test_many_large_wheels_stay_within_dockers_layers():
    many = [large_wheel(f"w{number}", size=(5 + number) << 20) for number in range(200)]
    layers = package_layers(torch_lock_with(*many, layer="user"))
    assert len(layers) < 70 and {"torch", "w199"} <= layers.keys()


@pytest.mark.parametrize(
    ("image", "names"), [(None, {"cudatoolkit", "cudnn"}), ("debian:12", set())]
)
def test_cudas_large_packages_are_layers_but_not_on_a_base_image(image, names):
    lock = read_lock(shipped.STACKS / "tf1.13-cu10.0.lock")
    base = lock.base.model_copy(update={"kind": "image", "image": image}) if image else lock.base
    layers = package_layers(lock.model_copy(update={"base": base}), "tf1.13-cu10.0")
    assert layers.keys() - {"numpy", "scipy", "tensorflow-gpu"} == names


def test_a_wheel_that_replaces_condas_package_is_left_to_pip():
    assert "pip" not in package_layers(torch_lock_with(large_wheel("pip")))


def test_the_hash_follows_the_inputs_and_not_the_comments(write):
    write("stacks/tf1.13-cu10.0.yaml", "# ours\nextends: tf1.13-cu10.0")
    text = (shipped.STACKS / "tf1.13-cu10.0.lock").read_text()
    before = recipe().input_hash if write("stacks/tf1.13-cu10.0.lock", text) else None
    assert recipe(env={"A": "b"}).input_hash != before
    tool = read_lock(shipped.STACKS / "tf1.13-cu10.0.lock").layer("framework", "sdist")[0].tools[0]
    write("stacks/tf1.13-cu10.0.lock", text.replace(tool.sha256, "0" * 64))
    assert recipe().input_hash != before
    shutil.rmtree("stacks")
    assert recipe().input_hash == before


def test_a_users_text_stays_text():
    text = recipe(env={"A": '" \\ $(id) ${HOME} {{ 7*7 }}'}).dockerfile
    assert 'ENV A="\\" \\\\ \\$(id) \\${HOME} {{ 7*7 }}"\n' in text


def test_labels_give_the_checks_back():
    checks = {"checks": ('print("a\\"b", \'\\\\\')\n$x',), "timeout": 5}
    file = load("tf1.13-cu10.0")
    probe = file.stack.probe.model_copy(update=checks)
    file = replace(file, stack=file.stack.model_copy(update={"probe": probe}))
    said = target_labels(read_lock(file.lock_path).target, "packages") | labels.of_stack(file)
    held = labels.described(said)
    assert (held["checks"], held["timeout"], held["python"]) == (
        checks["checks"],
        5,
        "3.6.10",
    )


def test_a_stack_with_no_lock_renders_as_a_draft_offline(write):
    text = api.render(write("s.yaml", "framework: torch==2.5.1"))
    assert "A draft" in text
    assert "ARG BASE=docker.io/nvidia/cuda:12.4.1-base-ubuntu22.04\n" in text
    assert "source=cuda" not in text


def test_a_users_template_extends_the_shipped_one(write):
    block = "{% block extra %}\nWORKDIR /{{ target.framework }}\n{% endblock %}"
    write("templates/Dockerfile.j2", '{% extends "stackbuild/Dockerfile.j2" %}\n' + block)
    text = api.render("tf1.13-cu10.0")
    assert text.index("source=record") < text.index("\nWORKDIR /tensorflow\n")


@pytest.mark.parametrize("template", ["\n{{ nothing.at_all }}", "\n{% if %}"])
def test_a_broken_template_is_named(write, template):
    write("templates/Dockerfile.j2", template)
    with pytest.raises(InputError, match=r"Dockerfile\.j2:2: the template fails"):
        api.render("tf1.13-cu10.0")


def test_a_context_replaces_only_what_stackbuild_wrote(server, make_fetcher, tmp_path):
    server.files["/a-1.zip"] = b"a"
    url = f"{server.url}/a-1.zip"
    package = Artifact(
        name="a", version="1", kind="sdist", source="url", file=url, sha256=sha256(b"a")
    )
    first, second = (Step("os", "", (), {"in/a-1.zip": package, "n": n}) for n in (b"1", b"2"))
    folder = tmp_path / "context"
    write_context(of_one_step("one", first), folder, make_fetcher(), link=False)
    (folder / "notes.txt").write_text("mine")
    write_context(of_one_step("two", second), folder, make_fetcher(), link=False)
    assert {p.name for p in folder.glob("[!.]*")} == {"Dockerfile", "notes.txt", second.folder}
    assert (folder / second.folder / "in/a-1.zip").read_bytes() == b"a"
    with pytest.raises(InputError, match="is not empty"):
        write_context(of_one_step("one", first), tmp_path, make_fetcher(), link=False)
