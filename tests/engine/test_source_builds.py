"""Packages compiled with a real gcc and nvcc."""

import json

import pytest

from engine.commands import build, run, stackbuild
from source_fixtures import SAXPY, SAXPY_PATCH, TORCH_EXTENSION, commit, setup_py, write_files

pytestmark = pytest.mark.long


def compiled(stack):
    (package,) = json.loads(stackbuild("audit", "--json", stack).stdout)["compiled"]
    return package


def test_a_git_repository_with_a_submodule_and_a_patch(folder):
    commit(folder / "vendor", {"factor.h": "#define FACTOR 7\n"})
    commit(folder / "saxpy", SAXPY, {"vendor": "../vendor"})
    stack = """\
extends: cupy14.3-cu12.9
base: packages
gpus: [GTX 1060, RTX 3090]
source:
  saxpy: {git: saxpy, ref: main, patches: [six.patch]}
probe:
  checks: ["import saxpy, six; assert saxpy.answer() == 42"]
"""
    write_files(folder, {"compiled-git.yaml": stack, "six.patch": SAXPY_PATCH})
    first = build("compiled-git")
    package = compiled("compiled-git")
    assert (package["sass"], package["ptx"]) == (["6.1", "8.6"], ["8.6"])
    assert run("compiled-git", "sh", "-c", "command -v nvcc gcc || echo neither") == "neither"
    refused = stackbuild("audit", "compiled-git", "--gpu=GTX 980", expect=1)
    assert "saxpy can't run on" in refused.stdout
    assert build("compiled-git", "--no-cache")["id"] == first["id"]

    write_files(folder, {"compiled-git.yaml": stack + "pip: [tqdm]\n"})
    stackbuild("lock", "compiled-git")
    again = stackbuild("build", "--gpus=none", "--verbose", "compiled-git")
    assert "Compiling saxpy with" not in again.stderr


def test_pycuda_from_its_sdist(folder):
    stack = """\
extends: cupy14.3-cu12.9
base: packages
gpus: [T4]
source:
  pycuda: {sdist: 2025.1.1}
probe:
  imports: [pycuda.driver, pycuda.gpuarray]
"""
    write_files(folder, {"compiled-pycuda.yaml": stack})
    assert build("compiled-pycuda")["probe"]["cpu"]["status"] == "pass"
    package = compiled("compiled-pycuda")
    # It compiles its kernels when it runs, and holds none.
    assert (package["sass"], package["missing"]) == ([], [])
    assert "libcurand.so.10" in package["needs"]
    version = run(
        "compiled-pycuda", "python", "-c", "import pycuda.driver as d; print(d.get_version())"
    )
    assert version == "(12, 9, 0)"


def test_a_pytorch_extension_from_a_folder(folder):
    stack = """\
extends: torch2.5-cu12.4
base: packages
gpus: [V100, A100]
source:
  fused-ops: {path: repo/ops}
probe:
  checks: ["import torch, fused_ops; assert fused_ops.twice(torch.ones(3)).sum() == 6"]
"""
    write_files(folder / "repo/ops", TORCH_EXTENSION)
    write_files(folder, {"compiled-torch.yaml": stack})
    assert build("compiled-torch")["probe"]["cpu"]["status"] == "pass"
    package = compiled("compiled-torch")
    assert (package["sass"], package["ptx"], package["missing"]) == (["7.0", "8.0"], ["8.0"], [])


def test_an_old_python_its_first_error_and_the_time_limit(folder):
    setup = (
        "from setuptools import Extension, setup\nimport os, time\n"
        "time.sleep(int(os.environ.get('NAP', 0)))\n"
        "assert os.environ['WORDS'] == '$(echo \"no\") {{ 1 }} it\\'s'\n"
        "setup(name='old', version='1', ext_modules=[Extension('old', ['old.c'])])\n"
    )
    code = "#ifndef __AVX2__\n#error no flags\n#endif\nint answer(void) { return %s; }\n"
    code += (
        '#include <Python.h>\nstatic PyModuleDef module = {PyModuleDef_HEAD_INIT, "old"};\n'
        "PyMODINIT_FUNC PyInit_old(void) { return PyModule_Create(&module); }\n"
    )
    stack = """\
extends: tf1.13-cu10.0
source:
  old:
    path: old
    cpu_flags: avx2
    tools: {gcc: 11}
    timeout: %s
    env:
      NAP: %s
      WORDS: $(echo "no") {{ 1 }} it's
  pure: {path: pure, no_deps: true}
probe:
  imports: [pure]
"""

    def attempt(value, limit="5m", nap=0, **more):
        write_files(folder, {"old/old.c": code % value, "compiled-old.yaml": stack % (limit, nap)})
        stackbuild("lock", "compiled-old")
        return stackbuild("build", "--gpus=none", "compiled-old", **more).stderr

    pure = setup_py("pure", py_modules=["pure"], install_requires=["no-such-package"])
    write_files(folder, {"old/setup.py": setup, "pure/setup.py": pure, "pure/pure.py": ""})
    failure = attempt("undeclared", expect=1).partition("the build failed:\n")[2]
    assert failure.lstrip().startswith("old.c:4:") and "compiled-old.latest.log" in failure
    assert "old took more than 2 s" in attempt(1, "2s", 600, expect=1)
    attempt("__GNUC__")
    library = "glob.glob('/opt/conda/lib/*/site-packages/old.*so')[0]"
    read = f"import ctypes, glob; print(ctypes.CDLL({library}).answer())"
    assert run("compiled-old", "python", "-c", read) == "11"
