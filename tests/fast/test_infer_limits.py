"""Data does not hide a repository's list, and each limit that is reached is said."""

import pytest

from stackbuild.code import files as code_files
from stackbuild.commands.new import new
from stackbuild.errors import InputError
from stackbuild.infer import discovery, extensions, repository


@pytest.fixture
def imported(write):
    write("repo/src/requirements.txt", "torch==1.13.1\ntqdm==4.64.1\n")
    write("repo/src/train.py", "import torch\n")
    write("repo/README.md", "pip install torch==1.4.0\n")
    return lambda: new(from_path="repo", offline=True)


@pytest.mark.parametrize(("folder", "suffix"), [("data", "jpg"), ("src", "jpg"), ("data", "txt")])
def test_a_data_set_does_not_hide_the_list(imported, tmp_path, folder, suffix):
    (tmp_path / "repo" / folder).mkdir(exist_ok=True)
    for number in range(6000):
        (tmp_path / "repo" / folder / f"{number}.{suffix}").touch()
    made = imported()
    assert made.version == "1.13.1" and "tqdm==4.64.1" in made.text
    assert ("limit" in " ".join(made.notes)) == (suffix == "txt")


@pytest.mark.long
def test_nor_do_many_folders_of_data(imported, tmp_path):
    for folder in (tmp_path / "repo" / f"data{number}" for number in range(15)):
        folder.mkdir()
        for number in range(4000):
            (folder / f"{number}.jpg").touch()
    assert imported().version == "1.13.1"


@pytest.mark.parametrize(
    ("module", "limit", "said"),
    [
        (repository, "MAX_ENTRIES", "1 files and folders was reached, which leaves out "),
        (repository, "MAX_PER_FOLDER", "Only 1 names in "),
        (repository, "MAX_DEPTH", "1 levels of folders was reached, which leaves out a/b."),
        (code_files, "MAX_FILES", "past the limit of 1 files"),
        (extensions, "_MOST", "1 setup.py files was reached"),
        (discovery, "_MOST", "1 lists of packages was reached"),
        (discovery, "_MOST", "1 READMEs was reached"),
    ],
)
def test_a_limit_that_is_reached_is_said(imported, write, monkeypatch, module, limit, said):
    for name in ("a/setup.py", "a/b/setup.py", "INSTALL.md"):
        write(f"repo/{name}", "")
    monkeypatch.setattr(module, limit, 1)
    assert said in " ".join(new("torch", from_path="repo", offline=True).notes)


def test_a_list_that_lies_too_deep_is_named_when_nothing_else_is_found(write):
    write("repo/a/b/c/requirements.txt", "torch==1.13.1\n")
    with pytest.raises(InputError, match=r"a/b/c/requirements\.txt"):
        new(from_path="repo", offline=True)


@pytest.mark.parametrize("line", ["pip install six\n", "We used torch 1.4.\n"])
def test_a_readme_is_read_only_so_far(imported, write, line):
    write("repo/README.md", line * 20_000)
    assert "Only 1,000" in imported().notes[0]


def test_a_command_is_never_read_in_part(write):
    write("repo/Dockerfile", f"FROM pytorch/pytorch\nRUN pip install {'six ' * 5000} tqdm\n")
    assert "Dockerfile:2: a command is read only" in new(from_path="repo", offline=True).text
