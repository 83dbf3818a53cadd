"""Small packages to compile, as their authors would keep them."""

import os
import shutil
import subprocess
from pathlib import Path

_WHO = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "t"), ("EMAIL", "t@example.org"))
}


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, newline="\n")
        (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
    return folder


def git(folder, *arguments, day="2020-01-01"):
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{day}T00:00:00Z")
    command = ["git", "-C", str(folder), "-c", "protocol.file.allow=always", *arguments]
    done = subprocess.run(
        command, env=os.environ | _WHO | dates, check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


def commit(folder, files, submodules=None, day="2020-01-01"):
    """`submodules` maps paths to URLs. Returns the commit."""
    write_files(folder, files)
    git(folder, "init", "--quiet", "--initial-branch=main")
    for path, url in (submodules or {}).items():
        git(folder, "submodule", "add", url, path)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=change", day=day)
    return git(folder, "rev-parse", "HEAD")


def setup_py(name, **keywords):
    more = "".join(f", {key}={value!r}" for key, value in keywords.items())
    return f"from setuptools import setup\nsetup(name={name!r}{more})\n"


# It calls nvcc itself, for an architecture that CUDA 12 has dropped.
SAXPY = {
    "setup.py": """\
import subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Nvcc(build_ext):
    def build_extension(self, extension):
        target = self.get_ext_fullpath(extension.name)
        self.mkpath(target.rpartition("/")[0])
        subprocess.check_call(["nvcc", "-gencode", "arch=compute_35,code=sm_35", "--shared",
                               "-Xcompiler=-fPIC", "-Ivendor", "-o", target, *extension.sources])

setup(name="saxpy", version="1.2", packages=["saxpy"], install_requires=["six"],
      ext_modules=[Extension("saxpy.kernels", ["saxpy.cu"])], cmdclass={"build_ext": Nvcc})
""",
    "saxpy.cu": """\
#include "factor.h"
namespace { __device__ float scaled(float x) { return FACTOR * x; } }
__global__ void saxpy(float *x, float *y) { y[threadIdx.x] += scaled(x[threadIdx.x]); }
extern "C" void launch(float *x, float *y, int n) { saxpy<<<1, n>>>(x, y); }
extern "C" int answer() { return FACTOR * 1; }
""",
    "saxpy/__init__.py": """\
import ctypes, glob
answer = ctypes.CDLL(glob.glob(__path__[0] + "/kernels*.so")[0]).answer
""",
}
SAXPY_PATCH = """\
--- a/saxpy.cu
+++ b/saxpy.cu
@@ -4,2 +4,2 @@
 extern "C" void launch(float *x, float *y, int n) { saxpy<<<1, n>>>(x, y); }
-extern "C" int answer() { return FACTOR * 1; }
+extern "C" int answer() { return FACTOR * 6; }
"""

TORCH_EXTENSION = {
    "setup.py": """\
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
import torch

assert torch.cuda.is_available(), "CUDA is needed"
setup(name="fused_ops", cmdclass={"build_ext": BuildExtension},
      ext_modules=[CUDAExtension("fused_ops", ["src/bind.cpp", "src/twice.cu"])])
""",
    "src/bind.cpp": """\
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
void launch(float *x, int n, cudaStream_t stream);
torch::Tensor twice(torch::Tensor x) {
    if (!x.is_cuda()) return x * 2;
    auto y = x.clone();
    launch(y.data_ptr<float>(), y.numel(), at::cuda::getCurrentCUDAStream());
    return y;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
""",
    "src/twice.cu": """\
__global__ void twice(float *x) { x[blockIdx.x] *= 2; }
void launch(float *x, int n, cudaStream_t stream) { twice<<<n, 1, 0, stream>>>(x); }
""",
}

# All that makes a released extension hard to build without a GPU or a network.
SHY_EXTENSION = {
    "setup.py": """\
import os, subprocess, sys, urllib.request
import psutil, torch
from packaging.version import Version
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

if os.getenv("SHY_FORCE_BUILD", "FALSE") != "TRUE":
    urllib.request.urlretrieve("http://127.0.0.1:9/shy.whl", "shy.whl")
wanted = "--cuda_ext" in sys.argv
if wanted:
    sys.argv.remove("--cuda_ext")

class Nvcc(build_ext):
    def build_extension(self, extension):
        target = self.get_ext_fullpath(extension.name)
        self.mkpath(target.rpartition("/")[0])
        subprocess.check_call(["nvcc", "-gencode", "arch=compute_35,code=sm_35", "--shared",
                               "-DGPU=%d%d" % torch.cuda.get_device_capability(),
                               "-Xcompiler=-fPIC", "-o", target, *extension.sources])

extensions = []
if os.environ.get("SHY_KERNELS") == "1":
    if wanted and torch.cuda.is_available() and DETECTED:
        extensions.append(Extension("shy.kernels", ["csrc/shy.cu"]))
setup(name="shy", version="1.0", packages=["shy"], ext_modules=extensions,
      cmdclass={"build_ext": Nvcc})
""",
    "csrc/shy.cu": """\
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
extern "C" void launch(float *x, int n) { twice<<<1, n>>>(x); }
extern "C" int gpu() { return GPU; }
""",
    "shy/__init__.py": """\
import ctypes, glob
def gpu():
    return ctypes.CDLL(glob.glob(__path__[0] + "/kernels*.so")[0]).gpu()
""",
}


def sdist_link(folder, name, files):
    """A requirement that links to these files, as version 1.0."""
    write_files(folder / f"{name}-1.0", files)
    path = shutil.make_archive(str(folder / f"{name}-1.0"), "gztar", folder, f"{name}-1.0")
    return f"{name} @ {Path(path).as_uri()}"
