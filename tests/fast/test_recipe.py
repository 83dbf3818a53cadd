"""The recipe in a lock: planning it, migrating to it, and what a stranger's can't do."""

import difflib
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackbuild import api
from stackbuild.errors import IncompatibleError, InputError, StaleLockError
from stackbuild.lock.model import parse_lock, read_lock
from stackbuild.lock.questions import cautions
from stackbuild.lock.staleness import current_lock
from stackbuild.plan import migrated, planned
from stackbuild.render.dockerfile import render_stack
from stackbuild.stack.load import load
from stackbuild.stack.model import Stack

FROZEN = Path(__file__).with_name("frozen")
FORMAT_1 = FROZEN.with_name("formats") / "1.lock"
MAIN = "tf1.13-cu10.0"


@pytest.fixture
def edited(write):
    """Copies a frozen stack here, with a change to its lock's JSON."""

    def edit(name, change):
        shutil.copytree(FROZEN / "ext", "ext", dirs_exist_ok=True)
        document = json.loads((FROZEN / f"{name}.lock").read_bytes())
        change(document)
        write(f"{name}.lock", json.dumps(document))
        return write(f"{name}.yaml", (FROZEN / f"{name}.yaml").read_bytes())

    return edit


def setting(path, value):
    def change(document):
        *parents, last = (int(key) if key.isdigit() else key for key in path.split("/"))
        for key in parents:
            document = document[key]
        document[last] = value

    return change


def test_migrating_keeps_every_pin_and_the_image():
    file, old = load(FROZEN / f"{MAIN}.yaml"), read_lock(FORMAT_1)
    new = parse_lock(migrated(file.stack, old).text().encode(), "l")
    assert (new.format, new.carried(1)) == (2, FORMAT_1.read_text())
    assert render_stack(file, new).dockerfile == render_stack(file, old).dockerfile


@pytest.mark.parametrize("name", [MAIN, "source"])
def test_a_formatter_that_sorts_keys_changes_nothing(edited, write, name):
    stack = edited(name, lambda lock: None)
    text = json.dumps(json.loads(Path(f"{name}.lock").read_bytes()), indent=4, sort_keys=True)
    write(f"{name}.lock", "\ufeff" + text.replace("\n", "\r\n"))
    assert api.render(stack) == api.render(FROZEN / stack)


def test_a_moved_pin_is_a_short_diff():
    stack, text = load(FROZEN / f"{MAIN}.yaml").stack, FORMAT_1.read_text()
    six = next(pin for pin in read_lock(FORMAT_1).layer("framework") if pin.name == "six")
    moved = re.sub(r'.*"name": "six".*', lambda line: line[0].replace(six.version, "9.9"), text)
    old, new = (planned(stack, parse_lock(one.encode(), "l")).text() for one in (text, moved))
    changes = difflib.unified_diff(old.splitlines(), new.splitlines(), n=0)
    added = [line for line in changes if line.startswith("+ ")]
    assert len(added) == 3  # the pin, its place in a step, and its line in pip's list
    assert all("six" in line for line in added)


def test_two_files_of_one_name_stay_apart():
    file, lock = load(FROZEN / "source.yaml"), read_lock(FROZEN / "source.lock")
    (one,) = lock.sources
    patches = tuple(
        one.archive.model_copy(update={"name": digit, "file": "fix.patch", "sha256": digit * 64})
        for digit in "12"
    )
    lock = lock.model_copy(update={"sources": (one.model_copy(update={"patches": patches}),)})
    lock = parse_lock(planned(file.stack, lock).text().encode(), "l")
    (step,) = (step for step in render_stack(file, lock).steps if step.name == "compile")
    assert (step.files["patches/1"], step.files["patches/2"]) == patches


def test_a_sources_variables_reach_its_step_and_stay_out_of_the_lock(write):
    shutil.copytree(FROZEN / "ext", "ext")
    text = (FROZEN / "source.yaml").read_text().replace("ext}", "ext, env: {MIRROR: lab host}}")
    file = load(write("source.yaml", text))
    lock = planned(file.stack, read_lock(FROZEN / "source.lock"))
    (step,) = (step for step in render_stack(file, lock).steps if step.name == "compile")
    assert step.files["settings.sh"].startswith(b"MIRROR='lab host'\nSB_NAME=ext\n")
    assert "lab host" not in lock.text()


def test_a_script_in_the_lock_decides_its_step_and_the_step_that_mounts_it(edited):
    stack = edited(MAIN, lambda lock: lock["recipe"]["scripts"]["sdists.sh"].append("# more"))
    old, new = (
        render_stack(file, current_lock(file)).steps
        for file in (load(FROZEN / f"{MAIN}.yaml"), load(stack))
    )
    changed = [a.name for a, b in zip(old, new, strict=True) if a.folder != b.folder]
    assert changed[:2] == ["framework-sdists", "framework"]
    assert "python" not in changed


STEP = "recipe/stages/0/steps/0"


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("recipe/stages/1/parent", "ubuntu"),
        ("recipe/stages/1/parent", None),
        ("recipe/stages/1/name", "a\nFROM ubuntu"),
        ("recipe/stages/0/parent", "ubuntu"),
        (f"{STEP}/mount", "ubuntu"),
        (f"{STEP}/mount", "python,type=secret"),
        (f"{STEP}/name", "../../etc"),
        (f"{STEP}/summary", "a\nADD https://example.org/x /"),
        (f"{STEP}/summary", "a\rADD https://example.org/x /"),
        (f"{STEP}/summary", "a \\"),
        (f"{STEP}/run", ['a"]\nADD https://example.org/x /']),
        (f"{STEP}/network", True),
        (f"{STEP}/compiles", "ext"),
        (f"{STEP}/pins", ["../a.whl"]),
        (f"{STEP}/files", {"/etc/passwd": {"lines": []}}),
        (f"{STEP}/files", {"a": {"lines": []}, "a/b": {"lines": []}}),
        (f"{STEP}/files", {"a": {"script": "../../../etc/passwd"}}),
        (f"{STEP}/files", {"a": {"url": "https://example.org/x"}}),
        (f"{STEP}/files", {"a": {}}),
        (f"{STEP}/files", {"a": {"lines": ["\ud800"]}}),
        (f"{STEP}/files", {"a": {"lock": 2}}),
        ("recipe/env", [["A", "b\nADD https://example.org/x /"]]),
        ("recipe/env", [["A=b\nADD", "c"]]),
        ("recipe/path", ["/bin\nADD https://example.org/x /"]),
        ("recipe/labels", [["org.stackbuild.audit", "{}"]]),
        ("recipe/system", None),
        ("recipe", None),
        ("format", 1),
        ("base/distribution", "debian\nADD https://example.org/x /"),
    ],
)
def test_a_recipe_cannot_leave_its_steps(edited, path, value):
    with pytest.raises(InputError, match=r"this lock (is damaged|has the key)"):
        api.render(edited(MAIN, setting(path, value)))


def test_a_script_cannot_be_multiplied_without_limit(edited):
    def change(lock):
        lock["recipe"]["scripts"]["long"] = ["x" * (1 << 20)]
        lock["recipe"]["system"]["files"] |= {f"s{n}": {"script": "long"} for n in range(100)}

    with pytest.raises(InputError, match="its scripts are too long"):
        api.render(edited(MAIN, change))


@pytest.mark.parametrize(
    ("name", "base"),
    [
        (MAIN, {"kind": "image", "image": "example.org/other:1"}),
        (MAIN, {"kind": "nvidia", "image": "example.org/nvidia/cuda:1"}),
        ("source", {"kind": "nvidia", "image": "docker.io/nvidia/cuda:12.4.1-base-ubuntu22.04"}),
        ("legacy", {"image": "docker.io/other/ubuntu:18.04"}),
        ("image", {"image": "example.org/other:1"}),
    ],
)
def test_a_lock_cannot_choose_another_base(edited, name, base):
    stack = edited(name, lambda lock: lock["base"].update(base, rootfs=f"sha256:{'0' * 64}"))
    with pytest.raises(StaleLockError, match=re.escape(f"has {base['image']} in its place")):
        api.render(stack)


def test_only_the_stack_gives_a_step_the_network(edited, write):
    text = api.render(edited("source", setting("sources/0/network", True)))
    assert text.count("RUN ") == text.count("RUN --network=none ")
    allowing = (FROZEN / "source.yaml").read_text().replace("ext}", "ext, network: true}")
    rendered = render_stack(load(write("other.yaml", allowing)), read_lock(FROZEN / "source.lock"))
    assert re.findall(r"RUN --mount=type=bind,source=(\w+)", rendered.dockerfile) == ["compile"]
    assert (text.count("type=secret"), rendered.dockerfile.count("type=secret,id=ca")) == (0, 1)


def test_the_stack_gives_the_name_and_the_checks(edited):
    said = {"org.opencontainers.image.title": "other", "org.stackbuild.checks": "other"}
    text = api.render(edited(MAIN, lambda lock: lock["recipe"]["labels"].extend(said.items())))
    assert f'title="{MAIN}"' in text
    assert '"other"' not in text


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        (lambda lock: lock["layers"]["os"].pop(0), r"_a\w+\.deb"),
        (lambda lock: lock["recipe"]["system"]["pins"].pop(0), "the step for a"),
    ],
)
def test_pins_and_steps_that_disagree_make_the_lock_stale(edited, change, lost):
    stack = edited(MAIN, change)
    for call in (api.render, lambda stack: api.lock(stack, check=True)):
        with pytest.raises(StaleLockError, match=f"the lock is incomplete: it has lost .*{lost}"):
            call(stack)


def _places(value):
    """Every string in a JSON document, as its container and its key there."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            yield from _places(item)
        elif isinstance(item, str):
            yield value, key


def _instructions(dockerfile):
    lines = re.sub(r"(?m)^#.*\n", "", dockerfile).replace("\\\n", "").splitlines()
    return [line.split()[0] for line in lines if line]


@given(st.randoms(), st.sampled_from(["\nADD x /", "\rADD x /", '"', "\\", " --x", "${A}", "\0"]))
def test_no_string_of_a_lock_becomes_an_instruction(random, hostile):
    file, document = load(FROZEN / "image.yaml"), json.loads((FROZEN / "image.lock").read_bytes())
    expected = _instructions(render_stack(file, read_lock(file.lock_path)).dockerfile)
    scripts = document["recipe"].pop("scripts")  # which are most strings, and are never printed
    container, key = random.choice(list(_places(document)))
    container[key] += hostile
    document["recipe"]["scripts"] = scripts
    with suppress(InputError, StaleLockError):
        lock = parse_lock(json.dumps(document).encode(), "l")
        assert _instructions(render_stack(file, lock).dockerfile) == expected


def test_the_facts_warn_of_a_locked_stack_and_refuse_another(monkeypatch, write):
    def refuse(stack):
        raise IncompatibleError("this release is withdrawn")

    unlocked = load(write("s.yaml", "framework: torch==2.5.1"))
    monkeypatch.setattr(Stack, "choice", refuse)
    (caution,) = cautions(load(FROZEN / f"{MAIN}.yaml", "packages"))
    assert caution.endswith("today's facts object: this release is withdrawn")
    with pytest.raises(IncompatibleError):
        cautions(unlocked)
