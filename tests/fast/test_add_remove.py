"""`add` and `remove`: the stack's text and its locks change together, or not at all."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fast.conftest import Notices
from fast.world import World
from stackbuild import api
from stackbuild.cli import make_app
from stackbuild.host import shipped
from stackbuild.lock.model import read_lock
from stackbuild.lock.packages import named
from stackbuild.resolve import editing
from stackbuild.stack.load import load

HEAD = "# Mine.\nframework: torch==1.13.1\nbase: packages\npython: 3.10\nas_of: 2023-01-01\n"
STACK = Path("stacks/s.yaml")


@pytest.fixture
def world(server, write, monkeypatch):
    world = World(server, write, monkeypatch)
    for name, version in (("aaa", "1.0"), ("aaa", "2.0"), ("bbb", "1.0"), ("six", "1.0")):
        world.index.add(name, version)
    world.index.add("keras", "1.0", requires=["six"])
    world.deb("git", "1")
    world.conda("git", "2")
    Path("stacks").mkdir()
    return world


def locked(keys, path=STACK, head=HEAD):
    path.write_bytes((head + keys).encode())
    api.lock(path)


def do(command, *arguments, stack="s", **options):
    """The changes, and the notices."""
    result, *_ = command(stack, arguments, reporter=(notices := Notices()), **options)
    assert not api.lock(result.stack, check=True, base=options.get("base")).changed
    return {one.name: (one.old, one.new) for one in result.changes}, " ".join(notices)


def keys():
    return STACK.read_text().removeprefix(HEAD)


def files():
    return {path: path.read_bytes() for path in Path("stacks").iterdir()}


def test_a_package_comes_and_goes_and_no_other_pin_moves(world):
    locked("pip: [bbb]  # few\r\n", head=HEAD.replace("\n", "\r\n"))
    before = files()
    world.index.add("bbb", "1.1")
    printed = CliRunner().invoke(make_app(["add"]), ["add", "s", "keras", "aaa>=1,<2"])
    assert printed.stdout.splitlines() == [
        *("Added aaa 1.0", "Added keras 1.0", "Added six 1.0"),
        "stacks/s.lock: locked",
    ]
    assert STACK.read_bytes().endswith(b'\r\npip: [bbb, keras, "aaa>=1,<2"]  # few\r\n')

    printed = CliRunner().invoke(make_app(["remove"]), ["remove", "s", "KERAS", "aaa", "--json"])
    (result,) = json.loads(printed.stdout)
    assert result.pop("changes")[0] == {"name": "aaa", "old": "1.0", "new": None}
    assert result == {"stack": "s", "path": "stacks/s.lock", "changed": True}
    assert STACK.read_bytes() == before[STACK]
    assert named(read_lock(Path("stacks/s.lock")), "bbb")[0].version == "1.0"


@pytest.mark.parametrize(
    ("listed", "added", "then"),
    [
        ("AAA==2.0  # why", "aaa==1.0", "aaa==1.0  # why"),
        ("aaa==1.0", "aaa", "aaa==1.0"),
        ("aaa == 1.0", "aaa==1.0", "aaa == 1.0"),
        ("aaa[x]", "aaa<2", "aaa[x]<2"),
        ("aaa<2", "aaa[x]", "aaa[x]<2"),
        ("aaa==1.0  # guess: 1.0", "aaa==1.0", "aaa==1.0"),
        ("aaa>=1\n- aaa<2", "aaa==2.0", "aaa==2.0"),
        ("aaa<2; python_version<'3'", "aaa", "aaa"),
        ("aaa<2;os_name=='nt'", "aaa;os_name!='nt'", "aaa<2;os_name=='nt'\n- aaa;os_name!='nt'"),
    ],
)
def test_a_listed_package_keeps_its_line(world, listed, added, then):
    STACK.write_text(f"{HEAD}pip:\n- {listed}\n- bbb\n")
    do(api.add, added)
    assert keys().replace("- bbb\n", "") == f"pip:\n- {then}\n"


def test_another_version_of_the_framework_is_the_frameworks(world):
    world.index.add("torch", "1.13.0")
    locked("")
    assert "already" in do(api.add, "torch")[1]
    assert do(api.add, "torch==1.13.0")[0] == {"torch": ("1.13.1", "1.13.0")}
    assert STACK.read_text() == HEAD.replace("1.13.1", "1.13.0")


def test_apt_and_conda_have_their_own_lists(world):
    locked("")
    assert do(api.add, "git", apt=True)[0] == {"git": (None, "1")}
    assert do(api.add, "git=2", conda=True)[0] == {"git": (None, "2")}
    assert keys() == "apt:\n  - git\nconda:\n  - git=2\n"
    with pytest.raises(api.InputError, match="Pass --conda or --apt"):
        api.remove("s", ["git"])
    assert do(api.remove, "git", conda=True)[0] == {"git": ("2", None)}
    assert do(api.remove, "git")[0] == {"git": ("1", None)}
    assert keys() == ""


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        (api.add, ["bbb", "absent"], "as they were"),
        (api.add, ["aaa==3"], "as they were"),
        (api.add, ["Python==3.11"], "key `python`"),
        (api.add, ["aaa=1"], "pip pins with"),
        (api.add, ["aaa>1", "aaa<3"], "the same package"),
        (api.add, ["https://me:hunter2@example.org/a-1.tar.gz"], "holds a login"),
        (api.add, ["bbb\napt: [git]"], "not a pip requirement"),
        (api.remove, ["keras", "six"], "does not list six: it is needed by keras"),
        (api.remove, ["kerass"], "Did you mean keras"),
        (api.remove, ["torch"], "the stack's framework"),
    ],
)
def test_a_failure_changes_nothing(world, command, arguments, message):
    locked("pip: [keras]\n")
    before = files()
    with pytest.raises(api.StackbuildError, match=message) as raised:
        command("s", arguments)
    assert files() == before and "hunter2" not in str(raised.value)


@pytest.mark.parametrize("step", ["resolve_lock", "save_lock"])
@pytest.mark.parametrize("has_lock", [True, False])
def test_ctrl_c_changes_nothing(world, monkeypatch, step, has_lock):
    locked("")
    if not has_lock:
        Path("stacks/s.lock").unlink()
    before, real = files(), getattr(editing, step)

    def interrupted(*arguments):
        real(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(editing, step, interrupted)
    with pytest.raises(KeyboardInterrupt):
        api.add("s", ["aaa"])
    assert files() == before


def test_what_an_editor_saved_in_the_meantime_stays(world):
    class Editor(api.Reporter):
        def step(self, message):
            STACK.write_text(HEAD + "pip: [bbb]\n")

    locked("")
    with pytest.raises(api.InputError, match="edited in the meantime"):
        api.add("s", ["aaa"], reporter=Editor())
    assert keys() == "pip: [bbb]\n" and not named(read_lock(Path("stacks/s.lock")), "aaa")


def test_remove_mends_a_stack_that_does_not_lock_and_says_what_stays(world):
    STACK.write_text(HEAD + "pip: [keras, six, absent]\nprobe:\n  imports: [absent, keras]\n")
    assert "six stays in the image: it is needed by keras" in do(api.remove, "absent", "six")[1]
    assert keys() == "pip: [keras]\nprobe:\n  imports: [keras]\n"


PARENT = "pip: [keras, aaa<2]\nprobe:\n  imports: [keras, aaa]\n  checks: ['import os, keras']\n"


def test_an_inherited_package_goes_with_its_checks_and_can_come_back(world):
    locked(PARENT, Path("stacks/parent.yaml"))
    locked("extends: parent\n", head="")
    assert set(do(api.remove, "keras")[0]) == {"keras", "six"}
    assert STACK.read_text() == "extends: parent\nwithout:\n  - keras\n"
    assert (load("s").stack.probe.imports, load("s").stack.probe.checks) == (("aaa",), ())
    do(api.add, "keras")
    assert STACK.read_text() == "extends: parent\n"

    assert do(api.add, "aaa==2.0")[0] == {"aaa": ("1.0", "2.0")}
    assert do(api.remove, "aaa")[0] == {"aaa": ("2.0", None)}
    assert "stacks/s.yaml extends it" in do(api.add, "bbb", stack="parent")[1]


def test_a_list_that_was_cancelled_stays_so(world):
    locked(PARENT, Path("stacks/parent.yaml"))
    locked("extends: parent\npip:\n", head="")
    assert do(api.add, "bbb")[0] == {"bbb": (None, "1.0")}


def test_a_namesake_in_another_list_stays(world):
    locked("apt: [git]\nconda: [git]\n", Path("stacks/parent.yaml"))
    locked("extends: parent\n", head="")
    assert do(api.remove, "git", apt=True)[0] == {"git": ("1", None)}
    assert do(api.add, "git", apt=True)[0] == {"git": (None, "1")}


def test_a_shipped_stack_leads_to_the_users_own_with_its_pins(world, monkeypatch, tmp_path):
    locked("pip: [bbb, keras]\n")
    monkeypatch.setattr(shipped, "STACKS", Path(shutil.move("stacks", tmp_path / "shipped")))
    before = {path: path.read_bytes() for path in shipped.STACKS.iterdir()}
    world.index.add("bbb", "1.1")
    with pytest.raises(api.IncompatibleError):
        api.add("s", ["absent"])
    assert not api.add("s", ["bbb"])[0].changed and not Path("stacks").exists()

    assert do(api.add, "aaa")[0] == {"aaa": (None, "2.0")}
    assert set(do(api.remove, "keras")[0]) == {"keras", "six"}
    own = Path("stacks/my-s.yaml")
    assert own.read_text() == "extends: s\npip:\n  - aaa\nwithout:\n  - keras\n"
    assert {path: path.read_bytes() for path in shipped.STACKS.iterdir()} == before

    own.write_text(HEAD)
    with pytest.raises(api.InputError, match="does not extend it"):
        api.add("s", ["aaa"])


def test_every_lock_of_the_stack_follows_or_none(world, monkeypatch):
    head = HEAD.replace("base: packages", "base: registry.example/lab/base:1")
    STACK.write_text(head)
    api.lock("s", base="packages")
    assert [one.path.name for one in api.add("s", ["aaa"])] == ["s.packages.lock"]
    assert not api.lock("s", base="packages", check=True).changed

    def resolve(file, *arguments):
        if not file.variant:
            raise api.NetworkError("the registry is out of reach")
        return real(file, *arguments)

    real = editing.resolve_lock
    monkeypatch.setattr(editing, "resolve_lock", resolve)
    shutil.copy("stacks/s.packages.lock", "stacks/s.lock")
    before = files()
    with pytest.raises(api.NetworkError, match=r"This was for stacks/s\.lock"):
        api.add("s", ["bbb"])
    assert files() == before
    assert "stacks/s.lock is stale: the registry" in do(api.add, "bbb", base="packages")[1]
