"""`new --from`: what the code's own imports and names decide, and the machine that it is for."""

from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from made_up_packages import Packages
from stackbuild.check import Question
from stackbuild.cli import make_app
from stackbuild.commands import new as command
from stackbuild.errors import IncompatibleError, InputError
from stackbuild.host.gpus import Device, HostGpus
from stackbuild.infer.pipeline import infer
from stackbuild.stack.write import is_guess


@pytest.fixture
def index(server):
    made = Packages(server)
    for name in ("setuptools", "wheel", "numpy"):
        made.add(name, "1.0")
    made.release("torch", "1.4.0", {"torch/__init__.py": "", "torch/_six.py": ""}, "2020-01-15")
    return made


@pytest.fixture
def made(write, index, make_fetcher):
    def run(files, framework="", *, online=True, **options):
        for name, content in files.items():
            write(f"repo/{name}", content)
        fetcher = make_fetcher({"pypi": index.url}) if online else None
        draft = infer(Path("repo"), Question(framework, **options), None, Path("stacks"), fetcher)
        stack = command.for_repository(draft)
        return stack, yaml.load(stack.text, yaml.BaseLoader)

    return run


def test_the_project_is_code_and_a_source_only_if_it_compiles(made):
    files = {"requirements.txt": "torch==1.4.0\n-e .", "go.py": "import torch"}
    _, keys = made(files | {"setup.py": "setup(name='g')"}, online=False)
    assert keys["code"] == "../repo" and not {"source", "probe"} & keys.keys()
    _, keys = made({"setup.py": "setup(name='g', ext_modules=cythonize('a.pyx'))"}, online=False)
    assert list(keys["source"]) == ["g"]


def test_a_lone_file_has_no_code(write):
    write("downloads/other.py", "import scipy")
    stack = command.new(from_path=write("downloads/a.txt", "torch"), offline=True)
    assert not {"code", "pip"} & yaml.safe_load(stack.text).keys()


def test_each_import_is_installed_or_named(index, made):
    index.release("jobs-kit", "1.0", {"jk/__init__.py": ""})
    for version in ("1.0", "1.1"):
        index.release("submitter", version, {"submitter/__init__.py": ""})
        index.release("squatted", version, {"squatted/__init__.py": ""}, "2024-01-01")
    code = "import torch, jk, submitter, squatted, nowhere\n"
    code += "try:\n  import fast\nexcept ImportError:\n  pass\ndef f():\n  import backend\n"
    stack, keys = made({"requirements.txt": "torch==1.4.0\njobs-kit", "train.py": code})
    assert keys["pip"] == ["jobs-kit", "submitter"]
    said = {line.split("`")[1]: line for line in stack.left_out}
    assert said.keys() == {f"import {one}" for one in ("squatted", "nowhere", "fast", "backend")}
    assert "(train.py:1)" in said["import squatted"] and "2024-01-01" in said["import squatted"]


def test_an_empty_submodule_is_named_and_not_taken_from_the_index(index, made):
    for version in ("1.0", "1.1"):
        index.release("vocoder", version, {"vocoder/__init__.py": ""})
    Path("repo/libs/vocoder").mkdir(parents=True)
    modules = '[submodule "v"]\r\n\tpath = libs/vocoder\r\n[submodule "w"]\r\n\tpath = full\r\n'
    files = {"requirements.txt": "torch==1.4.0", ".gitmodules": modules, "full/a.py": ""}
    stack, keys = made(files | {"train.py": "import torch, vocoder"})
    assert "pip" not in keys and "not checked out" in stack.left_out[0]
    assert "submodule): libs/vocoder. Run `git submodule update" in stack.notes[0]


def test_what_only_a_side_script_needs_is_left_to_fix(index, made):
    for version in ("1.0", "1.1"):
        index.release("detector", version, {"detector/__init__.py": ""})
    files = {"requirements.txt": "torch==1.4.0", "train.py": "", "extra/find.py": "import detector"}
    stack, keys = made(files)
    assert "pip" not in keys and "main scripts don't need it" in stack.left_out[0]
    assert made({"train.py": "import extra.find"})[1]["pip"] == ["detector"]


def test_offline_an_unknown_import_is_named(made):
    code = "import torch, timm, submitit\nfrom torch.utils.tensorboard import SummaryWriter"
    readme = "Needs `timm==0.3.2`. It breaks on PyTorch 1.8.1+."
    stack, keys = made({"README.md": readme, "train.py": code}, online=False)
    assert (stack.version, keys["pip"]) == ("1.8.0", ["timm==0.3.2", "tensorboard"])
    assert "`import submitit` (train.py:1)" in stack.left_out[0]


def test_a_readmes_release_gives_way_to_one_that_has_the_codes_names(index, made):
    files = {"torch/__init__.py": "", "torch/utils/__init__.py": ""}
    index.release("torch", "1.0.0", files, "2018-12-07")
    index.release("torch", "1.1.0", files | {"torch/utils/later.py": ""}, "2019-04-30")
    stack, _ = made({"README.md": "Get PyTorch 1.0 first.", "hum.py": "import torch.utils.later"})
    assert stack.version == "1.1.0"
    assert any("lacks torch.utils.later (hum.py:1)" in guess for guess in stack.guesses)


def test_an_incomplete_stub_does_not_move_the_release(index, made):
    for version, stub in (("1.5.0", "class Graph: ..."), ("1.6.0", "class Node: ...")):
        index.release("torch", version, {"torch/__init__.py": "", "torch/_C.pyi": stub})
    files = {"README.md": "Get PyTorch 1.5.0.", "train.py": "import torch\ntorch._C.Node"}
    assert made(files)[0].version == "1.5.0"


def test_the_offer_for_a_newer_gpu_lists_what_the_code_would_lose(index, made):
    index.release("torch", "1.7.1", {"torch/__init__.py": ""}, "2020-12-10")
    files = {"requirements.txt": "torch==1.4.0", "train.py": "import os\nimport torch._six"}
    with pytest.raises(IncompatibleError) as raised:
        made(files, gpus=("A100",))
    assert "would lose torch._six (train.py:2)" in raised.value.fix
    assert "lacks: torch._six (train.py:2)" in made(files, "torch==1.7.1")[0].notes[0]


def test_an_open_range_does_not_hide_what_a_later_release_loses(index, made):
    index.release("torch", "1.7.1", {"torch/__init__.py": ""}, "2020-12-10")
    index.add("tool", "1.0", "2020-02-01")
    files = {"requirements.txt": "torch\ntool==1.0", "train.py": "import torch._six"}
    assert "lacks: torch._six (train.py:1)" in made(files, "torch==1.7.1")[0].notes[0]


def test_offline_what_tensorflow_2_removed_is_still_listed(made):
    files = {
        "requirements.txt": "tensorflow==1.15.0",
        "a.py": "import tensorflow as tf\ntf.contrib",
    }
    stack, _ = made(files, "tensorflow==2.4.4", online=False)
    assert "tensorflow.contrib (a.py:2)" in stack.notes[0]


def test_this_machines_gpu_counts_unless_another_is_named(write, monkeypatch):
    host = HostGpus((Device(0, "GPU-0", "NVIDIA A100-SXM4-40GB", "8.0", 40960),), "550.54.14")
    monkeypatch.setattr(command, "detect", lambda: host)
    write("repo/requirements.txt", "torch==1.10.1\ncudatoolkit=10.2")
    stack = command.new(from_path="repo", offline=True)
    assert stack.cuda.startswith("11.") and "this machine's NVIDIA A100" in stack.guesses[0]
    assert command.new(from_path="repo", offline=True, gpus=["none"]).cuda == "10.2"
    write("repo/requirements.txt", "torch==1.4.0")
    with pytest.raises(IncompatibleError) as raised:
        command.new(from_path="repo", offline=True)
    assert "--gpu none" in raised.value.fix


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("tensorflow==1.12.0", ("1.13.1", "10.0")),
        ("torch==0.4.1", ("1.0.0", "9.0")),
        ("torch==1.7.1+cu110", ("1.7.1", "10.2")),
    ],
)
def test_the_packages_base_gets_the_nearest_build_that_it_can_have(made, listed, expected):
    stack, _ = made({"requirements.txt": listed}, online=False, base="packages")
    assert (stack.version, stack.cuda) == expected
    assert any("PyPI" in guess for guess in stack.guesses)


def test_the_users_own_release_is_never_swapped(made):
    with pytest.raises(IncompatibleError, match="packages base"):
        made({"a.py": ""}, "tensorflow==1.12.0", online=False, base="packages")


def test_what_the_base_cannot_compile_is_left_out_and_said(made):
    files = {"requirements.txt": "torch==1.7.1", "ops/a.cu": ""}
    files["ops/setup.py"] = "setup(name='ops', ext_modules=[CUDAExtension()])"
    stack, keys = made(files, online=False, base="packages")
    assert "source" not in keys and "no nvcc for CUDA 10.2" in stack.left_out[0]


@pytest.mark.parametrize(("torch", "devel"), [("1.13.1", None), ("2.5.1", "true")])
def test_devel_is_set_only_where_the_base_can_keep_nvcc(made, torch, devel):
    files = {"requirements.txt": f"torch=={torch}", "ops/a.cu": ""}
    assert made(files, online=False, base="packages")[1].get("devel") == devel


def test_an_sdist_with_kernels_goes_under_source(index, made):
    about = "Metadata-Version: 2.2\nName: fused\nVersion: 2.0\n"
    script = "CUDAExtension('fused', ['a.cu'])"
    index.sdist("fused", "2.0", {"PKG-INFO": about, "setup.py": script, "a.cu": ""})
    _, keys = made({"requirements.txt": "torch==1.4.0\nfused==2.0"})
    assert keys["source"] == {"fused": {"sdist": "2.0"}} and "pip" not in keys


@pytest.mark.parametrize("files", [{"train.py": "import theano"}, {"requirements.txt": "Theano"}])
def test_an_unsupported_framework_is_named(made, files):
    with pytest.raises(InputError, match=r"Theano.*does not support"):
        made(files, online=False)
    with pytest.raises(InputError, match="does not support Caffe"):
        command.new("caffe==1.0")


def test_the_codes_syntax_rules_out_a_python(made):
    files = {"requirements.txt": "torch==1.4.0", "train.py": "print 'a'"}
    assert made(files, online=False)[0].python == "2.7"
    assert made({"train.py": "if (a := 1): pass"}, online=False)[0].python == "3.8"


def test_only_versions_that_nobody_asked_for_are_marked(made):
    files = {
        "requirements.txt": "torch\nsix==1.9.0",
        "README.md": "Tested with PyTorch 1.4, h5py 2.9.0",
    }
    stack, _ = made(files | {"a.py": "import h5py"}, online=False, python="3.7")
    marked = [line for line in stack.text.splitlines() if is_guess(line)]
    assert [line.split()[0] for line in marked] == ["framework:", "cuda:", "as_of:", "-"]
    assert "h5py" in marked[-1] and not is_guess(marked[0].replace("==1.4.0", "==1.5.0"))


def test_a_stack_that_will_not_lock_is_not_followed_by_build(index, write, made, monkeypatch):
    index.release("torch", "1.5.0", {}, "2020-04-21", requires=["gone"])
    stack, _ = made({"requirements.txt": "torch==1.5.0\nnumpy"})
    monkeypatch.setattr("stackbuild.api.new", lambda *arguments, **options: stack)
    result = CliRunner().invoke(make_app(["new"]), ["new", "--from", "repo"])
    assert result.exit_code == 1 and "Next" not in result.output
    assert "won't lock" in result.output and "gone" in stack.obstacle


def test_on_the_packages_base_a_release_stands_in_for_a_well_known_branch(made):
    listed = (
        "torch==1.7.1\ngit+https://a.example/cocoapi.git\ngit+https://a.example/timm.git@abc123"
    )
    _, keys = made({"requirements.txt": listed}, online=False, base="packages")
    assert (keys["pip"], list(keys["source"])) == (["pycocotools"], ["timm"])


def test_a_side_script_does_not_bring_in_a_second_framework(made):
    stack, keys = made(
        {"train.py": "import jax", "tools/convert.py": "import timm"}, "jax", online=False
    )
    assert "pip" not in keys and "`import timm` (tools/convert.py:1)" in stack.left_out[0]
