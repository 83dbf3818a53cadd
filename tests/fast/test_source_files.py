"""Pinning a source package's files, and reading what they say."""

import io
import shutil
import sys
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from source_fixtures import commit, git, setup_py, write_files
from stackbuild.errors import IncompatibleError, InputError, NetworkError, StaleLockError
from stackbuild.image.runner import first_error, likely_causes
from stackbuild.lock.model import Lock
from stackbuild.resolve.source.contents import read_contents
from stackbuild.resolve.source.origins import pin_sources
from stackbuild.stack.load import load


@pytest.fixture
def pin(write, make_fetcher):
    def pinned(keys, previous=None, name="ops", fetcher=None):
        file = load(write("s.yaml", f"framework: torch==1.4.0\nsource:\n  {name}: {keys}\n"))
        earlier = Lock.model_construct(sources=(previous.lock,)) if previous else None
        return pin_sources(file.stack, file.choice(), earlier, fetcher or make_fetcher())[1][0]

    return pinned


def names(fetcher, artifact):
    with tarfile.open(fetcher.fetch(artifact)) as archive:
        return [name.removeprefix("source/") for name in archive.getnames()]


def test_a_ref_is_locked_to_its_commit_with_submodules(pin, tmp_path, make_fetcher):
    inner = commit(tmp_path / "inner", {"a.h": "old"})
    first = commit(
        tmp_path / "ops", {"setup.py": setup_py("ops", version="3.1")}, {"v": "../inner"}
    )
    git(tmp_path / "ops", "tag", "-a", "-m", "one", "v1")
    commit(tmp_path / "inner", {"later.h": ""})
    locked = pin("{git: ops, ref: main}")
    assert (locked.lock.commit, locked.lock.version) == (first, "3.1")
    assert locked.lock.archive.tree.submodules == {"v": inner}
    assert names(make_fetcher(), locked.lock.archive) == [".gitmodules", "setup.py", "v/a.h"]
    assert str(tmp_path) not in locked.lock.text()

    second = commit(tmp_path / "ops", {"more.py": ""})
    assert pin("{git: ops, ref: main}", locked).lock == locked.lock
    assert pin("{git: ops, ref: main}").lock.commit == second
    git(tmp_path, "clone", "--quiet", "--bare", "ops", "fork")
    assert pin("{git: fork, ref: main, exclude: v}", locked).lock.commit == second
    for ref in ("v1", first[:7], first):
        assert pin(f"{{git: ops, ref: '{ref}'}}").lock.archive.sha256 == locked.lock.archive.sha256
    with pytest.raises(InputError, match="no branch, tag or commit v9"):
        pin("{git: ops, ref: v9}")


def test_a_repository_with_no_ref_follows_the_stacks_date(pin, tmp_path):
    days = ("2019-01-01", "2019-06-30", "2021-01-01")
    commits = [commit(tmp_path / "ops", {"setup.py": f"# {day}"}, day=day) for day in days]
    assert pin("{git: ops}\nas_of: 2019-06-30").lock.commit == commits[1]
    assert pin("{git: ops, ref: main}\nas_of: 2019-06-30").lock.commit == commits[2]


def test_another_machine_makes_the_same_tar_through_its_mirror(pin, tmp_path, make_fetcher):
    commit(tmp_path / "site/inner", {"a.h": ""})
    commit(tmp_path / "site/ops", {"setup.py": setup_py("ops")}, {"v": "../inner"})
    mirrors = {"https://git.test/lab": (tmp_path / "site").as_uri()}
    archive = pin("{git: 'https://git.test/lab/ops'}", fetcher=make_fetcher(mirrors)).lock.archive
    (tmp_path / "home").rename(tmp_path / "away")
    with pytest.raises(NetworkError, match="not in the cache"):
        make_fetcher(mirrors, offline=True).fetch(archive)
    assert "v/a.h" in names(make_fetcher(mirrors), archive)
    with pytest.raises(StaleLockError):
        make_fetcher(mirrors).fetch(archive.model_copy(update={"sha256": "0" * 64}))


def test_a_dead_submodule_can_be_left_out(pin, tmp_path):
    commit(tmp_path / "dead", {"a": ""})
    commit(tmp_path / "ops", {"setup.py": ""}, {"third/dead": "../dead"})
    (tmp_path / "dead").rename(tmp_path / "gone")
    with pytest.raises(InputError, match="without third/dead, list it under `exclude`"):
        pin("{git: ops}")
    assert pin("{git: ops, exclude: third/dead}").lock.archive.tree.submodules == {}


def test_a_remote_repository_gets_no_submodule_from_this_machine(pin, tmp_path, make_fetcher):
    commit(tmp_path / "private", {"a": ""})
    commit(tmp_path / "site/ops", {"setup.py": ""}, {"v": (tmp_path / "private").as_uri()})
    fetcher = make_fetcher({"https://git.test": (tmp_path / "site").as_uri()})
    with pytest.raises(InputError, match="on this machine"):
        pin("{git: 'https://git.test/ops'}", fetcher=fetcher)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_says_what_it_needs_and_nothing_in_it_runs(pin, tmp_path, kind):
    setup = "open('ran', 'w')\n" + setup_py("ops", install_requires=["six"])
    files = {"top/ops/setup.py": setup, "top/ops/ops/__init__.py": "__version__ = '2.0'"}
    write_files(tmp_path / "tree", files | {"top/ops/a.c": "#include <cuda.h>", "top/README": ""})
    archive = shutil.make_archive("ops", kind, tmp_path / "tree")
    found = pin(f"{{archive: '{archive}', subdirectory: ops}}")
    assert (found.lock.version, found.contents.declared.requires) == ("2.0", ("six",))
    assert found.needs_nvcc and not (tmp_path / "ran").exists()
    with pytest.raises(InputError, match=r"no setup\.py"):
        pin(f"{{archive: '{archive}'}}")


def test_the_frameworks_source_must_be_of_its_version(pin, tmp_path):
    write_files(tmp_path / "torch", {"setup.py": "", "version.txt": "1.4.0a0\n"})
    assert pin("{path: torch}", name="PyTorch").lock.version == "1.4.0a0"
    write_files(tmp_path / "torch", {"version.txt": "1.6.0a0\n"})
    with pytest.raises(IncompatibleError, match=r"is version 1\.6\.0a0, not 1\.4\.0"):
        pin("{path: torch}", name="torch")


def test_an_entry_outside_the_archives_folder_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../setup.py", "")
    with pytest.raises(InputError, match="outside its folder"):
        read_contents(tmp_path / "a.zip", "a", ".")


@given(
    st.sampled_from(["setup.py", "setup.cfg", "pyproject.toml", "PKG-INFO"]),
    st.binary(max_size=60),
    st.integers(0, 3000),
)
def test_a_damaged_archive_is_read_or_refused(tmp_path_factory, name, content, length):
    whole = io.BytesIO()
    with tarfile.open(fileobj=whole, mode="w") as archive:
        header = tarfile.TarInfo(f"top/{name}")
        header.size = len(content)
        archive.addfile(header, io.BytesIO(content))
    path = tmp_path_factory.mktemp("damaged") / "a.tar"
    path.write_bytes(whole.getvalue()[:length])
    try:
        assert not read_contents(path, "a", ".").uses_cuda
    except InputError as error:
        assert "not a tar or zip" in error.message


@pytest.mark.skipif(sys.platform == "win32", reason="making a link takes a privilege there")
def test_a_link_in_a_folder_stays_a_link(pin, tmp_path, make_fetcher):
    write_files(tmp_path, {"ops/setup.py": "", "outside/secret": "x"})
    (tmp_path / "ops/data").symlink_to(tmp_path / "outside")
    assert names(make_fetcher(), pin("{path: ops}").lock.archive) == ["data", "setup.py"]


@pytest.mark.parametrize("prefix", ["", "#12 3.45 "])
def test_the_first_real_error_is_found_among_its_echoes(tmp_path, prefix):
    step = "STEP 1/2: RUN --mount=type=bind,source={}-0123456789abcdef,target=/.inputs".format
    lines = [
        step("user-sdists"),
        "optional.c:1:1: fatal error: yaml.h: No such file or directory",
        step("compile"),
        "ImportError: optional thing, going on",
        "  /tmp/tmpw2u7vn8y/a.cpp:1:10: fatal error: cudnn.h: No such file or directory",
        "conftest.c:11:10: fatal error: ac_nonexistent.h: No such file or directory",
        "gcc -Werror=format -c error_handling.c",
        'k.cu(7): error: identifier "x" is undefined',
        "k.cu(9): error: second",
        *["noise"] * 50,
        "RuntimeError: Error compiling objects for extension",
        step("built"),
        f"Error: building at {step('compile')}",
    ]
    (tmp_path / "log").write_text("".join(f"{prefix}{line}\n" for line in lines))
    assert first_error(tmp_path / "log")[:2] == lines[7:9]


@pytest.mark.parametrize("prefix", ["", "#12 3.45 "])
@pytest.mark.parametrize("count", [0, 1, 9])
@pytest.mark.parametrize(
    "doing", ["Setting up a (1) ...", "dpkg: version 1 of b already installed"]
)
def test_dpkgs_error_comes_with_the_last_words_of_the_script(tmp_path, prefix, count, doing):
    said = [f"line {number} of the script" for number in range(count)]
    error = ["dpkg: error processing package a (--configure):", " its script returned 1"]
    lines = ["another package's words", doing, *said, *error]
    (tmp_path / "log").write_text("".join(f"{prefix}{line}\n" for line in lines))
    assert first_error(tmp_path / "log") == said[-4:] + error


@pytest.mark.parametrize(("file", "is_cause"), [("ops/a.cpp", 1), ("/tmp/tmpw2u7vn8y/a.cpp", 0)])
def test_a_header_that_a_build_only_looks_for_is_no_cause(tmp_path, file, is_cause):
    (tmp_path / "log").write_text(f"{file}:1:10: fatal error: cudnn.h: No such file or directory")
    assert ("cudnn.h" in likely_causes(tmp_path / "log")) == is_cause
