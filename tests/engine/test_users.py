"""Real users of one machine, who share a store. They are made for the while, and need no engine."""

import json
import os
import pwd
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from servers import serve, sha256
from stackbuild.host import shipped

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="it adds users"),
]

# The system's, since ours may be in a home that the users can't read.
PYTHON = f"/usr/bin/python3.{sys.version_info.minor}"
FETCH = """
import json, sys
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.lock.model import Artifact
from stackbuild.settings import load_settings
from stackbuild.terminal.output import Console
with Fetcher(load_settings(), Console()) as fetcher:
    print(fetcher.fetch(Artifact(**json.loads(sys.argv[1]))))
    print(fetcher.cache.new_log("stack"), fetcher.cache.user_home("stack"), sep="\\n")
"""


class User:
    def __init__(self, name, top):
        self.name, self.top, self.home = name, top, top / name
        self.uid = pwd.getpwnam(name).pw_uid
        self.home.mkdir(mode=0o755)  # open, as on a cluster's scratch disk
        shutil.chown(self.home, name, name)

    def run(self, *command):
        env = {
            "HOME": str(self.home),
            "PATH": "/usr/bin:/bin",
            "PYTHONPATH": os.pathsep.join([str(shipped.PACKAGE.parent), *site.getsitepackages()]),
            "STACKBUILD_SHARED_STORE": str(self.top / "shared"),
        }
        as_user = {"user": self.name, "group": self.name, "extra_groups": [], "umask": 0o002}
        return subprocess.run(
            command, cwd=self.home, env=env, capture_output=True, text=True, **as_user
        )

    def fetch(self, mirror, content):
        """Gives the file, a log and a home folder of `run`."""
        (self.home / "stackbuild.toml").write_text(f'[mirrors]\nconda = "{mirror}"')
        pin = {"name": "a", "version": "1", "kind": "conda", "source": "conda-forge"}
        pin |= {"file": "noarch/a-1-0.conda", "sha256": sha256(content), "size": len(content)}
        done = self.run(PYTHON, "-c", FETCH, json.dumps(pin))
        assert done.returncode == 0, done.stderr
        return [Path(line) for line in done.stdout.splitlines()]

    def can(self, right, path):
        return self.run("test", f"-{right}", path).returncode == 0


@pytest.fixture(scope="module")
def users():
    if not os.path.exists(PYTHON):
        pytest.skip(f"it needs {PYTHON}")
    names = [f"stackbuild-{letter}{os.getpid()}" for letter in "abc"]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        (top := Path(folder)).chmod(0o755)
        (top / "shared").mkdir()
        (top / "shared").chmod(0o1777)
        try:
            for name in names:
                subprocess.run(["useradd", "--no-create-home", "--user-group", name], check=True)
            made = [User(name, top) for name in names]
            if not all(made[0].can("r", one) for one in (shipped.PACKAGE, sys.prefix)):
                pytest.skip("other users can't read this checkout")
            yield made
        finally:
            for name in names:
                subprocess.run(["userdel", name])


@pytest.fixture
def server():
    with serve() as running:
        running.content = running.files["/conda-forge/noarch/a-1-0.conda"] = os.urandom(5000)
        yield running


def test_a_second_user_gets_a_copy_that_the_first_cannot_change(users, server):
    first, second, _ = users
    first.fetch(server.url, server.content)
    copy, _, _ = second.fetch(server.url, server.content)
    (offered,) = first.top.glob(f"shared/*/{sha256(server.content)}")
    assert len(server.requests) == 1
    assert not second.can("w", offered)
    assert not second.can("w", offered.parent)
    assert second.run("mv", offered.parent, f"{offered.parent}.moved").returncode
    assert first.run("shred", "--exact", offered).returncode == 0
    assert (copy.read_bytes(), copy.stat().st_uid) == (server.content, second.uid)


def test_one_users_wrong_file_and_a_folder_in_anothers_name_block_nobody(users, server):
    first, second, third = users
    first.fetch(server.url, server.content)
    (offered,) = first.top.glob(f"shared/*/{sha256(server.content)}")
    assert first.run("shred", "--exact", offered).returncode == 0
    assert first.run("mkdir", first.top / f"shared/{second.uid}-{'0' * 32}").returncode == 0
    assert second.fetch(server.url, server.content)[0].read_bytes() == server.content
    assert third.fetch(server.url, server.content)[0].read_bytes() == server.content
    assert len(server.requests) == 2


def test_private_downloads_logs_and_homes_stay_private(users, server):
    first, second, _ = users
    paths = first.fetch(server.url.replace("://", "://kim:secret@"), server.content)
    assert not list(first.top.glob(f"shared/*/{sha256(server.content)}"))
    assert [first.can("r", path) for path in paths] == [True] * 3
    assert [second.can("r", path) for path in paths] == [False] * 3


def test_a_user_who_names_anothers_cache_is_told_how_to_share(users, server):
    first, second, _ = users
    cache = first.fetch(server.url, server.content)[0].parents[2]
    done = second.run("env", f"STACKBUILD_HOME={cache}", PYTHON, "-c", FETCH, "{}")
    assert "another user's cache" in done.stderr
    assert not second.run("find", cache, "-type", "f", "-readable").stdout
