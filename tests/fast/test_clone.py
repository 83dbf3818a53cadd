"""`new --from URL`, on real repositories that are served from loopback and from file://."""

import base64
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import pytest
from typer.testing import CliRunner

from fast.conftest import Notices
from stackbuild import api
from stackbuild.cli import make_app
from stackbuild.commands import new
from stackbuild.fetch.clone import Origin
from stackbuild.host import git as host_git

PASSWORD = "hunter=2/x@y"


def git(folder, *arguments):
    options = (
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@localhost",
        "-c",
        "protocol.file.allow=always",
    )
    done = subprocess.run(
        ["git", *options, "-C", folder, *arguments], capture_output=True, check=True
    )
    return done.stdout.decode().strip()


def commit(folder, version):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    (folder / "requirements.txt").write_text(f"torch=={version}\n")
    (folder / "train.py").write_text("import torch\n")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "-m", version)


@pytest.fixture
def origin(tmp_path, monkeypatch):
    """PyTorch 1.4.0 at the tag v1, 1.5.0 on a branch, 1.6.0 on no branch, and 1.7.0 on main."""
    folder = tmp_path / "served/lab/gan"
    refs = {"1.4.0": "tags/v1", "1.5.0": "heads/exp/one"}
    for version, ref in refs.items():
        commit(folder, version)
        git(folder, "update-ref", f"refs/{ref}", "HEAD")
    commit(folder, "1.6.0")
    git(folder, "update-ref", "refs/pull/1/head", "HEAD")
    git(folder, "reset", "--quiet", "--hard", "HEAD~")
    commit(folder, "1.7.0")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return folder


@pytest.fixture
def host(origin):
    """git's own HTTP backend, behind a login."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            login = base64.b64encode(f"bob:{PASSWORD}".encode()).decode()
            if self.headers["Authorization"] != f"Basic {login}":
                self.send_response(401)
                self.send_header("WWW-Authenticate", 'Basic realm="lab"')
                return self.end_headers()
            path, _, query = self.path.partition("?")
            env = {"GIT_PROJECT_ROOT": str(origin.parents[1]), "GIT_HTTP_EXPORT_ALL": "1"}
            env |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
            env |= {"CONTENT_TYPE": self.headers["Content-Type"] or ""}
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            done = subprocess.run(
                ["git", "http-backend"], input=body, env=os.environ | env, capture_output=True
            )
            status = b"404" if done.stdout.startswith(b"Status: 404") else b"200"
            return self.wfile.write(b"HTTP/1.0 " + status + b" \r\n" + done.stdout)

        do_GET = do_POST = answer

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def stack_from(url, **options):
    return api.new(from_path=url, gpus=["none"], offline=True, **options)


def holders_of(secret, *folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in paths if secret.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("typed", "url", "ref"),
    [
        ("https://h.example/a/b/", "https://h.example/a/b", None),
        ("git+https://h.example/a/b.git@v1#egg=b", "https://h.example/a/b.git", "v1"),
        ("https://h.example/a/b#exp/one", "https://h.example/a/b", "exp/one"),
        ("https://h.example/a/b?tab=readme-ov-file#usage", "https://h.example/a/b", None),
        ("https://h.example/a/b/tree/exp/one", "https://h.example/a/b", "exp/one"),
        ("https://h.example/a/g/b/-/commit/abc123", "https://h.example/a/g/b", "abc123"),
        ("https://h.example:8443/a/b@exp/one", "https://h.example:8443/a/b", "exp/one"),
        ("git@h.example:a/b.git@v1", "git@h.example:a/b.git", "v1"),
        ("git@h.example:b.git", "git@h.example:b.git", None),
        ("ssh://git@h.example:2222/a/b.git", "ssh://git@h.example:2222/a/b.git", None),
    ],
)
def test_a_url_is_read_as_people_paste_it(typed, url, ref):
    assert Origin.parse(typed) == Origin(url, ref, url)
    assert Origin.parse(typed).folder == Path("b")
    for login in (
        ("bob:hunter", "hunter", "bob:hun/t@er", "bob:hun/ter", "b@lab.example:hun@ter")
        if url.startswith("https")
        else ()
    ):
        remote = Origin.parse(typed.replace("://", f"://{login}@"))
        assert remote == Origin(url, ref, url.replace("://", f"://{quote(login, safe=':')}@"))


@pytest.mark.parametrize("typed", ["ftp://h.example/a", "https://h.example", "file:///a@--help"])
def test_anything_else_is_refused(typed):
    with pytest.raises(api.InputError):
        Origin.parse(typed)


def test_the_command_clones_and_writes_a_stack_whose_code_is_the_clone(origin):
    arguments = ["new", "--from", origin.as_uri(), "--rev", "v1", "--gpu", "none", "--offline"]
    assert CliRunner().invoke(make_app(["new"]), arguments).exit_code == 0
    text = Path("stacks/gan.yaml").read_text()
    assert "framework: torch==1.4.0" in text and "code: ../gan" in text
    assert sorted(os.listdir()) == ["gan", "stacks"] and git("gan", "status", "--short") == ""


@pytest.mark.parametrize(
    ("ref", "version"),
    [(None, "1.7.0"), ("exp/one", "1.5.0"), ("refs/pull/1/head", "1.6.0"), ("hash", "1.4.0")],
)
def test_each_kind_of_revision(origin, ref, version):
    ref = git(origin, "rev-parse", "--short", "v1") if ref == "hash" else ref
    assert stack_from(origin.as_uri(), ref=ref, clone_to="deep/er").version == version


def test_a_failure_or_ctrl_c_leaves_no_folder(origin, monkeypatch):
    with pytest.raises(api.InputError, match="has no branch, tag or commit train"):
        stack_from(f"{origin.as_uri()}@train.py")
    with pytest.raises(api.InputError, match="can't clone"):
        stack_from(f"{origin.as_uri()}-absent")

    def interrupted(*arguments, **keywords):
        done = real(*arguments, **keywords)
        if "clone" in arguments:
            raise KeyboardInterrupt
        return done

    real = host_git.run
    monkeypatch.setattr(host_git, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        stack_from(origin.as_uri())
    assert os.listdir() == []


def test_a_folder_that_exists_is_never_changed(origin):
    stack_from(f"{origin.as_uri()}@v1")
    Path("gan/requirements.txt").write_text("torch==1.3.1\n")
    assert stack_from(f"{origin.as_uri()}@v1").version == "1.3.1"
    Path("empty").mkdir()
    for options in ({"ref": "main"}, {"clone_to": "empty"}, {"clone_to": "gan/train.py"}):
        with pytest.raises(api.InputError, match="exists, and is not a clone"):
            stack_from(origin.as_uri(), **options)
    assert git("gan", "status", "--short") == "M requirements.txt" and not os.listdir("empty")


def test_a_login_serves_the_clone_and_its_submodules_and_is_kept_nowhere(
    origin, host, tmp_path, monkeypatch
):
    commit(origin.with_name("ops"), "1.7.0")
    git(origin, "submodule", "--quiet", "add", "../ops", "ops")
    git(origin, "commit", "--quiet", "-m", "ops")
    saved = tmp_path / "credentials"
    (config := tmp_path / "gitconfig").write_text(f"[credential]\nhelper = store --file {saved}\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))

    stack = stack_from(f"http://bob:{PASSWORD}@{host}/lab/gan", reporter=(notices := Notices()))
    assert Path("gan/ops/train.py").exists() and git("gan/ops", "status", "--short") == ""
    assert git("gan", "config", "remote.origin.url") == f"http://{host}/lab/gan"
    assert "hunter" not in f"{stack}{notices}" and not saved.exists()
    assert holders_of("hunter", ".", os.environ["STACKBUILD_HOME"]) == []


@pytest.mark.parametrize("login", ["", "hunter@", "bob:hunter3@", "bob:hun/ter@", "bob:hun@ter@"])
def test_a_login_that_fails_is_not_printed(host, login):
    with pytest.raises(api.NetworkError, match="credential helper") as raised:
        stack_from(f"http://{login}{host}/lab/gan")
    assert "hun" not in str(raised.value) and os.listdir() == []


def test_a_served_repository_gets_no_submodule_from_this_machine(origin, host):
    commit(private := origin.parents[2] / "private", "1.7.0")
    git(origin, "submodule", "--quiet", "add", private.as_uri(), "ops")
    git(origin, "commit", "--quiet", "-m", "ops")
    stack_from(f"http://bob:{PASSWORD}@{host}/lab/gan", reporter=(notices := Notices()))
    assert "Not every submodule" in notices[0] and os.listdir("gan/ops") == []


def test_a_mirror_serves_the_clone_and_is_not_its_origin(origin):
    gone = "http://127.0.0.1:9/lab"
    Path("stackbuild.toml").write_text(f"[mirrors]\n'{gone}' = '{origin.parent.as_uri()}'\n")
    assert stack_from(f"{gone}/gan").version == "1.7.0"
    assert git("gan", "config", "remote.origin.url") == f"{gone}/gan"


@pytest.mark.parametrize("options", [[], ["-o", "stacks/gan.yaml"]])
@pytest.mark.parametrize("is_url", [True, False])
def test_a_stack_that_exists_is_refused_before_the_work(origin, monkeypatch, is_url, options):
    Path("stacks").mkdir()
    Path("stacks/gan.yaml").write_text("framework: torch\n")
    monkeypatch.setattr(new, "infer", lambda *arguments: pytest.fail("it went to work"))
    place = origin.as_uri() if is_url else str(origin / "requirements.txt")
    done = CliRunner().invoke(make_app(["new"]), ["new", "--from", place, *options])
    assert "gan.yaml exists" in str(done.exception) and os.listdir() == ["stacks"]
