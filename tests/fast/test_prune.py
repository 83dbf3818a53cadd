"""What `prune` takes from stackbuild's home, and the estimate of a build's space."""

import hashlib
import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from stackbuild import api
from stackbuild.audit import Audit
from stackbuild.engine import leftovers
from stackbuild.engine.apptainer_store import SifStore, handle_of
from stackbuild.engine.interface import STEP_COMMAND
from stackbuild.host.cache import Cache
from stackbuild.host.files import remember
from stackbuild.host.leases import lease
from stackbuild.image.space import check_space
from stackbuild.lock.model import read_lock
from stackbuild.render.dockerfile import render_stack
from stackbuild.stack.load import load

DAY = 86400


@pytest.fixture
def home(tmp_path, monkeypatch):
    """With an engine that holds nothing; tests/engine has the real ones."""
    empty = SimpleNamespace(remove_leftovers=list, remove_cached_layers=list)
    monkeypatch.setattr("stackbuild.commands.prune.open_engine", lambda *_: nullcontext(empty))
    monkeypatch.setenv("STACKBUILD_HOME", str(tmp_path))
    return tmp_path


def put(home, name, days=0, content=bytes(10)):
    path = home / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    os.utime(path, (time.time() - days * DAY,) * 2)
    return path


def made(home, folder, name, days=0, size=10):
    return put(home, Cache(home).entry(folder, name), days, bytes(size))


def test_by_default_only_leftovers_go(home):
    download = made(home, "store/sha256", "a" * 64, days=900)
    leftovers = [
        made(home, "store/partial", "b" * 64),
        put(home, Cache(home).entry("contexts", "x") / "x/Dockerfile"),
    ]
    assert len(api.prune(dry_run=True)) == 2 and all(path.exists() for path in leftovers)
    assert {item.kind for item in api.prune()} == {"leftover"}
    assert download.exists() and not any(path.exists() for path in leftovers)


@pytest.mark.parametrize(
    ("options", "left"),
    [({"older_than": "30d"}, "bc"), ({"older_than": "1 week"}, "c"), ({"max_size": "1.5MB"}, "c")],
)
def test_the_least_recently_used_go_first(home, options, left):
    for letter, days in (("a", 40), ("c", 0), ("b", 10)):
        made(home, "store/sha256", letter * 64, days, size=10**6)
    api.prune(**options)
    assert "".join(sorted(path.name[0] for path in home.glob("store/sha256/*"))) == left


@pytest.mark.parametrize("is_inherited", [False, True])
def test_nothing_of_the_users_goes_even_with_all(home, is_inherited):
    names = [
        "homes/tf/results.csv",
        "tmp/tmp_results/table.csv",
        "tmp/tmpab12cd34/checkpoint.pt",
        f"tmp/scratch-{'a' * 32}/a",
        "contexts/mine/a",
        "leases/dhcp.lease",
        f"leases/{'a' * 32}.lease",
        "listing",
        f"metadata-1/{'a' * 64}.json",
        *(f"{folder}/{'a' * 16}/notes.txt" for folder in ("git", "jit")),
        *(f"{folder}/{'a' * 64}" for folder in ("tools", "indexes", "audits", "compiled")),
        *(f"store/{folder}/{'a' * 64}" for folder in ("sha256", "partial")),
    ]
    if is_inherited:
        put(home, "leases/gate.lock", content=b"")
    else:  # another program's store of the same shape
        names.append(f"store/sha256/{hashlib.sha256(bytes(10)).hexdigest()}")
    mine = [put(home, name, days=900) for name in names]
    assert api.prune() == api.prune(everything=True) == []
    assert all(path.read_bytes() == bytes(10) for path in mine)


def test_a_cache_from_before_receipts_can_be_pruned(home):
    package, imported = hashlib.sha256(b"package").hexdigest(), hashlib.sha256(b"old").hexdigest()
    files = {
        "leases/gate.lock": b"",
        f"store/partial/{package}.lock": b"",
        f"store/sha256/{package}": b"package",
        f"tools/{package}": b"\x7fELF",
        f"indexes/{'a' * 64}": b"{}",
        f"indexes/{'a' * 64}.lock": b"",
        f"git/{'a' * 16}/refs/pinned/a": b"",
        f"jit/{'a' * 16}/index": b"",
        f"audits/{'a' * 64}": Audit("torch", "1.4.0", cuda="10.1").as_label().encode(),
        f"metadata-1/{'a' * 64}.json": b'{"requires":[],"requires_python":null}',
        "contexts/x.latest/x/.stackbuild-context": b"",
    }
    for name, content in files.items():
        put(home, name, content=content)
    remember(home / "compiled" / ("a" * 64), b"code")
    put(home, f"store/sha256/{imported}", days=40, content=b"old")
    for dry_run in (True, False):  # a look at its content is no use of a file
        assert f"store/sha256/{imported}" in {
            item.name for item in api.prune(older_than="30d", dry_run=dry_run)
        }
    api.prune(everything=True)
    assert [path for path in home.glob("[!.]*/**/*") if path.is_file()] == [
        home / "leases/gate.lock"
    ]


@pytest.mark.parametrize(
    "options", [{"older_than": "30"}, {"older_than": "-1d"}, {"max_size": "20"}]
)
def test_an_amount_needs_its_unit(home, options):
    with pytest.raises(api.InputError, match="is not a"):
        api.prune(**options)


def test_it_waits_for_a_build_but_not_in_a_dry_run_or_for_a_killed_one(home):
    download = made(home, "store/sha256", "a" * 64)
    script = (
        "import sys, pathlib; from stackbuild.host.leases import lease\n"
        "with lease(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    notices, reporter = queue.SimpleQueue(), api.Reporter()
    reporter.notice = notices.put
    pruning = threading.Thread(target=lambda: api.prune(everything=True, reporter=reporter))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, home], **pipes) as other:
        other.stdout.readline()
        assert [item.kind for item in api.prune(everything=True, dry_run=True)] == ["download"]
        pruning.start()
        assert f"process {other.pid} on" in notices.get(timeout=60)
        with lease(home):
            assert download.exists()
        other.kill()
        pruning.join()
    assert not download.exists() and not list(home.glob("leases/*.lease"))


def test_a_build_that_cannot_fit_is_refused_and_one_that_may_not_is_warned(
    make_fetcher, monkeypatch
):
    file, fetcher = load("tf1.13-cu10.0"), make_fetcher()
    recipe = render_stack(file, read_lock(file.lock_path))
    fetcher.home.mkdir()

    def with_free(gigabytes):
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=gigabytes * 1e9))
        check_space(
            recipe, SimpleNamespace(storage=lambda: fetcher.home, takes_layers=True), fetcher
        )

    with_free(50)
    assert not fetcher.reporter
    with_free(4)
    assert "may need" in fetcher.reporter[0]
    with pytest.raises(api.HostError, match=r"has 2\.00 GB free, and this build needs at least"):
        with_free(2)


def test_a_sif_goes_with_its_names_and_leaves_the_others(tmp_path):
    store = SifStore(tmp_path)
    for name in "ab":
        with store.making(name) as path:
            path.write_bytes(b"")
        store.name(handle_of(name), f"stackbuild/{name}:latest")
        store.name(handle_of(name), f"lab.test/{name}@sha256:{name * 64}")
    assert store.tags(handle_of("a")) == ("docker.io/stackbuild/a:latest",)
    store.remove(handle_of("a"))
    assert not store.find(handle_of("a")) and not store.is_named(handle_of("a"))
    assert store.find("stackbuild/b")


def test_a_container_is_an_orphan_once_its_stackbuild_has_ended_here(monkeypatch):
    code = "from stackbuild.engine.leftovers import *; print(new_mark(), container_name(True))"
    ended, users = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    names = (ended, users, leftovers.new_mark())
    assert list(map(leftovers.is_orphan, names)) == [sys.platform == "linux", False, False]
    monkeypatch.setattr("platform.node", lambda: "another machine")
    assert not leftovers.is_orphan(ended)


def test_the_build_cache_of_every_step_is_known_as_ours():
    file = load("tf1.13-cu10.0")
    for step in render_stack(file, read_lock(file.lock_path)).steps:
        assert STEP_COMMAND.search(step.addition if step.layer else " ".join(step.run))
