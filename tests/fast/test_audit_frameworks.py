"""Small likenesses of real images: the broken ones are caught, and the working ones pass."""

import io

import pytest

from audit_fixtures import (
    CUDA,
    SITE,
    SYSTEM,
    audit,
    fatbin,
    libraries,
    library,
    package,
    registered,
    tar,
    tensorflow,
    wheel,
)
from stackbuild.audit import audit_tar, audit_wheel
from stackbuild.errors import InputError
from stackbuild.lock.recipe import COMPILED_FOR, MUST_HAVE_KERNELS

TF_2_3 = tensorflow(
    "2.3.4", opens=["CudaRuntime", "Cublas", "Cudnn", "Cupti"], CUDA="10.1", CUBLAS="10", CUDNN="7"
)
CUDA_10_1 = libraries(CUDA, "libcudart.so.10.1", "libcublas.so.10")
CUDNN_8 = libraries(
    f"{SITE}/nvidia/cudnn/lib",
    *(f"libcudnn_{kind}_{use}.so.8" for kind in ("ops", "cnn") for use in ("infer", "train")),
) | {f"{SITE}/nvidia/cudnn/lib/libcudnn.so.8": library("libcudnn.so.8", runpath="$ORIGIN")}
PTXAS, LIBDEVICE = "bin/ptxas", "nvvm/libdevice/libdevice.10.bc"


def recent_tensorflow(version="2.15.1"):
    return tensorflow(version, opens=["Cudnn"], CUDA="12.2", CUDNN="8") | CUDNN_8


def compilers(root):
    return {f"{root}/{PTXAS}": b"program", f"{root}/{LIBDEVICE}": b"bitcode"}


def torch(*needed, version="1.1.0", site=SITE):
    files = {
        "torch/_C.cpython-36m-x86_64-linux-gnu.so": library(
            None, ["libtorch.so"], rpath="$ORIGIN/lib"
        ),
        "torch/lib/libtorch.so": library(
            "libtorch.so", needed, fatbins=fatbin("sm_70", b"2at6native") if needed else b""
        ),
        "torch/version.py": b"cuda = '9.0.176'" if needed else b"cuda = None",
    }
    return package("torch", version, files, site=site)


def test_tensorflow_1_12_on_cuda_10_is_caught():
    files = tensorflow("1.12.0", links=["libcublas.so.9.0"], opens=["Cublas"], CUDA="9.0")
    result = audit(registered(files | libraries(CUDA, "libcublas.so.10.0")))
    assert result.missing == ("libcublas.so.9.0",)
    assert result.problems[0].endswith("can't load. The image has libcublas.so.10.0 instead.")


def test_tensorflow_2_3_on_cudnn_8_is_caught():
    result = audit(registered(TF_2_3 | CUDA_10_1 | CUDNN_8))
    assert result.missing == ("libcudnn.so.7",)
    (problem,) = result.problems
    assert "the import succeeds" in problem
    assert "has libcudnn.so.8 instead" in problem


def test_tensorflow_2_3_on_cudnn_7_passes_without_its_optional_profiler():
    result = audit(registered(TF_2_3 | CUDA_10_1 | libraries(CUDA, "libcudnn.so.7")))
    assert (result.framework, result.version, result.cuda) == ("tensorflow", "2.3.4", "10.1")
    assert result.needs == ("libcublas.so.10", "libcudart.so.10.1", "libcudnn.so.7")
    assert (result.problems, result.optional) == ((), ("libcupti.so.10.1",))
    assert "libcupti.so.10.1" in result.notes[0]


@pytest.mark.parametrize(
    ("macros", "needs"),
    [
        ({"CUDA": "10.1", "CUDA_LIB": "10"}, ("libcudart.so.10.1", "libcusolver.so.10")),
        (
            {"CUDA": "11.2", "CUDART": "11.0", "CUSOLVER": "11"},
            ("libcudart.so.11.0", "libcusolver.so.11"),
        ),
        ({"CUDA": "8.0"}, ("libcudart.so.8.0", "libcusolver.so.8.0")),
    ],
)
def test_tensorflows_names_are_joined_as_it_joins_them(macros, needs):
    assert audit(tensorflow("2.0", opens=["CudaRuntime", "Cusolver"], **macros)).needs == needs


def test_tensorflow_without_its_headers_is_judged_by_its_build_info():
    files = tensorflow("2.3.4", opens=["Cublas", "Cudnn"])
    files[f"{SITE}/tensorflow/python/platform/build_info.py"] = (
        b"build_info = {'cuda_version': '10.1', 'cudnn_version': '7'}"
    )
    assert audit(files).missing == ("libcublas.so.10", "libcudnn.so.7")


def test_cudnn_8_needs_its_parts():
    files = recent_tensorflow() | compilers("/usr/local/cuda")
    del files[f"{SITE}/nvidia/cudnn/lib/libcudnn_cnn_train.so.8"]
    assert audit(files).missing == ("libcudnn_cnn_train.so.8",)


@pytest.mark.parametrize("root", ["/usr/local/cuda", f"{SITE}/nvidia/cuda_nvcc"])
@pytest.mark.parametrize(("lacking", "word"), [(PTXAS, "no ptxas"), (LIBDEVICE, "libdevice")])
def test_a_missing_run_time_compiler_is_caught(root, lacking, word):
    files = recent_tensorflow() | compilers(root)
    assert audit(files).problems == ()
    del files[f"{root}/{lacking}"]
    (problem,) = audit(files).problems
    assert word in problem


def test_tensorflow_needs_a_compiler_from_2_9():
    assert audit(recent_tensorflow("2.8.4")).problems == ()
    ptxas, libdevice = audit(recent_tensorflow("2.9.0")).problems
    assert "no ptxas" in ptxas and "libdevice.10.bc" in libdevice


def test_a_toolkit_elsewhere_serves_once_xla_is_told_of_it():
    files = recent_tensorflow() | compilers("/opt/conda")
    (problem,) = audit(files, PATH="/opt/conda/bin").problems
    assert "XLA_FLAGS=--xla_gpu_cuda_data_dir=/opt/conda " in problem
    assert audit(files, XLA_FLAGS="--xla_gpu_cuda_data_dir=/opt/conda").problems == ()


def test_torchvision_finds_the_renamed_cudart_that_torch_has_loaded():
    renamed = "libcudart-f7fdd8d7.so.9.0"
    files = torch(renamed) | {
        f"{SITE}/torch/lib/{renamed}": library("libcudart.so.9.0"),
        f"{SITE}/torchvision/_C.so": library(None, ["libcudart.so.9.0"]),
    }
    result = audit(files)
    assert (result.problems, result.needs, result.bundles_cuda) == ((), (), True)
    files[f"{SITE}/torchvision/_C.so"] = library(None, ["libcudart.so.10.0"])
    assert audit(files).missing == ("libcudart.so.10.0",)


def test_torch_preloads_from_nvidias_wheels():
    files = torch("libcublas.so.12") | libraries(f"{SITE}/nvidia/cublas/lib", "libcublas.so.12")
    result = audit(files)
    assert (result.problems, result.needs, result.bundles_cuda) == ((), ("libcublas.so.12",), False)


def test_triton_without_a_c_compiler_is_a_note():
    files = torch("libcuda.so.1") | {f"{SITE}/triton/backends/nvidia/bin/ptxas": b"program"}
    result = audit(files)
    assert result.problems == ()
    assert ["C compiler" in note for note in result.notes] == [True]
    assert audit(files | {"/usr/bin/gcc": b"program"}).notes == ()


def test_a_build_without_cuda_is_a_problem():
    assert "built without CUDA" in audit(torch()).problems[0]


def test_a_gpu_build_is_preferred_and_a_framework_can_be_named():
    assert audit(torch() | TF_2_3).framework == "tensorflow"
    both = io.BytesIO(tar(torch("libcuda.so.1") | TF_2_3))
    assert audit_tar(both, {}, framework="pytorch").framework == "pytorch"


def test_the_first_python_on_the_path_decides_between_environments():
    files = {"/opt/conda/bin/python": library(), "/opt/conda/envs/new/bin/python": library()}
    files |= torch("libcuda.so.1")
    files |= torch(
        "libcuda.so.1", version="2.5.1", site="/opt/conda/envs/new/lib/python3.9/site-packages"
    )
    assert audit(files, PATH="/opt/conda/bin").version == "1.1.0"
    assert audit(files, PATH="/opt/conda/envs/new/bin:/opt/conda/bin").version == "2.5.1"


def test_jax_needs_the_libraries_of_its_plugins_cuda():
    plugin = {"jax_cuda12_plugin/_prng.so": library(fatbins=fatbin("sm_80 compute_90"))}
    files = package("jaxlib", "0.6.2", {})
    files |= package("jax-cuda12-plugin", "0.6.2", plugin, "nvidia-cudnn-cu12<10.0,>=9.8")
    result = audit(files)
    assert (result.framework, result.cuda, result.cudnn) == ("jax", "12", "9")
    assert {"libcudnn.so.9", "libcufft.so.11", "libcublas.so.12"} <= set(result.missing)
    assert any("no ptxas" in problem for problem in result.problems)


def test_chainer_is_judged_by_cupy_whose_nccl_is_optional():
    modules = {
        "cupy/cuda/runtime.so": library(None, ["libnvrtc.so.10.0", "libcublas.so.10.0"]),
        "cupy/cuda/nccl.cpython-36m-x86_64-linux-gnu.so": library(None, ["libnccl.so.2"]),
    }
    files = package("cupy-cuda100", "7.8.0", modules)
    files |= libraries(SYSTEM, "libnvrtc.so.10.0", "libcublas.so.10.0")
    assert audit(files).framework == "cupy"
    result = audit(files | package("chainer", "7.8.1", {}))
    assert (result.framework, result.cuda, result.problems) == ("chainer", "10.0", ())
    assert "libnccl.so.2" in result.optional


def test_onnx_runtime_passes_without_tensorrt():
    provider = "onnxruntime/capi/libonnxruntime_providers_{}.so"
    modules = {
        provider.format("cuda"): library(None, ["libcudnn.so.7"]),
        provider.format("tensorrt"): library(None, ["libnvinfer.so.7"]),
    }
    result = audit(
        package("onnxruntime-gpu", "1.4.0", modules) | libraries(SYSTEM, "libcudnn.so.7")
    )
    assert (result.problems, result.optional) == ((), ("libnvinfer.so.7",))


def test_an_image_without_a_framework_has_no_findings():
    result = audit(libraries(SYSTEM, "libc.so.6"), gpus=["V100"])
    assert (result.framework, result.problems, result.gpu_table) == (None, (), ())


def test_a_wheel_has_needs_and_misses_nothing(tmp_path):
    # Old TensorFlow wheels keep the package under .data/purelib.
    files = {
        path.replace("/tensorflow/", "/tensorflow-2.3.4.data/purelib/tensorflow/", 1): data
        for path, data in TF_2_3.items()
    }
    result = audit_wheel(wheel(tmp_path, files))
    assert (result.sass, result.ptx) == (("3.5", "6.0", "7.0"), ("7.0",))
    assert result.needs == ("libcublas.so.10", "libcudart.so.10.1", "libcudnn.so.7")
    assert (result.missing, result.problems) == ((), ())


def test_tensorflow_without_symbols_is_asked_only_for_what_every_release_opens():
    result = audit(tensorflow("2.3.4", CUDA="10.1", CUDA_LIB="10", CUDNN="7"))
    assert result.needs == ("libcublas.so.10", "libcudart.so.10.1", "libcudnn.so.7")


def test_the_wheel_of_any_other_package_is_read_too(tmp_path):
    binary = library(None, ["libcudart.so.12", "libc.so.6"], fatbins=fatbin("sm_80 sm_90"))
    result = audit_wheel(wheel(tmp_path, {"attention/_C.so": binary}), gpus=["T4"])
    assert (result.framework, result.sass) == (None, ("8.0", "9.0"))
    assert result.needs == ("libcudart.so.12",)
    assert "can't run on" in result.problems[0]
    with pytest.raises(InputError, match="damaged"):
        audit_wheel(wheel(tmp_path, {"attention/_C.so": binary[:400]}))


def test_old_onnx_runtime_needs_what_its_python_preloads():
    block = 'try:\n    _lib = CDLL("{}", mode=RTLD_GLOBAL)\nexcept OSError:\n    pass\n'
    script = block.format("libcudart.so.11.0") + block.format("libnvinfer.so.8")
    modules = {
        "onnxruntime/capi/libonnxruntime_providers_cuda.so": library(fatbins=fatbin("sm_70")),
        "onnxruntime/capi/_ld_preload.py": script.encode(),
    }
    result = audit(package("onnxruntime-gpu", "1.12.1", modules))
    assert (result.cuda, result.missing) == ("11", ("libcudart.so.11.0",))


@pytest.mark.parametrize(
    ("fatbins", "demands", "sass", "fails"),
    [
        (fatbin("sm_80 compute_80") + 9 * fatbin("sm_50 sm_70 sm_80"), True, ("8.0",), False),
        (fatbin("sm_70 sm_75"), True, ("7.0", "7.5"), False),  # as the stack's `env` chose
        (b"", True, (), True),
        (b"", False, (), False),
    ],
    ids=["a static library", "other architectures", "no kernels", "none expected"],
)
def test_an_extensions_own_kernels(fatbins, demands, sass, fails):
    files = torch("libcudart.so.9.0") | libraries(CUDA, "libcudart.so.9.0")
    files[f"{SITE}/ops.so"] = library(fatbins=fatbins)
    listed = [f"{SITE}/ops.so", COMPILED_FOR + "8.0", MUST_HAVE_KERNELS if demands else ""]
    result = audit_tar(io.BytesIO(tar(registered(files))), {}, compiled={"ops": listed})
    assert result.compiled[0].sass == sass
    assert any("ops was compiled without GPU kernels" in one for one in result.problems) == fails
