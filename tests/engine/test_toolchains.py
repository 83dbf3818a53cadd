"""The compilers of each CUDA, and a framework compiled with them."""

import json
import subprocess
import sys

import pytest

from engine.commands import build, native, run, stackbuild
from source_fixtures import SAXPY, write_files

pytestmark = pytest.mark.long


def audit(subject):
    return json.loads(stackbuild("audit", "--json", subject).stdout)


def test_cuda_11_with_debians_nvcc(folder):
    """This torch brings the runtime and cuBLAS of CUDA 11.7, and no cuRAND."""
    stack = """\
extends: torch1.13-cu11.7
base: packages
gpus: [RTX 3090]
source:
  versions: {path: versions}
probe:
  checks: ["import versions; assert versions.answer(0) == 11080"]
"""
    flags = '"-cudart=none", "-lcudart", "-lcublas", "-lcurand"'
    setup = SAXPY["setup.py"].replace("saxpy", "versions").replace('"-Ivendor"', flags)
    code = """\
#include <cublas_v2.h>
#include <cuda/std/array>
#include <curand.h>
#include <cusolverDn.h>
#include <cusparse.h>
#include <thrust/fill.h>
__global__ void fill(float *x) { thrust::fill(thrust::seq, x, x + 2, 1.0f); }
extern "C" int answer(int which) {
    int found[3] = {CUDART_VERSION};
    cublasGetProperty(MINOR_VERSION, found + 1);
    curandGetVersion(found + 2);
    return found[which];
}
"""
    files = {"setup.py": setup, "versions.cu": code}
    write_files(folder / "versions", files | {"versions/__init__.py": SAXPY["saxpy/__init__.py"]})
    write_files(folder, {"compiled-cuda11.yaml": stack})
    assert build("compiled-cuda11")["probe"]["cpu"]["status"] == "pass"
    (package,) = audit("compiled-cuda11")["compiled"]
    assert "8.6" in package["sass"] and not package["missing"]
    assert [name for name in package["needs"] if name.startswith("libcu")] == ["libcublas.so.11"]
    ask = "from versions import answer; print(answer(1), answer(2))"
    assert run("compiled-cuda11", "python", "-c", ask) == "10 10300"
    assert run("compiled-cuda11", "sh", "-c", "command -v nvcc gcc || echo neither") == "neither"


def test_devel_links_the_libraries_of_the_wheels(folder):
    code = """\
#include <cstdio>
#include <cublas_v2.h>
#include <cusolverDn.h>
int main() {
    int blas, solver;
    cublasGetProperty(MINOR_VERSION, &blas);
    cusolverGetProperty(MAJOR_VERSION, &solver);
    printf("%d %d", blas, solver);
}
"""
    stack = "extends: torch2.5-cu12.4\nbase: packages\ndevel: true\n"
    write_files(folder, {"compiled-devel.yaml": stack, "main.cu": code})
    assert build("compiled-devel")["probe"]["cpu"]["status"] == "pass"
    compile_and_run = "nvcc main.cu -lcublas -lcusolver -o /tmp/main && /tmp/main"
    assert run("compiled-devel", "sh", "-c", compile_and_run) == "4 11"
    versioned = ("-name", "libcublas.so.*", "-type", "f")  # a linker's stub has no version
    copies = run("compiled-devel", "find", "/usr", "/opt", *versioned)
    assert copies.endswith("/nvidia/cublas/lib/libcublas.so.12") and "\n" not in copies


def test_a_step_with_the_network_trusts_the_sites_ca(folder, engine):
    """The step serves itself a page, under a certificate that only `ca` vouches for."""
    setup = """\
import http.server, ssl, threading, urllib.request
from setuptools import setup

server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
server.socket = ssl.wrap_socket(server.socket, certfile="lab.pem", server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
direct.open("https://localhost:%d/setup.py" % server.server_port)
assert "PRIVATE" not in open("/run/secrets/ca").read()
setup(name="online", version="1", py_modules=["online"])
"""
    stack = "extends: tf1.13-cu10.0\nsource: {online: {path: online, network: true}}"
    files = {"online/setup.py": setup, "online/online.py": "", "compiled-online.yaml": stack}
    write_files(folder, files)
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout - -out -"
    pem = subprocess.check_output(["openssl", *request.split()], text=True)
    write_files(folder, {"online/lab.pem": pem, "stackbuild.toml": ""})
    failure = stackbuild("build", "--gpus=none", "--no-probe", "compiled-online", expect=1)
    assert "CERTIFICATE_VERIFY_FAILED" in failure.stderr
    dockerfile = stackbuild("render", "compiled-online").stdout

    write_files(folder, {"stackbuild.toml": 'ca = "online/lab.pem"'})
    image = build("compiled-online", "--no-probe")
    assert stackbuild("render", "compiled-online").stdout == dockerfile
    line = pem.splitlines()[-3]
    search = f"grep -rlF -e '{line}' /etc /opt/stackbuild /tmp /usr/local/share || echo nowhere"
    # Not through `stackbuild run`, which gives a container the site's CAs too.
    alone = ("run", "--rm", "--pull=never", "--network=none", image["image"])
    assert native(engine, *alone, "sh", "-c", search).strip() == "nowhere"
    assert line not in native(engine, "inspect", image["image"])


def test_cupy_as_the_framework(folder):
    """Its host code is not optimised here, which shortens the build. Its kernels are."""
    stack = """\
framework: cupy==13.6.0
cuda: 12.4
base: packages
gpus: [T4]
source:
  cupy:
    sdist: 13.6.0
    env: {CFLAGS: -O0, CXXFLAGS: -O0}
"""
    write_files(folder, {"compiled-cupy.yaml": stack})
    assert build("compiled-cupy")["probe"]["cpu"]["status"] == "pass"
    assert run("compiled-cupy", "sh", "-c", "command -v nvcc gcc || echo neither") == "neither"

    download = ["download", "--quiet", "--no-deps", "cupy-cuda12x==13.6.0"]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    ours, released = audit("compiled-cupy"), audit(next(folder.glob("*.whl")).name)
    assert (ours["distribution"], ours["sass"], ours["ptx"]) == ("cupy", ["7.5"], ["7.5"])
    assert set(ours["sass"]) < set(released["sass"])
    assert (ours["version"], ours["needs"]) == (released["version"], released["needs"])
    assert "can't run on" in stackbuild("audit", "compiled-cupy", "--gpu=GTX 1060", expect=1).stdout
