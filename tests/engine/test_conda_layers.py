"""A conda package's layer, held against what micromamba installs from the same package."""

import hashlib
import os
import shutil
import subprocess
import tarfile

import pytest

from conda_packages import conda_package
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.members import conda_member
from stackbuild.host import shipped
from stackbuild.lock.model import read_lock
from stackbuild.oci import tar
from stackbuild.progress import SILENT
from stackbuild.render.conda_layer import conda_layer
from stackbuild.settings import load_settings

pytestmark = pytest.mark.usefixtures("engine")  # for its check that this is an x86-64 machine


def locked(stack, layer, name):
    lock = read_lock(shipped.STACKS / f"{stack}.lock")
    (pin,) = (one for one in lock.layer(layer) if one.name == name)
    with Fetcher(load_settings(), SILENT) as fetcher:
        return fetcher.fetch(pin), pin.file_name


def installed(package, prefix):
    program = prefix.with_name("micromamba")
    micromamba, _ = locked("tf1.13-cu10.0", "tools", "micromamba")
    program.write_bytes(conda_member(micromamba, "bin/micromamba"))
    program.chmod(0o755)
    options = ["--no-rc", "--yes", "--offline", "--safety-checks=disabled", f"--prefix={prefix}"]
    own = {"HOME": str(prefix.parent), "MAMBA_ROOT_PREFIX": str(prefix.with_name("mamba"))}
    subprocess.run([program, "create", *options, package], env=os.environ | own, check=True)
    shutil.rmtree(prefix / "conda-meta")
    (prefix / ".messages.txt").unlink(missing_ok=True)
    return listing(tar.of_folder(prefix), "")


def listing(chunks, top):
    with tarfile.open(fileobj=tar.reader(chunks), mode="r|") as archive:
        return {
            one.name.removeprefix(top): one.linkname
            or (one.mode & 0o100, hashlib.file_digest(archive.extractfile(one), "sha256").digest())
            for one in archive
            if not one.isdir()
        }


def assert_same(package, tmp_path):
    prefix = tmp_path / "prefix"
    ours = listing(conda_layer(package, package.name, str(prefix), 0), f"{prefix}/"[1:])
    assert ours and ours == installed(package, prefix)


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_a_made_up_package(tmp_path, suffix):
    assert_same(conda_package(tmp_path, suffix=suffix), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize(
    "pin",
    [
        ("tf1.13-cu10.0", "cuda", "cudatoolkit"),
        ("tf1.13-cu10.0", "cudnn", "cudnn"),
        ("mxnet1.9-cu11.2.packages", "cuda", "nccl"),
        ("ort1.32-cu13.0.packages", "cuda", "libcurand"),
    ],
    ids=lambda pin: pin[-1],
)
def test_a_real_package(tmp_path, pin):
    stored, name = locked(*pin)
    assert_same(shutil.copyfile(stored, tmp_path / name), tmp_path)
    shutil.rmtree(tmp_path)
