"""The stack's `code`: the key, what the project installs as, and what `run` mounts for it."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from stackbuild.code.package import read_package
from stackbuild.engine.interface import Container, Mount
from stackbuild.errors import InputError
from stackbuild.host.cache import Cache
from stackbuild.progress import SILENT
from stackbuild.run.access import Agreements, granted
from stackbuild.run.editable import with_project
from stackbuild.stack.load import load

STACK = "framework: torch==2.5.1\n"


@pytest.fixture
def stack(write):
    return lambda code, name="stacks/s.yaml": load(write(name, f"{STACK}code: {code}\n"))


def test_code_is_no_part_of_what_is_locked_or_bundled(stack, write):
    plain = load(write("plain.yaml", STACK)).stack
    tied = stack("{path: ../repo, exclude: old.py, ignore: [apex]}").stack
    assert (tied.code.path, tied.code.folder) == (str(Path("repo").resolve()), None)
    assert (tied.checksum(), tied.portable(str)) == (plain.checksum(), plain.portable(str))


def test_a_child_adds_to_what_is_left_out_of_the_same_project(stack, write):
    stack("{path: ../repo, exclude: [a.py]}")

    def child(code):
        return load(write("other/c.yaml", f"extends: ../stacks/s.yaml\ncode: {code}")).stack.code

    assert child("{exclude: [b.py]}").exclude == ("a.py", "b.py")
    assert child("elsewhere").exclude == ()
    assert child("") is None


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("[a, b]", "takes one folder"),
        ("https://example.org/a/b", "not a URL"),
        ("{exclude: [a]}", "`path` is missing"),
        ("{path: a, exlude: [a]}", "Did you mean `exclude`"),
        ("{path: a, ignore: [opencv-python]}", "not a module's name"),
    ],
)
def test_a_bad_value_is_named_with_its_line(stack, code, message):
    with pytest.raises(InputError, match=f"(?s)s.yaml:2.*{message}"):
        stack(code)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "pyproject.toml",
            "[project]\nname = 'my-net'\nscripts = {Go = 'net.cli:main'}\n"
            "[tool.setuptools.packages.find]\nwhere = ['lib']",
        ),
        (
            "pyproject.toml",
            "[tool.poetry]\nname = 'my-net'\nversion = '1.2'\nscripts = {Go = 'net.cli:main'}\n"
            "packages = [{include = 'net', from = 'lib'}]",
        ),
        (
            "setup.cfg",
            "[metadata]\nname = my-net\nversion = attr: net.__version__\n[options]\n"
            "package_dir =\n  =lib\n[options.entry_points]\nconsole_scripts =\n  Go = net.cli:main",
        ),
        (
            "setup.py",
            "print 'hi'\nsetup(name='my-net', version=read(), package_dir={'': 'lib'},\n"
            "  entry_points={'console_scripts': ['Go=net.cli:main [extra]', '../x=a:b']})",
        ),
        (
            "setup.py",
            "setup(name='my-net', package_dir={'net': 'lib/net', '': '../..'}, entry_points='''\n"
            "  [console_scripts]\n  Go = net.cli:main\n''')",
        ),
    ],
)
def test_every_way_to_describe_a_package(write, tmp_path, name, text):
    write("lib/net/__init__.py", "__version__ = '1.2'")
    write(name, text.replace("\n", "\r\n").encode("utf-8-sig"))
    package = read_package(tmp_path)
    assert (package.name, package.version) == ("my-net", "1.2")
    assert package.roots == (tmp_path / "lib", tmp_path)
    assert package.commands == {"Go": "net.cli:main"}


def started(file, *more):
    mounts = (Mount(Path.cwd(), "/workspace"), *more)
    container = Container("image", (), {"PATH": "/bin"}, mounts=mounts, workdir="/workspace")
    agreements = Agreements(Cache(Path("cache").absolute()), "stack", None, SILENT)
    _, code = granted(file, replace(container, mounts=more), Path.cwd(), agreements, can_mount=True)
    return with_project(container, code, Path.cwd(), "/site", SILENT)


@pytest.mark.parametrize(
    ("here", "mounts", "workdir"),
    [
        (".", [(".", "/workspace", False)], "/workspace"),
        ("repo/tools", [("repo", "/workspace", False)], "/workspace/tools"),
        ("stacks", [("stacks", "/workspace", False), ("repo", "/code", True)], "/workspace"),
    ],
)
def test_the_project_is_in_view_wherever_the_user_stands(
    stack, write, tmp_path, here, mounts, workdir
):
    write("repo/tools/a.py", "")
    file = stack("../repo", str(tmp_path / "stacks/s.yaml"))
    os.chdir(here)
    container = started(file)
    assert container.mounts == tuple(Mount(tmp_path / name, *rest) for name, *rest in mounts)
    assert container.workdir == workdir


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("/", "home folder"),
        ("'~'", "home folder"),
        ("link", "home folder"),
        ("~/.keys", "hidden folder"),
        ("~/papers", "no Python code"),
        ("..", "above the stack's own repository"),
    ],
)
def test_a_strangers_stack_gets_no_other_folder_mounted(
    stack, write, tmp_path, monkeypatch, code, cause
):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    for name in (".keys/a.py", "papers/a.pdf", "a.py", "work/a.py", "work/theirs/.git/HEAD"):
        write(f"me/{name}", "")
    os.symlink(tmp_path / "me", "me/work/theirs/link")
    file = stack(code, str(tmp_path / "me/work/theirs/s.yaml"))
    os.chdir("me/work/theirs")
    with pytest.raises(InputError, match=cause):
        started(file)
    if code != "/":
        assert len(started(file, Mount(file.stack.code.folder, "/asked")).mounts) == 2


def test_edits_come_before_an_installed_copy_whose_extensions_are_still_found(write, tmp_path):
    write("setup.py", "setup(name='Net', package_dir={'extra': 'lib'})")
    for name in ("net/__init__.py", "site/net/__init__.py", "site/net/compiled.py", "lib/a.py"):
        write(name, f"print({name!r})")
    write("site/Net-1.0.dist-info/METADATA", "")
    container = Container("image", (), {"PATH": ""}, mounts=(Mount(tmp_path, str(tmp_path)),))
    for name, content in with_project(container, tmp_path, tmp_path, "site", SILENT).files.items():
        if name.startswith("site/"):
            write(name, content)
    script = "import site; site.addsitedir('site'); import net.compiled, extra.a"
    said = subprocess.check_output([sys.executable, "-I", "-c", script], text=True)
    assert said.split() == ["net/__init__.py", "site/net/compiled.py", "lib/a.py"]
