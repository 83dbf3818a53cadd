"""A conda package's layer. `tests/engine/test_conda_layers.py` holds it against micromamba."""

import bz2
import hashlib
import io
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conda_packages import BUILT_IN, FILES, conda_package
from stackbuild.errors import BuildError
from stackbuild.render.conda_layer import conda_layer

PREFIX = "/usr/local/cuda-10.0"


def tar_of(package):
    return b"".join(conda_layer(package, package.name, PREFIX, 946684800))


def files_of(package):
    with tarfile.open(fileobj=io.BytesIO(tar_of(package))) as archive:
        assert {(one.mtime, one.uid, one.gid) for one in archive} == {(946684800, 0, 0)}
        return {
            one.name.removeprefix(f"{PREFIX[1:]}/"): one.linkname or archive.extractfile(one).read()
            for one in archive
            if not one.isdir()
        }


def test_the_prefix_is_written_only_where_the_package_asks_for_it(tmp_path):
    found = files_of(conda_package(tmp_path))
    library = found["lib/liba.so.1"]
    assert len(library) == len(FILES["lib/liba.so.1"]) and library.endswith(b"\0rest")
    assert library.strip(b"\0").startswith(f"-L{PREFIX}/lib -I{PREFIX}\0".encode())
    changed = {"lib/liba.so.1": library, "lib/pkgconfig/a.pc": f"prefix={PREFIX}\n".encode()}
    assert found == FILES | changed


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_its_bytes_are_part_of_the_locks_format(tmp_path, suffix):
    layer = tar_of(conda_package(tmp_path, suffix=suffix))
    assert hashlib.sha256(layer).hexdigest()[:16] == "830cfc55c72af201"


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([BUILT_IN, b"\0", b"/lib", b"\xff" * (1 << 19)]), max_size=9))
def test_nothing_in_a_binary_moves(tmp_path_factory, pieces):
    before = b"".join(pieces) + b"\0"
    package = conda_package(tmp_path_factory.mktemp("a"), {"a": before}, modes={"a": "binary"})
    after, start = files_of(package)["a"], 0
    for string in before.split(b"\0")[:-1]:
        assert after[start:].partition(b"\0")[0] == string.replace(BUILT_IN, PREFIX.encode())
        start += len(string) + 1
    assert len(after) == start


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"../x": b""}, "not a path within"),
        ({"/etc/x": b""}, "not a path within"),
        ({"lib/.wh.x": b""}, "not a path within"),
        ({"lib": "/etc", "lib/x": b""}, "has lib twice"),
    ],
)
def test_a_file_that_would_land_elsewhere_is_refused(tmp_path, files, cause):
    with pytest.raises(BuildError, match=f"a-1-0.conda can't be installed: .*{cause}"):
        tar_of(conda_package(tmp_path, files))


def test_a_hard_link_follows_its_file_into_the_prefix(tmp_path):
    link = tarfile.TarInfo("lib/same")
    link.type, link.linkname = tarfile.LNKTYPE, "bin/a"
    package = conda_package(tmp_path, suffix=".tar.bz2")
    package.write_bytes(bz2.compress(link.tobuf()) + package.read_bytes())
    assert files_of(package)["lib/same"] == f"{PREFIX[1:]}/bin/a"


def test_a_package_that_ends_early_is_refused(tmp_path):
    package = conda_package(tmp_path, suffix=".tar.bz2")
    package.write_bytes(package.read_bytes()[:-40])
    with pytest.raises(BuildError, match=r"a-1-0\.tar\.bz2 can't be installed"):
        tar_of(package)
