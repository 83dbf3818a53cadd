"""The stack's `run`: what it says, and what a stack gets only once the user has agreed."""

import os
import socket
from pathlib import Path

import pytest

from stackbuild.engine.interface import Container, Mount
from stackbuild.errors import InputError
from stackbuild.host.cache import Cache
from stackbuild.progress import Reporter
from stackbuild.run.access import Agreements, granted, with_ports, withheld_logins
from stackbuild.run.home import with_model_caches
from stackbuild.run.links import link_notices
from stackbuild.stack.load import load

STACK = "framework: torch==2.5.1\n"
NOTHING = Container("image", ())


class User(Reporter):
    def __init__(self, says=False):
        self.says, self.questions, self.notices = says, [], []

    def confirm(self, question):
        self.questions.append(question)
        return self.says

    def notice(self, message):
        self.notices.append(message)


@pytest.fixture(autouse=True)
def clone(write, tmp_path, monkeypatch):
    """The user stands in a stranger's repository, which lies in a project of their own."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("work/theirs/.git/HEAD", "work/theirs/data/a", "work/mine/a.py", "sets/a"):
        write(name, "")
    write("work/stacks/own.yaml", STACK)
    os.chdir("work/theirs")


def stack(text, name="s.yaml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text if "extends" in text else STACK + text)
    return load(name)


def grant(file, user=None, answer=None, asked=NOTHING):
    owner = str(file.location.path.resolve())
    agreements = Agreements(Cache(Path.home() / "cache"), owner, answer, user or User())
    return granted(file, asked, Path.cwd(), agreements, can_mount=True)


def test_run_is_no_part_of_what_is_locked_or_bundled():
    plain = stack("").stack
    tied = stack("run: {mounts: [/absent:/data:ro], ports: 6006, env: HF_TOKEN}").stack
    assert (tied.run.ports, tied.run.env) == (("127.0.0.1:6006:6006",), ("HF_TOKEN",))
    assert (tied.checksum(), tied.portable(str)) == (plain.checksum(), plain.portable(str))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{ports: ['0.0.0.0:80:80']}", "this machine only"),
        ("{ports: [70000]}", "not a port"),
        ("{env: [MODE=hunter2]}", r"'MODE=\.\.\.' is not a variable's name"),
        ("{env: {MODE: a}}", "a list of names"),
        ("{mounts: ['data:data']}", "absolute place"),
        ("{mounts: ['data:/x/..']}", "whole image"),
        ("{mounts: [data: /data]}", "no space after"),
        ("{volumes: [data]}", "Did you mean `mounts`"),
        ("[pip install x]", "runs no commands"),
    ],
)
def test_a_slip_is_named_with_its_line(text, message):
    with pytest.raises(InputError, match=message) as raised:
        stack(f"run: {text}")
    assert raised.value.where == "s.yaml:2"


def test_a_child_adds_to_its_parent_whose_paths_stay_its_own():
    stack("run: {mounts: ['a:/a', 'b:/b'], ports: [1, 2], env: [A]}", "up/parent.yaml")
    own = "run: {mounts: ['c:/b/:ro'], ports: ['3:2'], env: [B]}"
    run = stack(f"extends: up/parent.yaml\n{own}").stack.run
    assert [(os.path.relpath(m.source), m.target) for m in run.mounts] == [
        ("up/a", "/a"),
        ("c", "/b"),
    ]
    assert (run.ports, run.env) == (("127.0.0.1:1:1", "127.0.0.1:3:2"), ("A", "B"))
    assert not stack("extends: up/parent.yaml\nrun:").stack.run.mounts


def test_the_projects_own_folders_and_ports_need_no_agreement():
    file = stack("code: ..\nrun: {mounts: ['../data:/data'], ports: [6006]}", "stacks/s.yaml")
    Path("train.py").touch()
    file = load(file.location.path.absolute())
    os.chdir("data")
    run, code = grant(file)
    assert (run, code) == (file.stack.run, Path.cwd().parent)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("run: {mounts: ['~/sets:/s:ro']}", "{home}/sets (as /s, to read)"),
        ("run: {mounts: ['data/../../mine:/s']}", "{home}/work/mine (as /s, to read and write)"),
        ("run: {mounts: ['link:/s']}", "{home}/sets (as /s"),
        ("run: {mounts: ['link/..:/s']}", "{home} (as /s"),
        ("run: {env: [HF_TOKEN]}", "your variable HF_TOKEN"),
        ("code: ../mine", "{home}/work/mine (as its `code`, to read)"),
        ("code: ../mine\nrun: {mounts: ['../mine:/m']}", "{home}/work/mine (as /m"),
        ("extends: up/parent.yaml", "{home}/sets (as /p"),
        ('run: {mounts: ["~/sets:/\\e[2Kx"]}', r"/\x1b[2Kx"),
    ],
)
def test_what_lies_outside_is_given_only_after_agreement(text, named):
    os.symlink("../../sets", "link")
    stack("run: {mounts: ['../link:/p']}", "up/parent.yaml")
    file = stack(text)
    with pytest.raises(InputError, match="--agree") as raised:
        grant(file)
    assert named.format(home=Path.home()) in raised.value.message
    run, code = grant(file, answer=False)
    assert not (run.mounts or run.env or code)
    assert grant(file, User(says=True)) == grant(file) != (run, code)


def test_a_folder_that_anyone_may_write_to_is_no_project(write):
    write("tmp/stacks/s.yaml", STACK + "run: {mounts: ['..:/t']}")
    file = load(Path.home() / "tmp/stacks/s.yaml")
    assert grant(file)[0].mounts
    (Path.home() / "tmp").chmod(0o1777)
    with pytest.raises(InputError, match="asks for more"):
        grant(file)


def test_an_agreement_covers_one_stack_and_nothing_that_is_added_or_changed():
    os.symlink("../../sets", "link")
    agreed = "run: {mounts: ['link:/s:ro'], env: [A, B]}"
    grant(stack(agreed), answer=True)
    assert grant(stack("run: {env: [B]}"))[0].env == ("B",)
    changed = [stack(agreed, "other.yaml"), stack(agreed.replace("B", "C"))]
    changed.append(stack(agreed.replace(":ro", "")))
    os.unlink("link")
    os.symlink("../mine", "link")
    for file in (*changed, stack(agreed)):
        with pytest.raises(InputError, match="asks for more"):
            grant(file)


def test_what_the_user_types_takes_the_place_of_what_the_stack_asks():
    file = stack("run: {mounts: ['/absent:/data'], env: [A]}")
    asked = Container("image", (), {"A": "1"}, mounts=(Mount(Path("data").absolute(), "/data"),))
    run, _ = grant(file, asked=asked)
    assert not run.mounts and not run.env
    with pytest.raises(InputError, match="this machine does not have"):
        grant(file, answer=True)


def test_a_login_is_withheld_until_the_user_agrees_and_stops_no_run():
    site = {"PIP_INDEX_URL": "https://me:hunter2@index.example/simple", "no_proxy": "localhost"}

    def withheld(file, user):
        cache = Cache(Path.home() / "cache")
        return withheld_logins(file, site, Agreements(cache, file.name, None, user))

    assert withheld(stack(""), user := User()) == {"PIP_INDEX_URL": "https://index.example/simple"}
    assert "--agree" in user.notices[0] and "hunter2" not in str(vars(user))
    assert not withheld(load("tf1.13-cu10.0"), User())
    assert not withheld(stack(""), User(says=True)) and not withheld(stack(""), User())


def test_a_port_that_is_in_use_does_not_stop_a_second_run():
    with socket.create_server(("127.0.0.1", 0)) as first:
        port, user = first.getsockname()[1], User()
        ports = [f"127.0.0.1:{port}:6006"]
        assert not with_ports(NOTHING, ports, user).ports
    assert f"{port} is in use" in user.notices[0]
    assert with_ports(NOTHING, ports, user).ports == tuple(ports)


def test_a_link_that_leads_outside_is_named_with_the_mount_that_serves():
    sets = Path.home() / "sets"
    os.mkdir("env")
    Path("env/pyvenv.cfg").touch()
    links = {"data/set": "../../../sets", "abs": sets, "inner": "data", "gone": "/absent"}
    for name, target in (links | {"env/python": "/bin/sh", "loop": "loop"}).items():
        os.symlink(target, name)
    workspace = Mount(Path.cwd(), "/workspace")
    first, second = link_notices(workspace, [workspace])
    assert first.startswith("abs is") and f"-v {sets}:{sets}`" in first
    assert second.startswith("data/set is") and f"-v {sets}:/sets`" in second
    assert not link_notices(workspace, [workspace, Mount(sets, "/sets"), Mount(sets, str(sets))])


def test_stacks_share_downloads_but_no_token_and_nothing_is_hidden(write):
    cache = Cache(Path.home() / "cache")

    def shared(name, *more):
        home = Mount(cache.user_home(name), "/home/a")
        mounts = with_model_caches(Container("", (), mounts=(home, *more)), home, cache).mounts
        return {m.target.removeprefix("/home/a/"): m.source for m in mounts[1 + len(more) :]}

    hub = ".cache/huggingface/hub"
    assert hub in shared("one") and shared("one") == shared("two")
    assert not any(Path(".cache/huggingface/token").is_relative_to(one) for one in shared("one"))
    assert hub not in shared("one", Mount(Path.cwd(), "/home/a/.cache"))
    write(f"cache/homes/three/{hub}/model", "")
    os.symlink(Path.home() / "sets", cache.user_home("three") / ".keras")
    assert not {hub, ".keras/models"} & shared("three").keys()
    assert os.listdir(Path.home() / "sets") == ["a"]
