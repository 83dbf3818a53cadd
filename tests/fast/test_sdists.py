"""An sdist under `pip` that compiles CUDA or C++: how it is read, locked and planned."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fast.conftest import Notices
from fast.world import World
from made_up_packages import Packages
from source_fixtures import SHY_EXTENSION, setup_py, write_files
from stackbuild import api
from stackbuild.distributions.declared import Declared, write_cached
from stackbuild.distributions.native import includes, read_native
from stackbuild.errors import IncompatibleError
from stackbuild.host import shipped
from stackbuild.host.cache import Cache
from stackbuild.lock.model import read_lock
from stackbuild.resolve import conda_layers
from stackbuild.resolve.pypi.sdist import declared_by, telling_text
from stackbuild.settings import load_settings

STACK = "framework: torch==2.5.1\nbase: packages\npython: 3.10\nas_of: 2025-01-01\n"
HEAD = "import os, sys, torch\nfrom torch.utils.cpp_extension import CUDAExtension\n"
BUILD = "setup(name='ops', ext_modules=[CUDAExtension('ops', ['csrc/ops.cu'])])"
FROM_AMPERE = "flags = ['-gencode', 'arch=compute_80,code=sm_80', '-gencode=arch=compute_90']\n"


def read(script, **more):
    return read_native({"setup.py": HEAD + textwrap.dedent(script), "csrc/ops.cu": "", **more})


def extension(before=""):
    return {"setup.py": HEAD + before + BUILD, "csrc/ops.cu": ""}


@pytest.mark.parametrize(
    ("test", "switches"),
    [
        ("torch.cuda.is_available()", {}),
        ("torch.cuda.is_available() or os.getenv('FORCE_CUDA', '0') == '1'", {"FORCE_CUDA": "1"}),
        (
            "os.environ.get('OPS_WITH_CUDA', 'OFF').upper() in ('ON', 'YES')",
            {"OPS_WITH_CUDA": "ON"},
        ),
        ("int(os.getenv('FAST', 0))", {"FAST": "1"}),
        ("'KERNELS' in os.environ and sys.platform != 'win32'", {"KERNELS": "1"}),
        ("os.getenv('KERNELS') is not None", {"KERNELS": "1"}),
        ("not os.getenv('BUILD_NO_CUDA') and os.getenv('SKIP_CUDA_EXT') != '1'", {}),
        ("os.getenv('FORCE_ONLY_CUDA', '0') == '0'", {}),
        ("'CUDA_HOME' in os.environ", {}),
        ("os.getenv('TORCH_CUDA_ARCH_LIST') and os.getenv('FAST')", {"FAST": "1"}),
    ],
)
def test_the_switches_that_lead_to_the_kernels_are_set(test, switches):
    native = read(f"if {test}:\n    {BUILD}")
    assert (native.cuda, dict(native.switches)) == ("kernels", switches)


def test_a_download_is_switched_off_and_undeclared_tools_are_found():
    native = read_native(SHY_EXTENSION)
    assert dict(native.switches) == {"SHY_FORCE_BUILD": "TRUE", "SHY_KERNELS": "1"}
    assert (native.options, native.build_requires) == (("--cuda_ext",), ["packaging", "psutil"])


def test_tools_follow_from_what_the_build_will_run():
    native = read(f"if os.getenv('OTHER_CHIP'):\n    import its_sdk\nimport pkg_resources\n{BUILD}")
    assert "its_sdk" not in native.imports and native.build_requires == ["ninja", "setuptools<81"]
    by_cmake = {"pyproject.toml": "requires = ['scikit-build-core']", "a.cpp": ""}
    assert read_native(by_cmake).build_requires == ["cmake", "ninja"]
    by_shell = {"setup.py": "os.system(f'cd {a}\\n  cmake {b}\\n  make')", "a.cpp": ""}
    assert read_native(by_shell).build_requires == ["cmake"]


def test_a_switch_that_leads_to_an_error_is_left_off():
    script = f"""
        forced = os.getenv("FORCE_CUDA", "0") == "1"
        target = os.getenv("OPS_ARCH", "")
        if forced and not target:
            raise RuntimeError("name an architecture")
        if forced or torch.cuda.is_available():
            target = target or "detected"
            {BUILD}
    """
    assert read(script).switches == (("FORCE_CUDA", "0"),)


def test_a_lite_edition_stays_lite():
    script = """
        def extensions():
            if os.getenv("WITH_OPS", "0") == "0":
                return []
            return [CUDAExtension("ops", ["csrc/ops.cu"])]
        setup(name="full" if os.getenv("WITH_OPS") else "lite", ext_modules=extensions())
    """
    native = read(script, **{"csrc/ops.cpp": ""})
    assert not (native.is_extension or native.switches or native.switched_off)


@pytest.mark.parametrize(
    ("files", "cuda"),
    [
        ({"setup.py": setup_py("a", package_data={"a": ["*.cu"]}), "a/k.cu": ""}, "none"),
        ({"setup.py": "setup(ext_modules=[Extension('a', ['a.c'])])", "tests/k.cu": ""}, "none"),
        ({"setup.py": "setup(ext_modules=[Extension('a', ['a.c'])])", "k.cu": ""}, "optional"),
        ({"setup.py": "d = ['*.cu']\nsetup(package_data={'': d})", "k.cu": ""}, "none"),
        ({"setup.py": "CUDAExtension('a', ['a.cpp'])", "unused.cu": ""}, "toolkit"),
        ({"setup.py": "CUDAExtension('a', glob('src/*'))", "src/k.cu": ""}, "kernels"),
        ({"setup.py": "CUDAExtension('a', glob('generated/*.cu'))"}, "kernels"),
        ({"setup.py": "which('nvcc')", "a.cpp": "cuda"}, "toolkit"),
        ({"CMakeLists.txt": "project(a LANGUAGES CXX CUDA)", "k.cu": ""}, "kernels"),
        ({"CMakeLists.txt": "if(ON)\n  enable_language(CUDA)\nendif()", "k.cu": ""}, "optional"),
        ({"setup.py": "from b import c", "b/c.py": "CUDAExtension()", "k.cu": ""}, "kernels"),
        (
            {"setup.py": "import b\nsetup(ext_modules=b.all)", "k.cu": ""}
            | {"b.py": "from torch.utils.cpp_extension import CUDAExtension, load"},
            "optional",
        ),
    ],
)
def test_kernels_are_demanded_only_where_the_build_compiles_them(files, cuda):
    assert read_native(files).cuda == cuda


_PARTS = ["os.getenv('A')", "os.environ['B']", "x", "'1'", "None", "[]", "'k.cu'", "1e999", "f()"]
_FORMS = ["({} or {})", "({} == {})", "({} in {})", "int({}, {})", "os.getenv('C', {}) or {}"]
_FORMS += ["({} if {} else x)", "int({}) is {}", "(not ({}).lower() and {})"]
_EXPRESSIONS = st.recursive(
    st.sampled_from(_PARTS),
    lambda inner: st.builds(str.format, st.sampled_from(_FORMS), inner, inner),
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(_EXPRESSIONS, _EXPRESSIONS)
def test_no_script_with_an_unconditional_extension_loses_it(value, test):
    assert read(f"x = {value}\nif {test}:\n    x = x\n{BUILD}").cuda == "kernels"


@pytest.fixture
def world(server, write, monkeypatch):
    world = World(server, write, monkeypatch)
    world.index = Packages(server)
    world.index.add("torch", "2.5.1")
    for name in ("setuptools", "wheel", "numpy", "ninja", "other", "soundfile"):
        world.index.add(name, "1.0")
    for name in ("gcc-12", "g++-12", "gcc", "libc6-dev", "make", "patch", "libsndfile1", "vim"):
        world.deb(name, "1")
    world.deb("g++", "1", Depends="g++-12")
    for name in (*conda_layers._COMPILER, *conda_layers._HEADERS, *conda_layers._FURTHER_HEADERS):
        world.conda(name, "12.4")
    return world


def lock(keys, stack=STACK):
    Path("s.yaml").write_text(stack + keys)
    api.lock("s.yaml", reporter=(notices := Notices()))
    sources = {one.name: one for one in read_lock(Path("s.lock")).sources}
    return sources, " ".join(notices)


def compile_stage(name):
    """All that decides whether the engine has its wheel already."""
    stages = api.render("s.yaml").split("\nFROM ")
    return [one for one in stages if one.split("\n")[0].endswith(("framework", f"compile-{name}"))][
        :2
    ]


def test_an_sdist_that_a_package_needs_is_compiled(world):
    world.index.add("model", "1.0", requires=["ops"])
    world.index.sdist("ops", "1.0", extension())
    sources, notices = lock("pip: [model]\ngpus: [T4, A100]")
    assert (sources["ops"].architectures, sources["ops"].kernels) == (("7.5", "8.0"), True)
    assert {tool.name for tool in sources["ops"].tools} == {"ninja", "setuptools", "wheel"}
    assert "ops 1.0 has no wheel for this image, and will be compiled for CUDA 12.4" in notices
    assert not read_lock(Path("s.lock")).layer("user", "sdist")


def test_other_packages_change_neither_its_version_nor_its_stage(world):
    world.index.sdist("ops", "1.0", extension())
    world.index.sdist("plain", "1.0", {"setup.py": setup_py("plain")})
    world.index.sdist("more", "1.0", extension())
    lock("pip: [ops]")
    before = compile_stage("ops")
    assert len(before) == 2 and "Compile ops" in before[1]
    world.index.sdist("ops", "2.0", extension())
    lock("pip: [ops, other, plain, soundfile]\napt: [vim]")
    assert compile_stage("ops") == before


@pytest.mark.parametrize("first", ["pip: [upper, ops]", "pip: [upper]\nsource: {ops: {path: ops}}"])
def test_one_builds_on_another(world, first):
    write_files(Path("ops"), extension())
    world.index.sdist("ops", "1.0", extension())
    world.index.sdist("upper", "1.0", {"setup.py": "import ops\n" + setup_py("upper")})
    sources, _ = lock(first)
    assert sources["upper"].builds_on == ("ops",)
    assert "from=compile-ops," in api.render("s.yaml").split("AS compile-upper")[1].split("FROM")[0]


def test_a_release_without_its_kernels_source_gives_way_to_a_later_one(world):
    world.index.sdist("ops", "0.1", extension())
    world.index.sdist("ops", "1.0", {"setup.py": HEAD + BUILD})
    world.index.sdist("ops", "1.1", extension(), day="2025-06-01")
    assert lock("pip: [ops]")[0]["ops"].version == "1.1"
    with pytest.raises(IncompatibleError, match=r"its author left out csrc/ops\.cu"):
        lock("pip: [ops==1.0]")
    world.index.sdist("never", "1.0", {"setup.py": HEAD + BUILD})
    with pytest.raises(IncompatibleError) as refused:
        lock("pip: [never]")
    assert "`source: {never: {git: URL, ref: TAG}}`" in refused.value.fix
    with pytest.raises(IncompatibleError, match=r"lacks csrc/ops\.cu"):
        lock("source: {ops: {sdist: '1.0'}}")


def test_optional_kernels_that_an_sdist_lacks_stay_switched_off(world):
    script = f"{HEAD}if os.getenv('BUILD_CUDA_EXTENSIONS', '0') == '1':\n    {BUILD}"
    world.index.sdist("ops", "1.0", {"setup.py": script})
    sources, notices = lock("pip: [ops]")
    assert not sources and read_lock(Path("s.lock")).layer("user", "sdist")
    assert "without its optional CUDA code, since its sdist lacks csrc/ops.cu" in notices
    assert not lock("source: {ops: {sdist: '1.0'}}")[0]["ops"].switches


@pytest.mark.parametrize(
    ("code", "added"),
    [
        ("import lower_ops.sub as sub, other", ["lower-ops", "other"]),
        ("from . import (\n    first,  # a, b\n    inner,\n)", ["lower-ops"]),
        ("from ops.inner import name", ["lower-ops"]),
        ("try:\n    import other\nexcept ImportError:\n    pass", []),
        ("import unnamed, dataclasses, numpy\nfrom ... import other", []),
    ],
)
def test_what_an_extension_imports_and_only_mentions_is_required(code, added):
    declared = ["numpy<2", "other; extra == 'test'"]
    info = "Name: ops\n" + "".join(f"Requires-Dist: {one}\n" for one in declared)
    modules = {"ops/__init__.py": code, "ops/inner.py": "from lower_ops import a"}
    files = extension() | {"tests/__init__.py": "import other"}
    files["PKG-INFO"] = f"{info}\nRun `pip install dataclasses numpy lower-ops ops`."
    files |= {path: telling_text(path, text.encode()) for path, text in modules.items()}
    assert declared_by(files).requires == (*declared, *added)


def test_an_sdist_that_an_earlier_release_read_is_read_again(world):
    world.index.sdist("ops", "1.0", extension())
    sdist = lock("pip: [ops]")[0]["ops"].archive
    write_cached(Cache(load_settings().home), sdist.sha256, Declared())
    Path("s.lock").unlink()
    assert lock("pip: [ops]")[0]["ops"].kernels


@pytest.mark.parametrize(("torch", "gcc"), [("2.1.2", "11"), ("2.5.1", "12")])
def test_an_early_nvcc_12_gets_the_gcc_with_which_it_reads_pybind11(world, torch, gcc):
    world.index.add("torch", "2.1.2")
    world.index.sdist("ops", "1.0", extension())
    for name in ("gcc-11", "g++-11"):
        world.deb(name, "1")
    for name in conda_layers._COMPILER:
        world.conda(name, "12.1")
    assert lock("pip: [ops]", STACK.replace("2.5.1", torch))[0]["ops"].gcc == gcc


@pytest.mark.parametrize(
    ("more", "lacking"), [({}, "csrc/ops.cpp"), ({"csrc/ops.cpp": ""}, None), ({"a.pyx": ""}, None)]
)
def test_an_sdist_may_have_its_kernels_and_lack_their_binding(more, lacking):
    assert read("CUDAExtension('ops', ['csrc/ops.cpp', 'csrc/ops.cu'])", **more).lacking == lacking


@pytest.mark.parametrize(
    ("header", "more", "lacking"),
    [
        ("utils.cuh", {}, "utils.cuh"),
        ("ball_query.h", {"csrc/ball_query.cpp": ""}, "ball_query.h"),
        ("ball_query.h", {"csrc/ball_query.cpp": "", "include/ball_query.h": ""}, None),
        ("cublas_v2.h", {}, None),
        ("math.h", {"csrc/math.cpp": ""}, None),
    ],
)
def test_an_sdist_may_lack_its_headers(header, more, lacking):
    files = {"csrc/ops.cu": includes(f'#include "{header}"'.encode()), **more}
    assert read(BUILD, **files).lacking == lacking


def test_architectures_older_than_its_own_list(world):
    world.index.sdist("ops", "1.0", extension(FROM_AMPERE))
    for keys in ("pip: [ops]", "source: {ops: {sdist: '1.0'}}"):
        assert lock(keys)[0]["ops"].architectures == ("8.0", "8.6", "9.0")
    with pytest.raises(IncompatibleError, match=r"8\.0 and later, which rules out .*T4"):
        lock("pip: [ops]\ngpus: [T4, A100]")
    assert lock("source: {ops: {sdist: '1.0'}}\ngpus: T4")[0]["ops"].architectures == ("7.5",)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (extension("if nvcc_version < V('12.8'):\n    raise E\n"), "CUDA 12.8 or later, not 12.4"),
        (extension("import tensorflow\n"), "against tensorflow, which the stack does not have"),
        ({"setup.py": setup_py("ops", setup_requires=["tool"])}, "needs tool, which has no wheel"),
    ],
)
def test_what_cannot_be_compiled_is_refused(world, files, cause):
    world.index.sdist("ops", "1.0", files)
    world.index.sdist("tool", "1.0", extension())
    with pytest.raises(IncompatibleError, match=cause):
        lock("pip: [ops]")


def test_cuda_code_that_may_go_unused_is_neither_demanded_nor_passed_over(world):
    setup = "setup(ext_modules=[Extension('a', ['a.c'])])"
    world.index.sdist("ops", "1.0", {"setup.py": setup, "a.c": "", "spare.cu": ""})
    sources, notices = lock("pip: [ops]")
    assert sources["ops"].architectures and not sources["ops"].kernels
    assert "ops holds CUDA code that its build may leave out" in notices


@pytest.mark.parametrize(
    ("script", "code", "headers"),
    [
        ("", "#include <THC/THC.h>\n#include <cuda.h>", ["THC/THC.h"]),
        ("", "// #include <THC/THC.h>\n/*\n#include <TH/TH.h>\n*/", []),
        ("", "#if OLD\n#include <THC/THC.h>\n#endif\n#include <ATen/ATen.h>", ["ATen/ATen.h"]),
        ("", "#include <c10/hip/HIPStream.h>", []),
        ("is_new = torch.__version__ > '2'\n", "#include <THC/THC.h>", []),
    ],
)
def test_only_headers_that_are_sure_to_be_included_count(script, code, headers):
    files = {"csrc/ops.cu": includes(code.encode()), "csrc/unused.cu": "<TH/TH.h>"}
    assert [header for header, _ in read(script + BUILD, **files).torch_headers] == headers


def test_code_for_another_torch_is_refused(world):
    there = ["torch/include/ATen/ATen.h", "torch/include/torch/csrc/api/include/torch/types.h"]
    world.index.release("torch", "2.5.1", dict.fromkeys(there, ""), tag="py310-none-any")
    code = "#include <ATen/ATen.h>\n#include <torch/types.h>\n"
    world.index.sdist("ops", "1.0", extension() | {"csrc/ops.cu": code + "#include <THC/THC.h>"})
    world.index.sdist("ops", "2.0", extension() | {"csrc/ops.cu": code})
    assert lock("pip: [ops]")[0]["ops"].kernels
    with pytest.raises(IncompatibleError, match=r"ops\.cu of ops 1\.0 includes <THC/THC\.h>"):
        lock("pip: [ops==1.0]")


def test_a_build_tool_that_imports_itself_does_not_need_itself(world):
    world.index.sdist("cython", "1.0", {"setup.py": "import Cython\nsetup()", "a.cpp": ""})
    assert {tool.name for tool in lock("pip: [cython]")[0]["cython"].tools} == {
        "setuptools",
        "wheel",
    }


@pytest.mark.parametrize("second", ["int b;", "not C"])
def test_files_compile_side_by_side_without_ninja(tmp_path, second):
    """The stand-in for the compiler goes on only once both files have been started."""
    compiler = """\
        touch started.$$
        while [ "$(ls started.* | wc -l)" -lt 2 ]; do sleep 0.02; done
        ! grep -q "not C" "$2" && touch "$4"
    """
    script = """
        import in_parallel, setuptools
        from distutils.ccompiler import new_compiler
        compiler = new_compiler()
        compiler.set_executables(compiler_so="sh cc")
        print(*compiler.compile(["a.c", "b.c"], output_dir="out"))
    """
    pytest.importorskip("setuptools")
    write_files(tmp_path, {"cc": textwrap.dedent(compiler), "a.c": "int a;", "b.c": second})
    env = os.environ | {"PYTHONPATH": str(shipped.TEMPLATES / "scripts/source"), "MAX_JOBS": "2"}
    command = [sys.executable, "-B", "-c", textwrap.dedent(script)]
    done = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=30
    )
    if second == "not C":
        assert done.returncode and "b.c did not compile" in done.stderr
    else:
        assert done.returncode == 0, done.stderr
        assert done.stdout.splitlines()[-1] == "out/a.o out/b.o" and (tmp_path / "out/b.o").exists()


def test_pypis_apex_takes_a_pin(world):
    world.index.add("apex", "0.9")
    for line in ("apex", "apex==0.1"):
        with pytest.raises(IncompatibleError, match=r"not https://github\.com/NVIDIA/apex"):
            lock(f"pip: [{line}]")
    assert lock("pip: [apex==0.9]")[0] == {}
