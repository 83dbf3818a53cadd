"""The recipes' own shell, run against stand-ins for CUDA 9.1, gcc, Bazel and the sources."""

import os
import subprocess
import sys

import pytest

from source_fixtures import write_files
from stackbuild.host import shipped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the recipes run on Linux")
SCRIPTS = shipped.TEMPLATES / "scripts" / "source"
BAZEL = '#!/bin/sh\n[ "$2" != version ] || exec echo "Build label: ${LABEL:-0.7.0}"\n'
RECORD = '#!/bin/sh\necho "${0##*/} $*" >>"$HOME/calls"\n'


@pytest.fixture
def recipe(tmp_path):
    cuda = write_files(
        tmp_path / "cuda",
        {
            "bin/nvcc": "#!/bin/sh\necho 'Cuda compilation tools, release 9.1, V9.1.85'\n",
            "include/cudnn.h": "#define CUDNN_MAJOR 7\n#define CUDNN_MINOR 0\n",
            **dict.fromkeys(("lib64/libcudart.so.9.1", "lib64/libcudnn.so.7"), ""),
            **dict.fromkeys(("lib64/stubs/libcuda.so", "extras/CUPTI/include/cupti.h"), ""),
            "include/crt/math_functions.hpp": "moved",
        },
    )
    write_files(
        tmp_path,
        {
            "bin/gcc": "#!/bin/sh\necho 5.4.0\n",
            "bin/gcc-7": "#!/bin/sh\necho 7\n",
            "bin/cmake": RECORD,
            "bin/python": RECORD + 'env >"$HOME/env"\n',
            "bin/bazel": BAZEL + RECORD,
            "newer/cudnn.h": "#define CUDNN_MAJOR 7\n#define CUDNN_MINOR 1\n",
            "newer/libcudnn.so.7": "",
            "src/configure": RECORD + 'env >"$HOME/env"\n',
            "src/bazel-bin/tensorflow/tools/pip_package/build_pip_package": RECORD,
            "src/torch/version.py": "cuda = '9.1.85'\n",
            "src/torch/lib/libATen.so.1": "cudnnCreate",
        },
    )
    settings = {
        "HOME": tmp_path,
        "PATH": f"{tmp_path}/bin:{os.defpath}",
        "CC": "gcc",
        "MAX_JOBS": 3,
        "CUDA_HOME": cuda,
        "CUDA_TOOLKIT_PATH": cuda,
        "SB_CUDA": "9.1",
        "SB_NVCC": "9.1",
        "SB_CUDNN": "7.0.5",
        "CUDNN_INSTALL_PATH": cuda,
        "CUDNN_LIB_DIR": cuda / "lib64",
        "SB_VERSION": "1.4.0",
        "SB_GCC": 5,
        "SB_BAZEL": "0.7.0",
        "SB_ARCHITECTURES": "5.0 6.1",
        "SB_CPU_FLAGS": "",
    }

    def run(name, **changes):
        env = {key: str(value).format(tmp_path) for key, value in (settings | changes).items()}
        command = ["sh", "-eu", SCRIPTS / f"for-{name}.sh", "/out"]
        return subprocess.run(
            command, cwd=tmp_path / "src", env=env, capture_output=True, text=True, timeout=60
        )

    return run


def variables(tmp_path):
    return dict(line.partition("=")[::2] for line in (tmp_path / "env").read_text().splitlines())


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("tensorflow", {"CUDA_TOOLKIT_PATH": "{}/none"}, "no nvcc in"),
        ("tensorflow", {"SB_NVCC": "9.0"}, "holds CUDA 9.1"),
        ("tensorflow", {"TF_CUDA_VERSION": "9"}, "TF_CUDA_VERSION"),
        ("tensorflow", {"CUDNN_INSTALL_PATH": "{}/none"}, "no libcudnn.so.7"),
        ("tensorflow", {"CUDNN_INSTALL_PATH": "{}/newer"}, "is of cuDNN 7.1"),
        ("tensorflow", {"GCC_HOST_COMPILER_PATH": "gcc-7"}, "is gcc 7"),
        ("tensorflow", {"GCC_HOST_COMPILER_PATH": "{}/none"}, "not a compiler"),
        ("tensorflow", {"LABEL": "0.9.0"}, "Bazel is 0.9.0"),
        ("pytorch", {"CUDA_HOME": "{}/none"}, "no nvcc in"),
        ("pytorch", {"CUDNN_LIB_DIR": "{}/none"}, "no libcudnn.so.7"),
        ("pytorch", {"CUDNN_INCLUDE_DIR": "{}/none"}, "no cudnn.h"),
        ("pytorch", {"CC": "gcc-7"}, "is gcc 7"),
        ("pip", {"CUDA_HOME": "{}/none"}, "no nvcc in"),
        ("cupy", {"CUDA_PATH": "{}/none"}, "no nvcc in"),
        ("pip", {"CC": "gcc-7"}, "is gcc 7"),
    ],
)
def test_a_wrong_path_or_tool_stops_it_before_anything_runs(recipe, tmp_path, name, changes, cause):
    done = recipe(name, **changes)
    assert done.returncode == 1 and "stackbuild-error: " in done.stderr and cause in done.stderr
    assert not (tmp_path / "calls").exists()


def test_tensorflow_is_configured_with_no_question_left(recipe, tmp_path):
    assert recipe("tensorflow").stderr == ""
    env = variables(tmp_path)
    switches = ["JEMALLOC", "GCP", "HDFS", "S3", "GDR", "VERBS", "OPENCL", "MPI", "CUDA"]
    assert "".join(env[f"TF_NEED_{switch}"] for switch in switches) == "100000001"
    assert (env["TF_CUDA_VERSION"], env["TF_CUDNN_VERSION"]) == ("9.1", "7")
    assert (env["TF_CUDA_COMPUTE_CAPABILITIES"], env["CC_OPT_FLAGS"]) == (
        "5.0,6.1",
        "-march=x86-64",
    )
    assert (tmp_path / "cuda/include/math_functions.hpp").read_text() == "moved"
    assert (tmp_path / "cuda/lib64/stubs/libcuda.so.1").exists()
    _, bazel, package = (tmp_path / "calls").read_text().splitlines()
    assert {"--config=cuda", "--config=opt", "--jobs=3"} < set(bazel.split())
    assert package == "build_pip_package /out"
    recipe("tensorflow", SB_CPU_FLAGS="-march=haswell", TF_NEED_GCP=1)
    assert [variables(tmp_path)[key] for key in ("CC_OPT_FLAGS", "TF_NEED_GCP")] == [
        "-march=haswell",
        "1",
    ]


def test_pytorch_that_went_on_without_cuda_or_cudnn_fails(recipe, tmp_path):
    write_files(tmp_path, {"src/torch/lib/build_libs.sh": "make -j$(getconf _NPROCESSORS_ONLN)"})
    assert recipe("pytorch").returncode == 0
    assert (tmp_path / "src/torch/lib/build_libs.sh").read_text() == "make -j3"
    assert variables(tmp_path)["CXXFLAGS"].startswith("-O2 ")
    assert variables(tmp_path)["TORCH_CUDA_ARCH_LIST"] == "5.0 6.1+PTX"
    write_files(tmp_path, {"src/torch/lib/libATen.so.1": "cublasCreate"})
    assert "built without cuDNN" in recipe("pytorch").stderr
    write_files(tmp_path, {"src/torch/version.py": "cuda = None\n"})
    assert "built without CUDA" in recipe("pytorch").stderr


OURS = "-gencode|arch=compute_61,code=sm_61|-gencode|arch=compute_61,code=compute_61|"


@pytest.mark.parametrize(
    ("words", "passed"),
    [
        (["-arch=sm_35", "-c", "a b.cu"], f"-c|a b.cu|{OURS}"),
        (["-gencode", "arch=compute_35,code=sm_35", "-DX=1", "--gpu-code=sm_30"], f"-DX=1|{OURS}"),
        (["--threads", "4", "-t2", "--threads=0", "-c"], f"-c|{OURS}"),
        (["-ptx", "-arch", "sm_50"], "-ptx|-arch|sm_50|"),
        (["-gencode=arch=compute_90a,code=sm_90a"], "-gencode=arch=compute_90a,code=sm_90a|"),
    ],
)
def test_nvcc_gets_the_stacks_architectures(tmp_path, words, passed):
    real = "#!/bin/sh\nprintf '%s|' \"$@\"\n"
    write_files(tmp_path, {"real-nvcc": real, "nvcc": (SCRIPTS / "nvcc.sh").read_text()})
    env = {"SB_ARCHITECTURES": "6.1", "PATH": os.defpath}
    assert subprocess.check_output([tmp_path / "nvcc", *words], env=env, text=True) == passed


def test_jobs_are_bounded_by_cores_and_by_memory():
    script = '. "$0"; jobs_that_fit 1; jobs_that_fit 1000000000'
    counts = subprocess.check_output(["sh", "-euc", script, SCRIPTS / "checks.sh"]).split()
    assert list(map(int, counts)) == [len(os.sched_getaffinity(0)), 1]


def test_the_recipes_find_the_header_where_cudnn_9_10_puts_it(recipe, tmp_path, monkeypatch):
    system = tmp_path / "include"
    (system / "x86_64-linux-gnu").mkdir(parents=True)
    (tmp_path / "cuda/include/cudnn.h").rename(system / "x86_64-linux-gnu/cudnn.h")
    moved = {
        p.name: p.read_text().replace("/usr/include", str(system)) for p in SCRIPTS.glob("*.sh")
    }
    monkeypatch.setattr(f"{__name__}.SCRIPTS", write_files(tmp_path / "scripts", moved))
    for name in ("tensorflow", "pytorch"):
        done = recipe(name)
        assert done.returncode == 0, done.stderr
    assert variables(tmp_path)["CUDNN_INCLUDE_DIR"] == f"{system}/x86_64-linux-gnu"
