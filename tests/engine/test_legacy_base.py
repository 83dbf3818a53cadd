"""The `legacy` base and `stackbuild base`. Ubuntu and NVIDIA's repositories are stand-ins."""

import json
import socket
import subprocess
import time
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from elftools.elf.elffile import ELFFile

from engine.commands import build, native, stackbuild
from old_hosts import CODENAMES, Nvidia, ubuntu_files, with_folders
from servers import AptRepository, serve, wheel
from source_fixtures import commit, setup_py
from stackbuild.facts.bases import NVIDIA_REPOSITORIES
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.lock.model import read_lock
from stackbuild.progress import SILENT
from stackbuild.render.context import write_context
from stackbuild.render.dockerfile import render_stack
from stackbuild.settings import load_settings
from stackbuild.stack.load import load

LIBRARIES = ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse", "nvrtc")
NVCC = b"""#!/bin/sh
if [ "$1" = --version ]; then echo "release 7.5, V7.5.17"; else cp /usr/include/cudnn.h a.o; fi
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A registry that takes the place of Docker Hub."""
    folder = tmp_path_factory.mktemp("hub")
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    storage = {"filesystem": {"rootdirectory": str(folder)}}
    settings = {"version": "0.1", "storage": storage, "http": {"addr": host}}
    (folder / "registry.yml").write_text(json.dumps(settings))
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(
        ["docker-registry", "serve", folder / "registry.yml"], **quiet
    ) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.ConnectError):
                    httpx.get(f"http://{host}/v2/")
                    break
                time.sleep(0.05)
            yield host
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def root(derive, tmp_path_factory):
    """The lowest layer of the main stack's image, to be dressed as an Ubuntu."""
    file, context = load("tf1.13-cu10.0"), tmp_path_factory.mktemp("root")
    recipe = render_stack(file, read_lock(file.lock_path))
    with Fetcher(load_settings(), SILENT) as fetcher:
        write_context(replace(recipe, stages=recipe.stages[:1]), context, fetcher, link=False)
    files = {str(path.relative_to(context)): path for path in context.glob("os-*/**/*")}
    lines = [
        "FROM scratch",
        *(one for one in recipe.dockerfile.split("\n\n") if " os-" in one or "=os-" in one),
    ]
    return derive(lines, {name: path for name, path in files.items() if path.is_file()})


@pytest.fixture
def site(engine, derive, root, hub, tmp_path, monkeypatch):
    """Publishes an Ubuntu and NVIDIA's packages, and has this folder's settings point to them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STACKBUILD_REGISTRY_MIRROR", raising=False)
    with serve() as server:

        def set_up(release):
            archive = AptRepository(server, "/ubuntu", CODENAMES[release])
            archive.publish()
            dress = {f"dress{k}": v for k, v in ubuntu_files(release, archive.key).items()}
            image = engine.image(derive([f"FROM {root}", "COPY dress/ /"], dress))
            engine.push(image, f"{hub}/library/ubuntu:{release}", plain_http=True)
            Path("stackbuild.toml").write_text(
                f'[mirrors]\n"docker.io" = "{hub}"\nubuntu = "{archive.url}"\n'
                f'"{NVIDIA_REPOSITORIES}" = "[signed-by={tmp_path}/lab.asc] {server.url}/nvidia"\n'
            )

            def publish(cuda, cudnn, files):
                nvidia = Nvidia(server, cuda, [cudnn], files, release)
                Path("lab.asc").write_bytes(nvidia.key)
                return nvidia

            return publish

        yield set_up
    for path in tmp_path.rglob("*.lock"):
        if path.parent.name == "stacks":
            base = read_lock(path).base
            names = [f"localhost/stackbuild-base:{base.rootfs[7:23]}"]
            names += [f"{hub}/{base.image.partition('/')[2].partition(':')[0]}@{base.digest}"]
            native(engine, "rmi", *names, check=False)


def library(soname, symbols=(), source=""):
    """A shared library whose functions all answer 38, which is `cudaErrorNoDevice`."""
    source += "".join(f"int {name}(void) {{ return 38; }}\n" for name in symbols)
    Path("versions").write_text(f"{soname} {{ global: *; }};")
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{soname},--version-script=versions"]
    subprocess.run(["gcc", *flags, "-xc", "-", "-olib.so"], input=source.encode(), check=True)
    return Path("lib.so").read_bytes()


def toolkit_files(cuda, cudnn, symbols=()):
    """The files of each package, in the places where NVIDIA's have them."""
    prefix, suffix, parts = f"usr/local/cuda-{cuda}", cuda.replace(".", "-"), cudnn.split(".")

    def made(stem, version, source=""):
        starts = ("cuda", "__cuda") if stem == "cudart" else stem
        return library(
            f"lib{stem}.so.{version}", [s for s in symbols if s.startswith(starts)], source
        )

    lib = f"{prefix}/targets/x86_64-linux/lib"
    libraries = {f"{lib}/lib{stem}.so.{cuda}": made(stem, cuda) for stem in LIBRARIES}
    number = int(parts[0]) * 1000 + int(parts[1]) * 100 + int(parts[2])
    asked = f"long cudnnGetVersion(void) {{ return {number}; }}\n"
    return {
        f"cuda-cudart-{suffix}": {f"{prefix}/lib64": "targets/x86_64-linux/lib", **libraries},
        f"cuda-command-line-tools-{suffix}": {
            f"{prefix}/extras/CUPTI/lib64/libcupti.so.{cuda}": made("cupti", cuda)
        },
        f"cuda-core-{suffix}": {f"{prefix}/bin/nvcc": NVCC},
        f"cuda-driver-dev-{suffix}": {f"{lib}/stubs/libcuda.so": library("libcuda.so.1")},
        f"libcudnn{parts[0]}": {
            f"usr/lib/x86_64-linux-gnu/libcudnn.so.{parts[0]}": made("cudnn", parts[0], asked)
        },
        f"libcudnn{parts[0]}-dev": {"usr/include/cudnn.h": b""},
    }


def rebuild(*arguments, **more):
    return json.loads(stackbuild("base", "--json", *arguments, **more).stdout)


def test_a_devel_tag_is_rebuilt_on_ubuntu_1404_with_dpkg_alone(engine, site):
    publish, files = site("14.04"), toolkit_files("7.5", "5.1.3")
    nvidia = publish("7.5", "5.1.3", files)
    # It sorts before what it needs in order to be unpacked.
    needy = {"scripts": {"preinst": "#!/bin/sh\ntest -e /opt/first\n"}, "Pre-Depends": "zz-first"}
    nvidia.repositories[0].add("cuda-misc-headers-7-5", "7.5-18", beside=True, **needy)
    nvidia.repositories[0].add("zz-first", "1", with_folders({"opt/first": b""}))
    nvidia.publish()
    result = rebuild("nvidia/cuda:7.5-cudnn5-devel-ubuntu14.04")
    assert result["image"] == "stackbuild/cuda:7.5-cudnn5-devel-ubuntu14.04"
    assert {"libcudnn.so.5 loads", "nvcc compiles a kernel"} <= set(result["checked"])
    lock = read_lock(Path(result["lock"]))
    assert (lock.base.kind, lock.target.cuda, lock.target.cudnn) == ("legacy", "7.5.18", "5.1.3")
    assert lock.base.digest and "127.0.0.1" not in lock.text()
    script = "ldconfig -p; env; cat /opt/stackbuild/base.lock"
    seen = native(engine, "run", "--rm", "--network=none", result["image"], "sh", "-c", script)
    for expected in ("libcupti.so.7.5", "NVIDIA_REQUIRE_CUDA=cuda>=7.5", lock.text()):
        assert expected in seen
    native(engine, "rmi", result["image"])


@pytest.mark.long
@pytest.mark.parametrize("release", ["14.04", "16.04"])
def test_a_tag_rebuilds_to_the_same_id_offline(engine, site, release):
    site(release)("8.0", "6.0.21", toolkit_files("8.0", "6.0.21"))
    tag = f"8.0-cudnn6-runtime-ubuntu{release}"
    first = rebuild(tag)
    native(engine, "rmi", first["image"])
    assert rebuild(tag, "--no-cache", "--offline")["id"] == first["id"]
    native(engine, "rmi", first["image"])


@pytest.mark.long
def test_a_tag_that_lacks_a_library_or_cannot_install_gets_no_name(engine, site):
    publish, files = site("14.04"), toolkit_files("7.5", "5.1.3")
    nvidia = publish("7.5", "5.1.3", files | {"libcudnn5": {}})
    error = stackbuild("base", "7.5-cudnn5-runtime", expect=1).stderr
    assert "libcudnn.so.5 loads: ERROR" in error and "libcublas" not in error
    native(engine, "rmi", error.rpartition("The image is ")[2].strip(".\n"))
    failing = {"postinst": "#!/bin/sh\necho it is broken >&2; exit 1\n"}
    nvidia.repositories[0].add("cuda-npp-7-5", "7.5-18", scripts=failing, beside=True)
    nvidia.publish()
    assert "it is broken" in stackbuild("base", "7.5-cudnn5-runtime", "--update", expect=1).stderr
    assert not engine.image("stackbuild/cuda:7.5-cudnn5-runtime")


def imported_symbols(lock):
    (wheel,) = (one for one in lock.layer("framework") if one.name == "tensorflow-gpu")
    with (
        Fetcher(load_settings(), SILENT) as fetcher,
        zipfile.ZipFile(fetcher.fetch(wheel)) as files,
    ):
        for name in files.namelist():
            if name.endswith(("_internal.so", "_framework.so")):
                with open(files.extract(name, "wheel"), "rb") as binary:
                    table = ELFFile(binary).get_section_by_name(".dynsym")
                    yield from (
                        s.name for s in table.iter_symbols() if s["st_shndx"] == "SHN_UNDEF"
                    )
                Path("wheel", name).unlink()


@pytest.mark.long
@pytest.mark.parametrize(
    ("stack", "cuda", "cudnn"),
    [("tf1.4-cu8.0", "8.0", "6.0.21"), ("tf1.12-cu9.0", "9.0", "7.6.4.38")],
)
def test_a_shipped_stack_builds_and_computes_on_the_cpu(engine, site, stack, cuda, cudnn):
    """The real wheel, on libraries that have its symbols and do nothing."""
    publish = site("16.04")
    publish(cuda, cudnn, {})
    stackbuild("lock", stack)
    symbols = set(imported_symbols(read_lock(Path(f"stacks/{stack}.lock")))) - {"cudnnGetVersion"}
    publish(cuda, cudnn, toolkit_files(cuda, cudnn, sorted(symbols | {"cudaRuntimeGetVersion"})))
    stackbuild("lock", "--update", stack)
    result = build(stack)
    assert (result["probe"]["audit"]["status"], result["probe"]["cpu"]["status"]) == (
        "pass",
        "pass",
    )
    stackbuild(
        "run", stack, "--", "python", "-c", f"import ctypes; ctypes.CDLL('libcupti.so.{cuda}')"
    )
    native(engine, "rmi", *result["tags"])


BAZEL_INSTALLER = b"""mkdir -p "${1#*=}/bin" && cd "${1#*=}/bin"
cat >bazel <<'END' && chmod +x bazel
#!/bin/sh
[ "$2" != version ] || echo "Build label: 0.7.0"
END
"""
DOWNLOAD = (
    '#!/bin/sh\ncd "$1" && test -e /usr/local/cuda/include/math_functions.hpp && python -c '
    "\"import urllib.request as r; r.urlretrieve('$FROM', 'tensorflow-1.4.0-py3-none-any.whl')\"\n"
)
SOURCES = {
    "tensorflow": {
        "configure": '#!/bin/sh\ntest "$CC_OPT_FLAGS" = -march=haswell\n',
        "tensorflow/tools/pip_package/setup.py": "_VERSION = '1.4.0'\n",
        "bazel-bin/tensorflow/tools/pip_package/build_pip_package": DOWNLOAD,
    },
    "torch": {
        "setup.py": "version = '0.4.0a0'\nimport yaml\n"
        + setup_py("torch", version="0.4.0a0", packages=["torch"], install_requires=["pyyaml"]),
        "torch/__init__.py": "",
        "torch/version.py": "cuda = '9.0.176'\n",
        "torch/lib/libATen.so": "cudnnCreate",
    },
    "torchvision": {"setup.py": setup_py("torchvision", version="0.1.9", install_requires=["x"])},
    "cudamat": {
        "setup.py": setup_py("cudamat", version="0.3", py_modules=["cudamat"]),
        "cudamat.py": "import numpy\n",
    },
}


def publish_compilers(publish, cuda, cudnn, gcc):
    prefix, (major, minor, _) = f"usr/local/cuda-{cuda}", cudnn.split(".")[:3]
    files = toolkit_files(cuda, cudnn)
    files[f"cuda-command-line-tools-{cuda.replace('.', '-')}"] |= {
        f"{prefix}/bin/nvcc": NVCC.replace(b"7.5", cuda.encode()),
        f"{prefix}/include/crt/math_functions.hpp": b"",
        f"{prefix}/extras/CUPTI/include/cupti.h": b"",
        f"{prefix}/targets/x86_64-linux/lib/stubs/empty": b"",
    }
    files.pop(f"cuda-core-{cuda.replace('.', '-')}")
    header = f"#define CUDNN_MAJOR {major}\n#define CUDNN_MINOR {minor}\n"
    files[f"libcudnn{major}-dev"] = {"usr/include/cudnn.h": header.encode()}
    nvidia = publish(cuda, cudnn, files)
    program = f"#!/bin/sh\necho {gcc}.0\n".encode()
    for name in (f"gcc-{gcc}", f"g++-{gcc}", "g++-7", "cmake"):
        nvidia.repositories[0].add(name, "1", with_folders({f"usr/bin/{name}": program}))
    nvidia.repositories[0].add("g++", "1", Depends="g++-7")  # too new, so another must be chosen
    others = "libc6-dev make patch unzip zip rsync git zlib1g-dev openjdk-8-jdk-headless"
    for name in (*others.split(), "libopenblas-dev", "liblapack-dev", "liblapack3"):
        nvidia.repositories[0].add(name, "1")
    nvidia.publish()
    return nvidia.server


@pytest.mark.long
@pytest.mark.parametrize(
    ("stack", "ubuntu", "cuda", "cudnn", "gcc"),
    [
        ("tf1.4-src-cu9.1", "16.04", "9.1", "7.0.5.15", "5"),
        ("torch0.4-src-cu9.0", "16.04", "9.0", "7.0.5.15", "5"),
        ("cudamat-cu6.5", "14.04", "6.5", "2.0.0", "4.8"),
    ],
)
def test_a_shipped_recipe_runs_on_stand_ins(engine, site, stack, ubuntu, cuda, cudnn, gcc):
    """The stack's real Python and packages, with made-up sources, compilers and Bazel."""
    server = publish_compilers(site(ubuntu), cuda, cudnn, gcc)
    server.files["/bazel/0.7.0/bazel-0.7.0-installer-linux-x86_64.sh"] = BAZEL_INSTALLER
    server.files["/wheel"] = wheel("tensorflow", "1.4.0")
    with Path("stackbuild.toml").open("a") as settings:
        settings.write(
            f'"https://github.com/bazelbuild/bazel/releases/download" = "{server.url}/bazel"'
        )
    shipped = load(stack).stack
    for name in shipped.source:
        commit(Path(name).absolute(), SOURCES[name])

    def attempt(env, **more):
        keys = {name: {"git": f"../{name}", "env": env} for name in shipped.source}
        Path("stacks").mkdir(exist_ok=True)
        Path("stacks/mine.yaml").write_text(json.dumps({"extends": stack, "source": keys}))
        stackbuild("lock", "mine")
        return stackbuild("build", "--no-probe", "--json", "mine", **more)

    wrong = dict.fromkeys(("CUDA_HOME", "CUDA_TOOLKIT_PATH"), "/nowhere")
    assert "build failed:\n  there is no nvcc in /nowhere/bin" in attempt(wrong, expect=1).stderr
    (result,) = json.loads(attempt({"FROM": f"{server.url}/wheel"}).stdout)
    assert read_lock(Path("stacks/mine.lock")).sources[0].gcc == gcc
    labels = engine.image(result["image"]).labels
    assert labels["org.stackbuild.network"] == ("tensorflow" if "tf" in stack else "")
    script = f"python -c 'import {shipped.package}' && ! command -v gcc bazel"
    stackbuild("run", "--gpus=none", "mine", "--", "sh", "-c", script)
    native(engine, "rmi", *result["tags"])


@pytest.mark.long
def test_a_runtime_tag_needs_no_registry_and_serves_a_stack(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = rebuild("10.0-cudnn7-runtime")
    assert {"libcublas.so.10.0 loads", "libcudnn.so.7 loads", "pip runs"} <= set(result["checked"])
    Path("s.yaml").write_text(f"framework: tensorflow==1.13.1\nbase: {result['image']}")
    stackbuild("lock", "s.yaml")
    lock = read_lock(Path("s.lock"))
    assert (lock.target.cudnn, lock.layer("cuda"), lock.layer("cudnn")) == ("7.6.5.32", (), ())
    native(engine, "rmi", result["image"], f"localhost/stackbuild-base:{lock.base.rootfs[7:23]}")
