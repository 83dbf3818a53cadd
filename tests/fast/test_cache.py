"""The cache beside other things: what is private, what steps aside, and what mends itself."""

import io
import os
import tarfile

import pytest
import zstandard

from archive_fixtures import sha256
from contexts import of_one_step
from stackbuild.host.cache import Cache
from stackbuild.host.leases import lease
from stackbuild.lock.model import Artifact
from stackbuild.render.context import write_context
from stackbuild.render.inputs import Step, Tool
from stackbuild.resolve.conda import _repodata

with_modes = pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")


def modes(*paths):
    return [path.stat().st_mode & 0o777 for path in paths]


@with_modes
def test_logs_and_homes_are_private(tmp_path):
    log, home = Cache(tmp_path).new_log("a.latest"), Cache(tmp_path).user_home("a")
    assert modes(log, log.parent, home, home.parent) == [0o600, 0o700, 0o700, 0o700]


@with_modes
def test_inherited_logs_and_homes_become_private_at_first_use(tmp_path, write):
    write("leases/gate.lock", "")
    write("homes/a/.netrc", "")
    write("logs/a.latest.log", f"RUN --mount=type=bind,source=os-{'a' * 16}")
    with lease(tmp_path):
        assert modes(tmp_path / "logs/a.latest.log", tmp_path / "homes") == [0o600, 0o700]


@with_modes
def test_anothers_logs_and_homes_keep_their_content_and_modes(tmp_path, write):
    theirs = [tmp_path / write(name, "mine") for name in ("logs/a.latest.log", "homes/ann/a")]
    theirs += [tmp_path / name for name in ("logs", "homes", "homes/ann")]
    before = modes(*theirs)
    log, home = Cache(tmp_path).new_log("a.latest"), Cache(tmp_path).user_home("a")
    assert (modes(*theirs), theirs[0].read_text()) == (before, "mine")
    assert modes(log, home) == [0o600, 0o700]


def test_a_name_that_is_taken_is_left_to_its_owner(tmp_path, write):
    write("tmp", "a file")
    write("podman/storage/db.sql", "the user's own Podman")
    write("apptainer/names/a.json", "{}")
    cache = Cache(tmp_path)
    with cache.scratch() as scratch:
        assert scratch.parent.name == "tmp.stackbuild"
    assert not scratch.exists()
    assert cache.exclusive_folder("podman", "setup.lock").name == "podman.stackbuild"
    assert cache.exclusive_folder("apptainer", "names/*.json").name == "apptainer"


def test_a_damaged_tool_is_unpacked_again(server, make_fetcher, tmp_path):
    packed, entry = io.BytesIO(), tarfile.TarInfo("bin/tool")
    entry.size = 7
    with tarfile.open(fileobj=packed, mode="w:bz2") as archive:
        archive.addfile(entry, io.BytesIO(b"program"))
    server.files["/t.tar.bz2"] = content = packed.getvalue()
    where = {"source": "url", "file": f"{server.url}/t.tar.bz2", "sha256": sha256(content)}
    package = Artifact(name="t", version="1", kind="conda", **where)
    step = Step("os", "", (), {"tool": Tool(package, "bin/tool")})
    for name in ("first", "second"):
        write_context(of_one_step("", step), tmp_path / name, make_fetcher())
        assert (tmp_path / name / step.folder / "tool").read_bytes() == b"program"
        (unpacked,) = (tmp_path / "home/tools").glob("[0-9a-f]" * 64)
        unpacked.write_bytes(b"damaged")


def test_a_damaged_index_is_fetched_again(server, make_fetcher):
    index = b'{"packages": {}}'
    server.files["/lab/noarch/repodata.json.zst"] = zstandard.compress(index)
    for _ in range(2):
        path = _repodata(make_fetcher(), f"{server.url}/lab", "noarch")
        assert path.read_bytes() == index
        path.write_bytes(index[:5])
