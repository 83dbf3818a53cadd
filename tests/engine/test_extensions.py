"""Extensions that are merely listed under `pip`, compiled with a real nvcc for one architecture."""

import json
import re
import subprocess
import sys

import pytest

from engine.commands import build, native, stackbuild
from source_fixtures import SHY_EXTENSION, sdist_link

pytestmark = pytest.mark.long

CUDA_11, CUDA_12 = "torch1.13-cu11.7", "torch2.5-cu12.4"


@pytest.fixture
def listing(engine, tmp_path, monkeypatch):
    """Writes and locks the stack `listed`, and returns what the lock compiles."""
    monkeypatch.chdir(tmp_path)

    def write(parent, pip, check="pass"):
        keys = {"extends": parent, "base": "packages", "gpus": ["A100"], "pip": pip}
        (tmp_path / "listed.yaml").write_text(json.dumps(keys | {"probe": {"checks": [check]}}))
        stackbuild("lock", "listed")
        sources = json.loads((tmp_path / "listed.lock").read_text())["sources"]
        return {source["name"]: source for source in sources}

    yield write
    names = native(engine, "images", "--format={{.Repository}}:{{.Tag}}").split()
    for name in names:
        if "/listed:" in name:
            native(engine, "rmi", name, check=False)


def built(engine):
    """The architectures of each compiled package, once the image has passed its probe."""
    result = build("listed")
    assert [result["probe"][stage]["status"] for stage in ("audit", "cpu")] == ["pass", "pass"]
    (image,) = json.loads(native(engine, "image", "inspect", result["image"]))
    packages = json.loads(image["Config"]["Labels"]["org.stackbuild.audit"])["compiled"]
    print(packages)
    assert stackbuild("run", "--gpus=none", "listed", "--", "sh", "-c", "! command -v nvcc")
    return {package["name"]: (package["sass"], package["ptx"]) for package in packages}


def log_of_build(expect=0):
    return stackbuild("build", "--gpus=none", "--verbose", "listed", expect=expect).stderr


def shy(folder, detected="True"):
    setup = SHY_EXTENSION["setup.py"].replace("DETECTED", detected)
    return sdist_link(folder, "shy", SHY_EXTENSION | {"setup.py": setup})


def test_a_wheel_outlasts_a_later_failure_and_other_packages(engine, listing, tmp_path):
    extension, check = shy(tmp_path), "import shy; assert shy.gpu() == 80"
    late = "import time\ntime.sleep(45)\nraise SystemExit('broken')\n"
    listing(CUDA_12, [extension, sdist_link(tmp_path, "broken", {"setup.py": late})], check)
    assert "broken" in log_of_build(expect=1).partition("the build failed")[2]

    listing(CUDA_12, [extension, "soundfile"], check)  # which brings an apt package
    assert "Compiling shy with" not in log_of_build()
    assert built(engine) == {"shy": (["8.0"], ["8.0"])}


def test_an_extension_without_kernels_fails_the_audit(listing, tmp_path):
    listing(CUDA_12, [shy(tmp_path, "os.path.exists('/dev/nvidia0')")])
    log = log_of_build(expect=1)
    assert "Compiling shy with" in log and "shy was compiled without GPU kernels" in log


@pytest.mark.parametrize("parent", [CUDA_12, CUDA_11])
def test_torch_scatter(engine, listing, parent):
    check = (
        "import torch, torch_scatter\n"
        "assert torch_scatter.cuda_version > 0\n"
        "best, _ = torch_scatter.scatter_max(torch.tensor([1., 5, 2]), torch.tensor([0, 0, 1]))\n"
        "assert best.tolist() == [5, 2]"
    )
    listing(parent, ["torch-scatter"], check)
    assert built(engine) == {"torch-scatter": (["8.0"], ["8.0"])}


def test_causal_conv1d(engine, listing):
    listing(CUDA_12, ["causal-conv1d"], "import torch, causal_conv1d, causal_conv1d_cuda")
    assert built(engine) == {"causal-conv1d": (["8.0"], ["8.0"])}


def test_mmcv_full(engine, listing):
    check = (
        "import torch, mmcv.ops\n"
        "assert mmcv.ops.get_compiling_cuda_version().startswith('11.')\n"
        "boxes = torch.tensor([[0., 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]])\n"
        "assert mmcv.ops.nms(boxes, torch.tensor([.9, .8, .7]), 0.5)[1].tolist() == [0, 2]"
    )
    listing(CUDA_11, ["mmcv-full"], check)
    assert built(engine) == {"mmcv-full": (["8.0"], ["8.0"])}


def test_one_that_names_an_older_cxx_than_a_current_torch_takes(engine, listing):
    name = "spatial-correlation-sampler"
    listing("torch2.14-cu13.0", [name], "import torch, spatial_correlation_sampler_backend")
    assert built(engine) == {name: (["8.0"], ["8.0"])}


def test_one_that_builds_on_others(engine, listing):
    """These releases have no wheels for Python 3.12, and preshed includes the others' headers."""
    check = "from preshed.maps import PreshMap; map = PreshMap(); map[1] = 2; assert map[1] == 2"
    sources = listing(CUDA_12, ["preshed==3.0.8", "cymem==2.0.7", "murmurhash==1.0.9"], check)
    assert sources["preshed"]["builds_on"] == ["cymem", "murmurhash"]
    assert built(engine) == dict.fromkeys(sources, ([], []))


@pytest.mark.parametrize("name", ["flash-attn", "mamba-ssm"])
def test_a_long_one_starts_to_compile(listing, name):
    """It is stopped when ninja has finished its first file."""
    source = listing(CUDA_12, [name])[name]
    assert (source["architectures"], source["kernels"]) == (["8.0"], True)
    command = [sys.executable, "-m", "stackbuild", "build", "--gpus=none", "--verbose", "listed"]
    seen = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as building:
        for line in building.stderr:
            seen.append(line)
            if re.search(r"\[1/\d+\] ", line):
                break
        building.terminate()
        rest = building.stderr.read()
    print(seen[-1])
    assert re.search(r"\[1/\d+\] ", seen[-1]) and "FAILED:" not in rest, "".join(seen[-60:]) + rest
