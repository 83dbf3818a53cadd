"""Two caches and one shared store. tests/engine/test_users.py has two real users."""

import os
import random
import stat
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from servers import Index, sha256
from stackbuild.commands.doctor import _sharing
from stackbuild.commands.prune import prune
from stackbuild.errors import InputError, NetworkError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.host_config import HostConfig
from stackbuild.host import shared_store
from stackbuild.lock.model import Artifact
from stackbuild.settings import Settings, load_settings

from .conftest import Notices

pytestmark = pytest.mark.skipif(os.name == "nt", reason="it needs POSIX's owners and modes")

BODY = random.Random(0).randbytes(3000)
FILE = "linux-64/a-1-0.conda"


def artifact(**changes):
    fields = {"name": "a", "version": "1", "kind": "conda", "source": "conda-forge", "file": FILE}
    return Artifact(**fields | {"sha256": sha256(BODY), "size": len(BODY)} | changes)


@pytest.fixture
def shared(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o1777)
    return tmp_path / "shared"


@pytest.fixture
def fetch(tmp_path, shared, server):
    """With a new cache each time. Gives the file and the notices."""
    server.files[f"/conda-forge/{FILE}"] = BODY
    numbers = iter(range(99))

    def fetch_afresh(wanted=None, mirrors=None, offline=False, home=None, **settings):
        home = home or tmp_path / f"home{next(numbers)}"
        settings = Settings(home, mirrors or {"conda": server.url}, shared_store=shared, **settings)
        config, notices = HostConfig(tmp_path / "etc"), Notices()
        with Fetcher(settings, notices, offline=offline, host_config=config) as fetcher:
            return fetcher.fetch(wanted or artifact()), notices

    return fetch_afresh


def offered(shared):
    return list(shared.glob("*/*"))


def planted(shared):
    """The place of a file that is tried before any other."""
    folder = shared / f"{os.geteuid()}-{'0' * 32}"
    folder.mkdir()
    return folder / sha256(BODY)


def test_a_file_is_downloaded_once_for_all_caches(fetch, server, shared):
    fetch()
    path, notices = fetch(offline=True)
    assert (path.read_bytes(), notices, len(server.requests)) == (BODY, [], 1)
    assert len(offered(shared)) == 1


def test_a_change_after_the_check_does_not_reach_the_reader(fetch, shared):
    fetch()
    path, _ = fetch()
    offered(shared)[0].write_bytes(bytes(len(BODY)))
    assert (path.read_bytes(), path.stat().st_nlink, path.is_symlink()) == (BODY, 1, False)


def test_a_change_during_the_copy_is_caught(fetch, shared, server, monkeypatch):
    fetch()
    chunks = shared_store._chunks

    def changing(file, size):
        for chunk in chunks(file, size):
            yield chunk
            offered(shared)[0].write_bytes(bytes(2 * size))

    monkeypatch.setattr(shared_store, "_CHUNK", 100)
    monkeypatch.setattr(shared_store, "_chunks", changing)
    assert (fetch()[0].read_bytes(), len(server.requests)) == (BODY, 2)


def test_a_wrong_file_is_named_and_hides_no_right_one(fetch, shared, server):
    fetch()
    (wrong := planted(shared)).write_bytes(bytes(len(BODY)))
    path, (notice,) = fetch()
    assert (path.read_bytes(), len(server.requests)) == (BODY, 1)
    assert str(wrong) in notice


@pytest.mark.parametrize("kind", ["link", "linked folder", "pipe", "folder", "huge"])
def test_only_a_plain_file_of_the_right_size_is_read(fetch, shared, tmp_path, kind):
    place, right = planted(shared), tmp_path / sha256(BODY)
    right.write_bytes(BODY)
    if kind == "link":
        place.symlink_to(right)
    elif kind == "linked folder":
        place.parent.rmdir()
        place.parent.symlink_to(tmp_path)
    elif kind == "pipe":
        os.mkfifo(place)
    elif kind == "folder":
        place.mkdir()
    else:
        place.write_bytes(BODY)
        os.truncate(place, 1 << 40)
    with pytest.raises(NetworkError, match="not in the store"):
        fetch(offline=True)
    assert fetch()[0].read_bytes() == right.read_bytes() == BODY


def test_across_file_systems_and_under_any_umask_the_others_can_read_it(fetch, shared, monkeypatch):
    def refuse(*arguments, **keywords):
        raise OSError("Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    umask = os.umask(0o077)
    try:
        fetch()
    finally:
        os.umask(umask)
    (path,) = offered(shared)
    assert [stat.S_IMODE(one.stat().st_mode) for one in (path.parent, path)] == [0o755, 0o644]
    assert path.read_bytes() == BODY


@pytest.mark.parametrize("how", ["login", "netrc", "token", "folder", "own channel", "url"])
def test_what_may_be_private_is_shared_only_when_asked(
    fetch, shared, server, tmp_path, monkeypatch, write, how
):
    wanted, mirror = artifact(), server.url
    if how == "login":
        mirror = server.url.replace("://", "://kim:secret@")
    elif how == "netrc":
        monkeypatch.setenv("NETRC", write("netrc", "machine 127.0.0.1 login kim password secret"))
    elif how == "token":
        mirror += "/t/ab-12"
        server.files[f"/t/ab-12/conda-forge/{FILE}"] = BODY
    elif how == "folder":
        write(f"mine/conda-forge/{FILE}", BODY)
        mirror = (tmp_path / "mine").as_uri()
    elif how == "own channel":
        wanted = artifact(source=f"{server.url}/conda-forge")
    else:
        wanted = artifact(source="url", file=f"{server.url}/conda-forge/{FILE}")
    fetch(wanted, {"conda": mirror})
    assert not offered(shared)
    fetch(wanted, {"conda": mirror}, share="all")
    assert len(offered(shared)) == 1


def test_a_private_index_may_keep_its_files_on_an_open_host(fetch, shared, server):
    index = Index(server)
    index.add_file("a", "a-1-py3-none-any.whl", BODY)
    page = server.files["/simple/a/"]
    elsewhere = server.url.replace("127.0.0.1", "localhost")
    server.files["/simple/a/"] = page.replace(b"/files", f"{elsewhere}/files".encode())
    wheel = artifact(kind="wheel", source="pypi", file="a-1-py3-none-any.whl")
    fetch(wheel, {"pypi": index.url.replace("://", "://kim:secret@")})
    assert not offered(shared)
    fetch(wheel, {"pypi": index.url})
    assert len(offered(shared)) == 1


@pytest.mark.parametrize("held", ["sha256", "partial"])
def test_a_lock_that_calls_a_held_file_public_does_not_make_it_so(fetch, shared, tmp_path, held):
    (folder := tmp_path / "mine/store" / held).mkdir(parents=True)
    (folder / sha256(BODY)).write_bytes(BODY if held == "sha256" else BODY[:-1])
    assert fetch(home=tmp_path / "mine")[0].read_bytes() == BODY
    assert not offered(shared)


def test_a_user_may_take_and_not_give(fetch, shared):
    fetch(share="none")
    assert not offered(shared)


def test_a_missing_store_stops_no_download(fetch, shared):
    shared.rmdir()
    path, (notice,) = fetch()
    assert (path.read_bytes(), str(shared) in notice) == (BODY, True)


def test_the_caches_own_files_are_closed_to_others(fetch, tmp_path):
    path, _ = fetch(home=tmp_path / "mine")
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    path.parent.chmod(0o755)  # as an earlier release left it
    fetch(home=tmp_path / "mine")
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700


def test_only_the_user_chooses_where_downloads_go(write, monkeypatch, shared):
    monkeypatch.setenv("STACKBUILD_SHARED_STORE", str(shared))
    assert (load_settings().shared_store, load_settings().share) == (shared, "public")
    monkeypatch.setenv("STACKBUILD_SHARE", "yes")
    with pytest.raises(InputError, match="public, all or none"):
        load_settings()
    write("stackbuild.toml", 'shared_store = "/tmp"')
    with pytest.raises(InputError, match="unknown key"):
        load_settings()


def test_doctor_tells_a_safe_way_of_sharing_from_the_others(shared, tmp_path):
    def statuses(home):
        return [(one.topic, one.status) for one in _sharing(Settings(home, shared_store=shared))]

    assert statuses(tmp_path) == [("store", "ok")]
    shared.chmod(0o777)
    assert statuses(shared) == [("cache", "warning"), ("store", "warning")]


def test_prune_frees_both_links_and_leaves_what_is_not_an_offer(fetch, shared, monkeypatch):
    path, _ = fetch()
    (offer,) = offered(shared)
    (note := offer.with_name("notes.txt")).touch()
    offer.with_suffix(f".{'0' * 32}").touch()  # of a run that was killed
    engine = SimpleNamespace(remove_leftovers=list)
    monkeypatch.setattr("stackbuild.commands.prune.open_engine", lambda *_: nullcontext(engine))
    monkeypatch.setenv("STACKBUILD_HOME", str(path.parents[2]))
    monkeypatch.setenv("STACKBUILD_SHARED_STORE", str(shared))
    prune()
    assert sorted(offered(shared)) == [offer, note]
    assert sum(one.size for one in prune(max_size="0.001MB")) == len(BODY)
    assert (offered(shared), path.exists()) == ([note], False)
