"""What stackbuild writes among the user's files replaces only its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from contexts import of_one_step
from stackbuild import api
from stackbuild.bench.plot import draw, is_plot
from stackbuild.bench.result import BenchResult, Comparison, Side
from stackbuild.host.files import Output
from stackbuild.render.context import write_context
from stackbuild.render.inputs import Step

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's files and locales")
FIRST, SECOND = (of_one_step(text, Step("os", "", (), {"in/n": text.encode()})) for text in "12")


def stackbuild(*arguments, **env):
    command = [sys.executable, "-m", "stackbuild", *arguments]
    return subprocess.run(command, capture_output=True, env=os.environ | env)


def test_junit_replaces_an_earlier_report_and_nothing_else(write):
    write("stacks/a.yaml", "framework: torch==1.13.1")
    write("stacks/b.yaml", "framwork: x")
    write("pytest.xml", '<?xml version="1.0"?>\n<testsuites name="pytest tests" tests="1"/>')
    for name in ("stacks/a.yaml", "pytest.xml"):
        before, done = Path(name).read_bytes(), stackbuild("build", "--junit", name, "b")
        assert (done.returncode, Path(name).read_bytes()) == (2, before)
        assert b"stackbuild did not write it" in done.stderr
    stackbuild("build", "--force", "--junit", "pytest.xml", "b")
    write("stacks/c.yaml", "framwork: x")
    stackbuild("build", "--junit", "pytest.xml", "c")
    assert '<testsuite name="c"' in Path("pytest.xml").read_text()


def test_a_plot_replaces_an_earlier_one_and_no_other_drawing(write):
    row = Comparison("dcgan", 1, 1, 1, (0.5,) * 3, (0.5,) * 3)
    result = BenchResult(Side("<a>", "cpu"), Side("b", "gpu", "T4"), 3, (row,))
    assert is_plot(Path(write("earlier.svg", draw(result))))
    write("figure.svg", '<svg xmlns="http://www.w3.org/2000/svg"/>')
    with pytest.raises(api.InputError, match="stackbuild did not write it"):
        api.bench("a", plot="figure.svg")


@on_linux
@pytest.mark.parametrize(("way", "left"), [("open", 0), ("staged", 1)])
def test_a_killed_write_leaves_nothing_beyond_the_next(tmp_path, way, left):
    script = (
        "import pathlib, sys; from stackbuild.host.files import Output\n"
        f"with Output(pathlib.Path(sys.argv[1])).{way}() as it:\n"
        "    (it.write_bytes if isinstance(it, pathlib.Path) else it.write)(bytes(100_000))\n"
        "    print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "x"], **pipes) as other:
        other.stdout.readline()
        Output(tmp_path / "y").write(b"y")  # which spares the work of a living process
        other.kill()
    assert len(os.listdir(tmp_path)) == 1 + left
    Output(tmp_path / "x").write(b"x")
    assert sorted(os.listdir(tmp_path)) == ["x", "y"]


def test_a_file_that_appears_meanwhile_stays(tmp_path):
    with pytest.raises(api.InputError, match="exists"), Output(tmp_path / "x").open():
        (tmp_path / "x").write_text("mine")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@on_linux
def test_a_replaced_file_keeps_its_mode(tmp_path):
    (tmp_path / "x").touch(0o600)
    Output(tmp_path / "x", force=True).write(b"x")
    assert (tmp_path / "x").stat().st_mode & 0o777 == 0o600


@on_linux
def test_a_folder_that_takes_no_file_is_found_early_and_the_real_name_given():
    with pytest.raises(api.HostError, match=r"^can't write /proc/self/new/a\.lock: [\w ]+$"):
        Output(Path("/proc/self/new/a.lock")).check()


@pytest.mark.parametrize("name", ["Dockerfile", f"{FIRST.steps[0].folder}/in/n"])
def test_an_edited_context_is_replaced_only_if_forced(make_fetcher, tmp_path, name):
    folder = tmp_path / "context"
    write_context(FIRST, folder, make_fetcher())
    (folder / name).write_text("edited")
    with pytest.raises(api.InputError, match="has been edited"):
        write_context(SECOND, folder, make_fetcher())
    assert (folder / name).read_text() == "edited"
    write_context(SECOND, folder, make_fetcher(), force=True)
    assert {path.name for path in folder.glob("[!.]*")} == {"Dockerfile", SECOND.steps[0].folder}


def test_a_context_keeps_what_only_looks_like_a_step(make_fetcher, tmp_path, write):
    write_context(FIRST, tmp_path / "context", make_fetcher())
    mine = [
        write(f"context/{folder}/a", "mine")
        for folder in (f"data-{'a' * 16}", FIRST.steps[0].folder)
    ]
    write_context(SECOND, tmp_path / "context", make_fetcher())
    assert all(map(os.path.exists, mine))


def test_a_context_with_an_empty_marker_is_ours_where_its_files_are_the_same(make_fetcher, write):
    write("context/.stackbuild-context", "")
    write("context/Dockerfile", FIRST.dockerfile)
    with pytest.raises(api.InputError, match="--force"):
        write_context(SECOND, Path("context"), make_fetcher())
    write_context(FIRST, Path("context"), make_fetcher())
    write_context(SECOND, Path("context"), make_fetcher())


def test_new_makes_no_second_file_of_a_name(write, monkeypatch):
    stack = api.new("torch==1.13.1")
    write("stacks/other.yaml", "framework: torch")
    monkeypatch.chdir("stacks")
    path = api.save_stack(stack, None, force=False)
    assert path.resolve().parent == Path.cwd()
    mine = path.rename(path.with_suffix(".yml"))
    mine.write_text("mine")
    for output, force in ((None, False), (path, False), (path, True)):
        with pytest.raises(api.InputError, match=r"\.yml exists"):
            api.save_stack(stack, output, force=force)
    assert api.save_stack(stack, None, force=True) == mine
    assert (mine.read_text(), path.exists()) == (stack.text, False)


@on_linux
def test_a_dockerfile_is_utf8_in_any_locale(write):
    write("stacks/a.yaml", "extends: tf1.13-cu10.0\nenv: {WHO: Seë}")
    done = stackbuild("render", "a", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert "Seë".encode() in done.stdout
