"""A wheel's layer, held against what pip installs from the same wheel."""

import csv
import gzip
import hashlib
import io
import subprocess
import sys
import tarfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stackbuild.errors import BuildError
from stackbuild.lock.recipe import WheelScheme
from stackbuild.render.wheel_layer import WheelLayer

SCHEME = WheelScheme(
    prefix="/opt/conda",
    site_packages="/opt/conda/lib/python3.12/site-packages",
    headers="/opt/conda/include/python3.12",
)
SITE, INFO = SCHEME.site_packages[1:], "a_b-1.0.dist-info"
FILES = {
    "a_b/__init__.py": b"def main():\n    print('ran')\n",
    "a_b/empty.txt": b"",
    "a_b/tool*": b"\x7fELF" + bytes(range(256)) * 9000,
    f"a_b/{'long/' * 30}gr\xfc\xdf, dich.txt": b"x",
    "a_b-1.0.data/purelib/pure.py": b"",
    "a_b-1.0.data/platlib/plat.so": b"1",
    "a_b-1.0.data/scripts/by-python*": b"#!python\nprint(1)\n",
    "a_b-1.0.data/scripts/by-shell*": b"#!/bin/sh\necho 1\n",
    "a_b-1.0.data/headers/a.h": b"int a;",
    "a_b-1.0.data/data/share/a/b.txt": b"b",
    f"{INFO}/entry_points.txt": b"[console_scripts]\nGo = a_b:main [x]\n\n[other]\nno = a_b:no\n",
}


def wheel(folder, files, compression=zipfile.ZIP_DEFLATED):
    """A name that ends in a star is executable."""
    files = files | {
        f"{INFO}/METADATA": b"Metadata-Version: 2.1\nName: a-b\nVersion: 1.0\n",
        f"{INFO}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = io.StringIO()
    csv.writer(record).writerows((name.rstrip("*"), "sha256=given", "") for name in files)
    path = folder / "a_b-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (files | {f"{INFO}/RECORD": record.getvalue()}).items():
            entry = zipfile.ZipInfo(name.rstrip("*"))
            entry.external_attr = (0o100775 if name.endswith("*") else 0o100664) << 16
            archive.writestr(entry, content, compression)
    return path


def tar_of(path):
    layer = WheelLayer(path, path.name, SCHEME, 946684800)
    plain = b"".join(layer.plain())
    assert len(plain) == layer.size
    assert gzip.decompress(b"".join(layer.gzipped())) == plain
    return plain


def files_of(path):
    with tarfile.open(fileobj=io.BytesIO(tar_of(path))) as archive:
        assert {(one.mtime, one.uid, one.gid) for one in archive} == {(946684800, 0, 0)}
        return {
            one.name: (one.mode, archive.extractfile(one).read()) for one in archive if one.isfile()
        }


def test_it_holds_what_pip_installs(tmp_path):
    path, prefix = wheel(tmp_path, FILES), tmp_path / "opt/conda"
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-compile", "--isolated"]
    subprocess.run([*install, "--prefix", prefix, path], check=True, umask=0o022)
    version = f"python{sys.version_info[0]}.{sys.version_info[1]}"

    def in_image(file):  # a virtual environment has its headers under include/site
        name = str(file.relative_to(tmp_path)).replace("include/site/", "include/")
        return name.replace(version, "python3.12")

    theirs = {
        in_image(file): (file.stat().st_mode & 0o777, file.read_bytes())
        for file in prefix.rglob("*")
        if file.is_file() and file.name not in ("REQUESTED", "direct_url.json")
    }
    ours = files_of(path)
    assert {name: mode for name, (mode, _) in ours.items()} == {
        name: mode for name, (mode, _) in theirs.items()
    }
    unlike = {name.rpartition("/")[2] for name in ours if ours[name] != theirs[name]}
    assert unlike == {
        "INSTALLER",
        "RECORD",
        "Go",
        "by-python",
    }  # each names its installer or Python
    assert ours["opt/conda/bin/by-python"][1] == b"#!/opt/conda/bin/python\nprint(1)\n"


def test_its_commands_run_and_its_record_lists_every_file(tmp_path):
    path = wheel(tmp_path, FILES)
    with tarfile.open(fileobj=io.BytesIO(tar_of(path))) as archive:
        archive.extractall(tmp_path, filter="data")
    site = tmp_path / SITE
    command = [sys.executable, "-B", tmp_path / "opt/conda/bin/Go"]
    assert subprocess.check_output(command, env={"PYTHONPATH": site}) == b"ran\n"
    rows = csv.reader((site / INFO / "RECORD").read_text("utf-8").splitlines())
    listed = {(site / row[0]).resolve() for row in rows}
    assert listed == {file for file in (tmp_path / "opt").rglob("*") if file.is_file()}


def test_its_bytes_never_change(tmp_path):
    """A locked stack's id depends on them."""
    digest = hashlib.sha256(tar_of(wheel(tmp_path, FILES))).hexdigest()
    assert digest == "73bba234b4c3f1f5c7dd868fb389aef50e0802beede47427b6469b8109280fc6"


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.dictionaries(st.from_regex(r"p(/d[a-c]){0,3}/f[\w .-]{0,9}", fullmatch=True), st.binary()),
    st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2]),
)
def test_any_files_come_through_whatever_their_compression(tmp_path_factory, files, compression):
    found = files_of(wheel(tmp_path_factory.mktemp("wheel"), files, compression))
    assert {name: found[f"{SITE}/{name}"][1] for name in files} == files


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"../x": b""}, "not a path within"),
        ({"/etc/x": b""}, "not a path within"),
        ({"a_b/.wh.x": b""}, "not a path within"),
        ({"x": b"", "x/y": b""}, "both a file and a folder"),
        ({"a_b-1.0.data/elsewhere/x": b""}, "no known folder"),
        ({"c-1.dist-info/METADATA": b""}, "2 .dist-info folders"),
        ({f"{INFO}/entry_points.txt": b"[console_scripts]\n../x = a:b"}, "not a path within"),
        ({f"{INFO}/entry_points.txt": b"[console_scripts]\nx = a"}, "names no function"),
    ],
)
def test_a_wheel_that_pip_would_refuse_is_refused(tmp_path, files, cause):
    with pytest.raises(BuildError, match=f"a_b-1.0-py3-none-any.whl can't be installed: .*{cause}"):
        tar_of(wheel(tmp_path, files))


def test_a_file_that_fails_its_checksum_is_refused(tmp_path):
    path = wheel(tmp_path, FILES)
    with zipfile.ZipFile(path) as archive:
        checksum = archive.getinfo("a_b/tool").CRC.to_bytes(4, "little")
    path.write_bytes(path.read_bytes().replace(checksum, bytes(4)))
    with pytest.raises(BuildError, match="can't be installed"):
        tar_of(path)
