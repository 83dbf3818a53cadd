"""Where each CUDA's nvcc comes from, and what it asks of the driver."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from stackbuild import api
from stackbuild.check.fit import ImageContents, Kernels, fit
from stackbuild.errors import IncompatibleError
from stackbuild.host import shipped
from stackbuild.lock.model import Compilation, read_lock
from stackbuild.plan import planned
from stackbuild.resolve.conda import Channels
from stackbuild.resolve.conda_layers import solve_toolchain
from stackbuild.stack.load import load

TORCH = "framework: torch==1.13.1\ngpus: [V100]\n"


@pytest.fixture
def extension(write):
    write("ops/k.cu", "")
    return lambda text: write("s.yaml", f"{text}\nsource: {{ops: {{path: ops}}}}")


@pytest.mark.parametrize(
    ("base", "gpu", "driver", "runs"),
    [
        ("packages", "V100", "450.80.02", True),
        ("packages", "A100", "515.65.01", False),
        ("packages", "A100", "520.61.05", True),
        ("nvidia", "A100", "515.65.01", True),
        ("nvidia", "A100", "470.82.01", False),
    ],
)
def test_ptx_needs_the_driver_of_its_nvcc_and_kernels_do_not(extension, base, gpu, driver, runs):
    verdict = api.check(extension(f"{TORCH}base: {base}"), gpus=[gpu], driver=driver)
    assert (verdict.verdict != "incompatible") == runs
    assert runs or "only through the PTX" in verdict.problems[0].message
    kernels = (Kernels("ops", ("7.0",), ("7.0",)),)
    image = ImageContents("pytorch", "1.13.1", "11.7", base, packages=kernels)
    assert (fit(image, gpu, driver).runs != "no") == runs


def test_debians_nvcc_raises_the_oldest_driver_of_cuda_11_0(extension, write):
    text = "framework: torch==1.7.1\ncuda: 11.0\nbase: packages\ngpus: [V100]"
    assert api.check(write("plain.yaml", text), driver="450.51.06").verdict == "ok"
    (problem,) = api.check(extension(text), driver="450.51.06").problems
    assert "nvcc 11.8, which needs driver 450.80.02" in problem.message


@pytest.mark.parametrize(
    ("cuda", "remedies"), [("11.7", ("Use `cuda: 11.8`, or `base: nvidia`.",)), ("11.8", ())]
)
def test_a_framework_needs_the_nvcc_of_its_own_cuda(write, cuda, remedies):
    text = f"framework: torch==2.0.1\ncuda: {cuda}\nbase: packages\nsource: {{torch: {{}}}}"
    assert api.check(write("s.yaml", text)).suggestions == remedies


def test_a_locked_stack_is_judged_by_what_its_lock_compiles(write):
    """Before it is locked, nothing tells that this sdist has kernels."""
    file = load(write("s.yaml", f"{TORCH}base: packages\nsource: {{ops: {{sdist: 1.0}}}}"))
    assert api.check("s.yaml", gpus=["GTX 1060"]).verdict == "ok"
    lock = read_lock(shipped.STACKS / "torch1.13-cu11.7.packages.lock")
    archive = lock.layer("framework", "wheel")[0]
    ops = Compilation(name="ops", version="1.0", architectures=("7.0",), archive=archive)
    changes = {"stack": file.stack.checksum(), "gpus": file.stack.gpus, "sources": (ops,)}
    Path(file.new_lock_path).write_text(planned(file.stack, lock.model_copy(update=changes)).text())
    (problem,) = api.check("s.yaml", gpus=["GTX 1060"]).problems
    assert "ops is compiled for 7.0" in problem.message


@pytest.fixture
def toolchain(server, make_fetcher):
    offered = [("cuda-version", version, []) for version in ("13.0", "13.1", "13.2", "13.3")]
    for version, following in (("13.0", "13.1"), ("13.1", "13.2"), ("13.3", "13.4")):
        depends = [f"cuda-version >={version},<{following}.0a0"]
        offered += [(name, version, depends) for name in ("cuda-nvcc-impl", "cuda-cudart-dev")]
    offered.append(("cuda-nvml-dev", "13.1", ["cuda-version >=13.1,<13.2.0a0"]))
    offered.append(("libcufft-dev", "12", ["cuda-version >=13.3,<13.4.0a0", "__glibc >=2.99"]))
    records = {
        f"{name}-{version}-0.conda": {"name": name, "version": version, "depends": depends}
        | {"build": "0", "build_number": 0, "subdir": "linux-64", "sha256": "0" * 64}
        for name, version, depends in offered
    }
    index = json.dumps({"packages.conda": records}).encode()
    server.files["/conda-forge/linux-64/repodata.json"] = index
    with closing(Channels(make_fetcher({"conda": server.url}), ())) as channels:
        yield lambda cuda: solve_toolchain(channels, "ops", cuda, "2.36", ())


def test_headers_that_conda_forge_lacks_for_a_cuda_are_left_out(toolchain):
    packages, absent = toolchain("13.0")
    assert {one.version for one in packages} == {"13.0"} and "cuda-nvml-dev" in absent
    assert "cuda-nvml-dev" in [one.name for one in toolchain("13.1")[0]]


@pytest.mark.parametrize(
    ("cuda", "cause"), [("13.2", "does not have it"), ("13.3", "libcufft-dev needs what is not")]
)
def test_a_toolchain_that_does_not_solve_has_a_cause_and_a_fix(toolchain, cuda, cause):
    with pytest.raises(IncompatibleError, match=cause) as error:
        toolchain(cuda)
    assert "\n" not in error.value.message and "for CUDA 13.0" in error.value.fix
