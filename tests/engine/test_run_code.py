"""Under `run`, the stack's `code` is as after `pip install -e .`."""

import os
import shutil
from pathlib import Path

import pytest

from engine.commands import stackbuild
from stackbuild.host import shipped
from stackbuild.settings import home

NAME = "tf1.13-cu10.0"
FILES = {
    "setup.py": "raise SystemExit\nsetup(name='my-net', version='1.2', scripts=['bin/greet'],\n"
    "  package_dir={'': 'src', 'renamed': 'lib'},\n"
    "  entry_points={'console_scripts': ['net-fit = net.cli:main']})",
    "src/net/__init__.py": "",
    "src/net/cli.py": "import sys\ndef main():\n    print(sys.argv[1]); return 3",
    "lib/__init__.py": "",
    "lib/part.py": "",
    "common.py": "WORD = 'one'",
    "bin/greet": "#!/usr/bin/python2\nimport common\nprint(common.WORD)",
    "numpy/__init__.py": "raise SystemExit('this hides the locked package')",
    "tools/go.py": "import common, net.cli, renamed.part, numpy, pkg_resources\n"
    "print(common.WORD, pkg_resources.get_distribution('my-net').version)",
}


@pytest.fixture
def project(tf_image, tmp_path):
    """With the shipped stack's lock, which `code` must not make stale."""
    folder = tmp_path / "caf\u00e9 'net'"
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (stacks := tmp_path / "stacks").mkdir()
    shutil.copy(shipped.STACKS / f"{NAME}.lock", stacks)
    (stacks / f"{NAME}.yaml").write_text(f'extends: {NAME}\ncode: "../{folder.name}"\n')
    before = set((home() / "homes").glob(f"{NAME}-*"))
    yield folder
    for kept in set((home() / "homes").glob(f"{NAME}-*")) - before:
        shutil.rmtree(kept)


def shell(script):
    done = stackbuild("run", "--gpus=none", "--network=none", NAME, "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_from_a_subfolder_it_has_modules_commands_and_metadata(project, monkeypatch):
    monkeypatch.chdir(project / "tools")
    before = set(project.rglob("*"))
    script = "python go.py; net-fit word; echo $?; sed -i s/one/two/ ../common.py; greet"
    assert shell(script) == ["one 1.2", "word", "3", "two"]
    assert set(project.rglob("*")) == before


def test_from_outside_it_is_importable_and_read_only(project, monkeypatch):
    os.mkdir(elsewhere := project.with_name("elsewhere"))
    monkeypatch.chdir(elsewhere)
    closed_to_users = "find /opt/stackbuild-project ! -perm -o+r"
    assert shell(f"python /code/tools/go.py; touch /code/x here; {closed_to_users}") == ["one 1.2"]
    assert Path("here").exists()
    assert not (project / "x").exists()


def test_what_the_stack_asks_for_outside_comes_after_one_agreement(project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setenv("LAB_KEY", "mine")
    with Path(f"../stacks/{NAME}.yaml").open("a") as file:
        file.write(f"run: {{mounts: ['{shipped.STACKS}:/data:ro'], env: [LAB_KEY]}}\n")
    assert "your variable LAB_KEY" in stackbuild("run", NAME, "--", "true", expect=2).stderr
    stackbuild("run", "--gpus=none", "--network=none", "--agree", NAME, "--", "true")
    assert shell(f"echo $LAB_KEY; cd /data; touch x || ls {NAME}.yaml") == ["mine", f"{NAME}.yaml"]


def test_a_link_into_the_callers_home_is_named_though_the_stack_has_a_home(project, monkeypatch):
    monkeypatch.chdir(project)
    (inside,) = shell("echo $HOME")
    os.makedirs(f"..{inside}/sets")
    os.symlink(f"..{inside}/sets", "data")
    said = stackbuild("run", "--gpus=none", "--network=none", NAME, "--", "true").stderr
    assert "data is a link to" in said and f":{inside}/sets" in said


def test_pip_keeps_to_the_stacks_date_and_pins(project, monkeypatch):
    monkeypatch.chdir(project)
    script = "pip install -qU tqdm six; pip install -q 'numpy>=1.18'; pip freeze --user"
    done = stackbuild("run", "--gpus=none", "--network=host", NAME, "--", "sh", "-c", script)
    assert done.stdout.split() == ["tqdm==4.32.2"]  # of 2019-06-18
    assert "numpy stays at the locked 1.16.4" in done.stderr
    assert f"stackbuild add {NAME} 'numpy>=1.18'" in done.stderr
