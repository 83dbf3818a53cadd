"""A notebook in a real browser, and a dev container under the Dev Containers CLI."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import jsonschema
import pytest

from engine.commands import build, native, stackbuild
from engine.small_stack import current_stack
from stackbuild.host import shipped
from stackbuild.settings import home

NAME = "tf1.13-cu10.0"
WRITTEN = Path(".devcontainer/devcontainer.json")
CELL = (
    "import os, sys, common, tensorflow, six\n"
    "print('RAN', tensorflow.__version__, sys.executable, six.__file__, os.getuid(), os.getcwd())"
)


@pytest.fixture(autouse=True)
def project(tf_image, tmp_path, monkeypatch):
    folder = tmp_path / "my net, 2"
    for name in ("stacks", "notes", "../sets"):
        (folder / name).mkdir(parents=True)
    monkeypatch.chdir(folder)
    Path("common.py").touch()
    Path("../sets/a.txt").write_text("data")
    shutil.copy(shipped.STACKS / f"{NAME}.lock", "stacks")
    Path(f"stacks/{NAME}.yaml").write_text(f"extends: {NAME}\ncode: ..\n")
    before = homes()
    yield folder
    for kept in homes() - before:
        shutil.rmtree(kept)


def homes():
    return {path for name in (NAME, "current") for path in home().glob(f"homes/{name}-*")}


@contextmanager
def served(*arguments):
    command = [sys.executable, "-m", "stackbuild", "jupyter", "--gpus=none", *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 0


def output_of_cell(url, cell):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed: apt install chromium")
    with playwright.sync_playwright() as started:
        page = started.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(180_000)
        page.goto(f"{url}&reset")  # or it opens the tabs of an earlier start
        page.locator(".jp-LauncherCard[data-category=Notebook]").click()
        page.get_by_text("| Idle").wait_for()
        page.locator(".jp-Notebook .cm-content").fill(cell)
        page.keyboard.press("Shift+Enter")
        output = page.locator(".jp-OutputArea-output").filter(has_text="RAN")
        return output.inner_text().split()


@pytest.mark.long
@pytest.mark.parametrize("network", [(), ("--network=host",)])
def test_a_cell_imports_the_framework_on_the_stacks_python(network):
    os.chdir("notes")
    with served(NAME, *network) as url:
        address = urlsplit(url)
        token = address.query.removeprefix("token=").encode()
        assert address.hostname == "127.0.0.1" and len(token) > 40
        assert httpx.get(f"http://{address.netloc}/api/kernels", trust_env=False).status_code == 403
        listeners = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        own = {one[1] for one in listeners if one[1].endswith(f":{address.port:04X}")}
        assert own == {f"0100007F:{address.port:04X}"}
        assert output_of_cell(url, CELL)[1:] == [
            "1.13.1",
            "/opt/conda/bin/python",
            "/opt/conda/lib/python3.6/site-packages/six.py",
            str(os.getuid()),
            "/workspace/notes",
        ]
        assert token not in subprocess.check_output(["ps", "-eww", "-o", "args"])
    assert Path("Untitled.ipynb").stat().st_uid == os.getuid()


@pytest.mark.long
def test_a_current_stack_gets_a_kernel_too_and_stays_as_it_is(project):
    current_stack(project, "current")
    built = build("current", "--no-probe")
    before = {path: path.read_bytes() for path in Path("stacks").iterdir()}
    cell = "import sys, jax\nprint('RAN', jax.numpy.arange(4).sum(), *sys.version_info[:2])"
    with served("current") as url:
        assert output_of_cell(url, cell)[1:] == ["6", "3", "13"]
    assert {path: path.read_bytes() for path in before} == before
    assert build("current", "--no-probe")["id"] == built["id"]


def export(*arguments, **more):
    return stackbuild("export", NAME, "--format=devcontainer", *arguments, **more)


def with_run():
    with Path(f"stacks/{NAME}.yaml").open("a") as file:
        file.write("run: {mounts: ['../../sets:/data:ro'], ports: [16006], env: [LAB_KEY]}\n")


def test_a_devcontainer_needs_agreement_holds_no_secret_and_spares_an_edited_file(tf_image):
    export()
    with_run()
    assert "your variable LAB_KEY" in export(expect=2).stderr
    export("--agree", env={"LAB_KEY": "hunter2", "PIP_INDEX_URL": "https://a:hunter2@x.example/"})
    text = WRITTEN.read_text()
    assert json.loads(text)["image"] == tf_image
    assert "target=/data,readonly" in text and "LAB_KEY" in text and "hunter2" not in text
    WRITTEN.write_text(f"// mine\n{text}")
    assert "--force" in export(expect=2).stderr
    assert WRITTEN.read_text().startswith("// mine")


@pytest.mark.long
def test_a_devcontainer_meets_the_specification():
    if not (schema := os.environ.get("DEVCONTAINER_SCHEMA")):
        pytest.skip("DEVCONTAINER_SCHEMA does not name a copy of devContainer.base.schema.json")
    with_run()
    export("--agree")
    jsonschema.validate(json.loads(WRITTEN.read_text()), json.loads(Path(schema).read_text()))


@pytest.mark.long
def test_the_dev_containers_cli_starts_it(engine, monkeypatch):
    if not shutil.which("devcontainer"):
        pytest.skip("`devcontainer` is not on PATH: npm install -g @devcontainers/cli")
    with_run()
    export("--agree")
    monkeypatch.setenv("LAB_KEY", "mine")

    def cli(verb, *arguments):
        command = ["devcontainer", verb, f"--docker-path={engine.command}", "--workspace-folder=."]
        with socket.socket() as closed:  # or it would ask its makers' site about features
            closed.bind(("127.0.0.1", 0))
            proxy = {"https_proxy": "http://{}:{}".format(*closed.getsockname()), "no_proxy": ""}
            said = subprocess.check_output(
                [*command, *arguments], env=os.environ | proxy, timeout=300
            )
        return said.decode().splitlines()

    started = json.loads(cli("up")[-1])
    try:
        script = (
            "cat /data/a.txt; echo; echo $LAB_KEY; id -u; df -k --output=size /dev/shm | tail -1"
        )
        *seen, shared_memory = cli("exec", "sh", "-c", script)
        assert seen == ["data", "mine", str(os.getuid())] and int(shared_memory) > 1 << 19
        assert cli("exec", "python", "-c", CELL)[-1].split()[1::4] == ["1.13.1", "/workspace"]
    finally:
        native(engine, "rm", "--force", started["containerId"])
