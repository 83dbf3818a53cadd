"""Locking again: what it leaves alone, what `--update-package` moves, and what it reports."""

import json
import random
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fast.conftest import Notices
from fast.world import World
from stackbuild import api
from stackbuild.cli import make_app
from stackbuild.facts import gpus
from stackbuild.facts.gpus import Gpu
from stackbuild.facts.names import known_gpus, parse_gpu
from stackbuild.lock.model import read_lock
from stackbuild.lock.packages import Change, describe

STACK = "framework: torch==1.13.1\nbase: packages\npython: 3.10\nas_of: 2023-01-01\n"


@pytest.fixture
def world(server, write, monkeypatch):
    return World(server, write, monkeypatch)


def relock(keys=None, stack=STACK, **options):
    """The changes, and the notices."""
    if keys is not None:
        Path("s.yaml").write_text(stack + keys)
    result = api.lock("s.yaml", reporter=(notices := Notices()), **options)
    assert not api.lock("s.yaml", check=True).changed
    return {one.name: (one.old, one.new) for one in result.changes}, " ".join(notices)


def test_every_lock_says_what_was_added_removed_and_moved(world):
    for name, version in (("aaa", "1.0"), ("aaa", "2.0"), ("bbb", "1.0"), ("ccc", "1.0")):
        world.index.add(name, version)
    world.deb("git", "1")
    first, _ = relock("pip: [aaa, bbb]")
    assert (first["aaa"], first["python"]) == ((None, "2.0"), (None, "3.10.9"))

    Path("s.lock").unlink()
    assert api.lock("s.yaml").lines()[-2:] == ["Added 3 conda packages", "Added 8 apt packages"]

    Path("s.yaml").write_text(STACK + "pip: [aaa<2, ccc]\napt: [git]")
    assert CliRunner().invoke(make_app(["lock"]), ["lock", "s.yaml"]).stdout.splitlines() == [
        "Moved aaa 2.0 -> 1.0",
        "Removed bbb 1.0",
        "Added ccc 1.0",
        "Added git 1 (apt)",
        "s.lock: locked",
    ]
    world.deb("git", "2")
    printed = CliRunner().invoke(make_app(["lock"]), ["lock", "s.yaml", "--update", "--json"])
    assert json.loads(printed.stdout)[0]["changes"] == [{"name": "git", "old": "1", "new": "2"}]
    assert relock()[0] == {}


def test_a_change_under_pip_asks_nothing_of_apt_and_conda(world):
    for name in ("aaa", "gitpython", "lightgbm", "soundfile"):
        world.index.add(name, "1.0", requires=["numpy"])
    world.conda("numpy", "1.20", "python")
    world.conda("numpy", "1.24", "python")
    for name in ("git", "libsndfile1"):
        world.deb(name, "1")
    rest = "conda: [numpy]\napt: [git]\n"
    relock(rest)
    assert world.asked() == {"apt", "conda"}

    # The image has the git and the OpenMP that these two need.
    assert set(relock(rest + "pip: [aaa, gitpython, lightgbm, numpy>1]")[0]) == {
        "aaa",
        "gitpython",
        "lightgbm",
    }
    assert world.asked() == set()
    quick = Path("s.lock").read_bytes()
    relock(update=True)
    assert Path("s.lock").read_bytes() == quick

    world.asked()
    relock(rest + "pip: [aaa]")
    assert set(relock(rest + "pip: [aaa, soundfile]")[0]) == {"soundfile", "libsndfile1"}
    assert world.asked() == {"apt"}
    assert relock(rest + "pip: [aaa, soundfile, numpy<1.22]")[0] == {"numpy": ("1.24", "1.20")}
    assert world.asked() == {"conda"}


def test_a_change_under_pip_keeps_a_sources_compilers_without_asking(world, write):
    write("ops/setup.py", "from setuptools import setup\nsetup(name='ops', version='1')\n")
    write("ops/a.c", "")
    for name in ("g++", "gcc-12", "g++-12", "libc6-dev", "make", "patch"):
        world.deb(name, "1")
    world.index.add("aaa", "1.0")
    relock("source: {ops: {path: ops}}\n")
    before = read_lock(Path("s.lock")).sources
    world.asked()
    assert set(relock("source: {ops: {path: ops}}\npip: [aaa]")[0]) == {"aaa"}
    assert before[0].toolchain and read_lock(Path("s.lock")).sources == before
    assert world.asked() == set() and str(read_lock(Path("s.lock")).reasons).count("@") == 0


def test_taking_the_earlier_answers_gives_the_lock_that_solving_gives(world):
    offered = {
        "pip": ["aaa", "gitpython", "lightgbm", "numpy<1.22"],
        "conda": ["numpy", "tool"],
        "apt": ["git", "editor", "libgomp1"],
    }
    for name in ("aaa", "gitpython", "lightgbm"):
        world.index.add(name, "1.0", requires=["numpy"])
    for version in ("1.20", "1.24"):
        world.conda("numpy", version, "python")
    world.conda("tool", "1", "numpy")
    world.deb("git", "1", Depends="editor")
    world.deb("nano", "1", Provides="editor")
    chance, chosen, path = random.Random(0), {key: set() for key in offered}, Path("s.lock")
    relock("")
    for _ in range(6):
        key = chance.choice(["pip", *offered])
        chosen[key] ^= {chance.choice(offered[key])}
        unsolved = read_lock(path).model_copy(update={"solved": {}})
        relock("".join(f"{key}: {sorted(lines)}\n" for key, lines in chosen.items()))
        quick = read_lock(path)
        path.write_text(unsolved.text())
        relock()
        assert read_lock(path) == quick


def test_a_source_from_git_moves_to_the_head_of_its_branch(world, write):
    def commit(version):
        write("ops/setup.py", f"from setuptools import setup\nsetup(version='{version}')\n")
        who = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
        for command in (("init",), ("add", "."), (*who, "commit", "-m", version)):
            subprocess.run(["git", "-C", "ops", *command], check=True, capture_output=True)

    commit("1")
    relock("source: {ops: {git: ./ops}}\n")
    commit("2")
    assert relock("source: {ops: {git: ./ops}}\nenv: {A: b}")[0] == {}
    moved = relock(update_packages=["ops"])[0]
    assert [version.split()[0] for version in moved.pop("ops")] == ["1", "2"] and not moved
    assert relock("source: {ops: {git: ./ops}}\n")[0] == {}
    assert api.why("s.yaml", "ops").packages[0].chain[0].requirement == "ops from source"


def test_a_new_channel_is_asked(world):
    relock("")
    with pytest.raises(api.NetworkError, match="channel lab was not found"):
        relock("channels: [lab]")


def test_a_new_apt_package_moves_nothing_else(world):
    world.deb("git", "1")
    relock("apt: [git]")
    world.deb("git", "2")
    world.deb("curl", "1", Depends="git")
    world.conda("python", "3.10.12")
    world.index.add("wheel", "1.1")
    world.asked()
    assert relock("apt: [git, curl]")[0] == {"curl": (None, "1")}
    assert world.asked() == {"apt"}


def test_an_upgrade_in_a_high_layer_never_reaches_the_lowest(world):
    relock("")
    lowest = read_lock(Path("s.lock")).layer("os")
    world.deb("libc6", "2.36-2", Essential="yes")
    world.deb("libc6-dev", "2.36-2", Depends="libc6 (= 2.36-2)")
    world.deb("git", "1")
    assert relock("apt: [libc6-dev]")[0]["libc6"] == ("2.36-1", "2.36-2")
    assert set(relock("apt: [libc6-dev, git]")[0]) == {"git"}
    assert read_lock(Path("s.lock")).layer("os") == lowest


def test_one_package_moves_past_the_date_and_stays_there(world):
    for name in ("needed", "enough", "other"):
        world.index.add(name, "1.0")
        world.index.add(name, "2.0", "2024-01-01")
    world.index.add("aaa", "1.0", requires=["needed<2", "enough"])
    world.index.add("aaa", "2.0", "2024-02-01", requires=["needed>=2", "enough"])
    relock("pip: [aaa]")
    world.asked()
    moved = relock(update_packages=["AAA"])[0]
    assert moved == {"aaa": ("1.0", "2.0"), "needed": ("1.0", "2.0")}
    assert world.asked() == set()

    whole = Path("s.lock").read_bytes()
    assert "aaa stays at 2.0, the newest" in relock(update_packages=["aaa"])[1]
    world.index.add("aaa", "3.0", "2024-03-01")
    assert relock()[0] == {} and Path("s.lock").read_bytes() == whole
    assert relock("pip: [aaa, other]")[0] == {"other": (None, "1.0")}
    assert relock(update=True)[0]["aaa"] == ("2.0", "1.0")


def test_a_package_that_cannot_move_says_what_holds_it(world):
    for name in ("pinned", "bounded"):
        world.index.add(name, "1.0")
        world.index.add(name, "2.0", "2024-01-01")
    world.index.add("aaa", "1.0", requires=["bounded<2"])
    world.index.add("numpy", "1.20")
    world.index.add("numpy", "1.26", "2024-01-01")
    world.index.add("numpy", "2.1", "2024-09-01")
    relock("pip: [pinned==1.0, aaa, numpy]")
    whole = Path("s.lock").read_bytes()
    moved, said = relock(update_packages=["pinned", "bounded", "torch"])
    assert not moved and Path("s.lock").read_bytes() == whole
    assert "pinned stays at 1.0. It is pinned: pinned==1.0" in said
    assert "aaa 1.0 needs bounded<2" in said and "It is pinned: torch==1.13.1" in said

    moved, said = relock(update_packages=["numpy"])
    assert moved == {"numpy": ("1.20", "1.26")}
    assert "numpy goes no further than 1.26. It is held by the cap numpy<2" in said


def test_no_package_goes_back_so_that_another_can_move(world):
    world.index.add("dep", "1.0")
    world.index.add("dep", "2.0", "2024-01-01")
    world.index.add("aaa", "0.1")
    world.index.add("aaa", "1.0", requires=["dep<2"])
    relock("pip: [aaa]")
    assert relock(update_packages=["dep"])[0] == {}


def test_an_open_framework_moves_and_the_rest_keeps_its_date(world):
    stack = STACK.replace("torch==1.13.1", "torch>=1.13,<1.14").replace("2023-01-01", "2022-11-15")
    world.index.add("torch", "1.13.0")
    world.index.add("aaa", "1.0")
    world.index.add("aaa", "2.0", "2022-12-01")
    assert relock("pip: [aaa]", stack)[0]["torch"] == (None, "1.13.0")
    assert relock(update_packages=["torch"])[0] == {"torch": ("1.13.0", "1.13.1")}
    assert relock("pip: [aaa]\nenv: {A: b}", stack)[0] == {}


def test_python_stays_when_the_framework_moves(world):
    stack = "framework: torch<2.2\nbase: packages\nas_of: 2022-12-20\n"
    world.index.add("torch", "2.1.2", "2023-12-14")
    world.conda("python", "3.11.9")  # which that release gets by default
    for name in ("gcc", "g++", "libc6-dev"):
        world.deb(name, "1")
    relock("", stack)
    moved = relock(update_packages=["torch"])[0]
    assert moved["torch"] == ("1.13.1", "2.1.2") and "python" not in moved
    assert relock("env: {A: b}", stack)[0] == {}


def test_a_framework_does_not_move_at_the_cost_of_a_package_that_builds_on_it(world):
    world.index.add("torch", "1.13.0")
    world.index.add("server", "0.1", requires=["torch"])
    world.index.add("server", "5.0", "2022-11-01", requires=["torch==1.13.0"])
    relock("pip: [server]", STACK.replace("torch==1.13.1", "torch>=1.13,<1.14"))
    moved, said = relock(update_packages=["torch"])
    assert not moved and "stays at 1.13.0. What holds it: server needs torch==1.13.0" in said
    world.index.add("server", "6.0", "2022-12-20", requires=["torch==1.13.1"])
    assert relock(update_packages=["server"])[0] == {
        "server": ("5.0", "6.0"),
        "torch": ("1.13.0", "1.13.1"),
    }


def test_apt_and_conda_packages_move_with_what_they_need(world):
    def publish(version):
        world.conda("tool", version, f"libtool {version}.*")
        world.deb("curl", version, Depends=f"libcurl (= {version})", beside=True)
        world.deb("libcurl", version, beside=True)
        world.deb("git", version, beside=True)
        for name in ("libtool", "other"):
            world.conda(name, version)

    publish("1")
    relock("conda: [tool, other]\napt: [curl, git=1]")
    publish("2")
    world.conda("tool", "0.1")
    assert relock(update_packages=["libtool"])[0] == dict.fromkeys(("libtool", "tool"), ("1", "2"))
    world.conda("libtool", "3")
    assert "What holds it: tool needs libtool 2.*" in relock(update_packages=["libtool"])[1]
    world.conda("tool", "3", "libtool 3.*")
    assert relock(update_packages=["tool"])[0] == dict.fromkeys(("libtool", "tool"), ("2", "3"))
    assert relock(update_packages=["libcurl"])[0] == dict.fromkeys(("curl", "libcurl"), ("1", "2"))
    assert relock(update_packages=["git"]) == ({}, "git stays at 1. It is pinned: git=1.")


@pytest.mark.parametrize("edited", ["", "env: {A: b}"])
def test_an_unknown_name_is_refused_and_the_lock_stays(world, edited):
    relock("")
    whole = Path("s.lock").read_bytes()
    with pytest.raises(api.InputError, match=r"(?s)no package named 'whel'.*Did you mean wheel"):
        relock(edited, update_packages=["whel"])
    assert Path("s.lock").read_bytes() == whole


def test_checking_and_moving_exclude_each_other():
    with pytest.raises(api.InputError, match="--update-package can't be used with --check"):
        api.lock("s.yaml", check=True, update_packages=["aaa"])


@pytest.mark.parametrize("keys", ["", "apt: [editor]"])
def test_a_lock_of_format_1_migrates_with_no_network_and_no_pin_moved(world, keys):
    world.deb("nano", "1", Provides="editor")
    relock(keys)
    held = read_lock(Path("s.lock"))
    Path("s.lock").write_text(held.carried(1))
    assert not api.lock("s.yaml", check=True).changed
    world.server.files.clear()
    result = api.lock("s.yaml")
    moved = read_lock(Path("s.lock"))
    assert (result.changed, result.changes) == (True, ())
    assert (moved.format, moved.layers) == (2, held.layers)


def test_a_conflict_names_the_line_of_the_stack(world):
    world.index.add("aaa", "1.0", requires=["bbb>=2"])
    for version in ("1.0", "2.0"):
        world.index.add("bbb", version)
    with pytest.raises(api.IncompatibleError) as error:
        relock("pip:\n  - aaa\n  - BBB==1.0\n")
    assert error.value.where.endswith("s.yaml:7")
    assert error.value.remedy.requirement == "bbb==2.0"


@pytest.mark.parametrize("base", [None, "packages"])
@pytest.mark.parametrize("row", [None, Gpu("NVIDIA A100", "8.0")])
def test_a_gpu_that_the_facts_drop_or_rename_leaves_a_lock_current(
    world, monkeypatch, request, base, row
):
    stack = STACK.replace("packages", "nvidia" if base else "packages")
    Path("s.yaml").write_text(stack + "gpus: [2x a100, T4]")
    api.lock("s.yaml", base=base)
    dockerfile = api.render("s.yaml", base=base)

    others = {key: gpu for key, gpu in gpus.models().items() if gpu.name != "A100"}
    monkeypatch.setattr(gpus, "models", lambda: others | ({"a 100": row} if row else {}))
    parse_gpu.cache_clear()
    request.addfinalizer(parse_gpu.cache_clear)
    assert not api.lock("s.yaml", base=base, check=True).changed
    assert api.render("s.yaml", base=base) == dockerfile
    assert len(known_gpus(["A100", "T4"])) == (2 if row else 1)

    Path("s.yaml").write_text(stack + "gpus: [2x a100, V100]")
    with pytest.raises(api.StackbuildError, match="stale" if row else "unknown GPU"):
        api.render("s.yaml", base=base)


def test_a_shared_name_stands_in_a_lock_from_before_it_was_refused(world):
    relock("gpus: [GeForce GTX TITAN X]")
    Path("s.lock").write_text(read_lock(Path("s.lock")).carried(1))
    Path("s.yaml").write_text(STACK + "gpus: [TITAN X]")
    assert not api.lock("s.yaml", check=True).changed
    with pytest.raises(api.InputError, match="several generations"):
        relock("gpus: [TITAN X]\npip: [numpy]")


@pytest.mark.parametrize("name", ["aaa", "ffmpeg", "git"])
def test_a_version_that_was_edited_in_the_lock_fails_the_check_and_is_put_back(world, name):
    world.index.add("aaa", "1.0")
    world.conda("ffmpeg", "1.0")
    world.deb("git", "1.0")
    relock("pip: [aaa]\nconda: [ffmpeg]\napt: [git]")
    whole, pin = Path("s.lock").read_text(), f'"name": "{name}", "version": '
    Path("s.lock").write_text(whole.replace(pin + '"1.0"', pin + '"1.1"'))
    with pytest.raises(api.StaleLockError, match=f"the version of {name}"):
        api.lock("s.yaml", check=True)
    assert f"gave {name} as 1.1, but pinned the file of 1.0" in relock()[1]
    assert Path("s.lock").read_text() == whole


def test_dozens_of_apt_packages_that_go_share_a_paragraph():
    gone = [Change(f"lib{number}", "1", None, "apt") for number in range(30)]
    own, paragraph, *more = describe([Change("tqdm", "4", None, "pip"), *gone])
    assert own == "Removed tqdm 4" and paragraph.startswith("Removed 30 apt packages: lib0, lib1,")
    assert len(more) < 3
