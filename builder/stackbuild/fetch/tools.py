"""What stackbuild itself takes from conda-forge. `bin/pin_tools.py` writes the pins."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from stackbuild.errors import NetworkError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.members import conda_member
from stackbuild.host import shipped
from stackbuild.host.cache import sha256_of
from stackbuild.host.coroutines import result_of
from stackbuild.lazy import lazy_module
from stackbuild.lock.model import Artifact

if TYPE_CHECKING:
    import rattler
else:
    rattler = lazy_module("rattler")

PINS = shipped.DATA / "tools.json"
Tool = Literal["podman", "driver-stub", "init", "jupyterlab", "cosign"]


def pinned(tool: Tool) -> tuple[Artifact, ...]:
    return tuple(map(Artifact.model_validate, json.loads(PINS.read_bytes())[tool]))


def all_pinned() -> tuple[Artifact, ...]:
    """What building and running may need on a machine with no network."""
    return companions() + pinned("podman")


def pins_hash(tool: Tool) -> str:
    return hashlib.sha256("".join(one.sha256 for one in pinned(tool)).encode()).hexdigest()[:12]


def companions() -> tuple[Artifact, ...]:
    """What `probe` and `run` need beside an image. They are small, and travel with it."""
    return pinned("driver-stub") + pinned("init")


def fetch_companions(fetcher: Fetcher) -> tuple[Artifact, ...]:
    """Those that can be had. The image is of use without them."""
    held = []
    for package in companions():
        with suppress(NetworkError):
            fetcher.fetch(package)
            held.append(package)
    if len(held) < len(companions()):
        fetcher.reporter.notice(
            "NVIDIA's driver stub or tini can't be downloaded to go with the image, so `probe` "
            "and `run` will need the network."
        )
    return tuple(held)


def driver_stub(fetcher: Fetcher) -> bytes:
    """NVIDIA's stand-in for libcuda, which lets a framework that links the driver load."""
    (package,) = pinned("driver-stub")
    return conda_member(fetcher.fetch(package), "targets/x86_64-linux/lib/stubs/libcuda.so")


def init_program(fetcher: Fetcher) -> bytes:
    """tini. As process 1, a command would ignore Ctrl-C and leave its children unreaped."""
    (package,) = pinned("init")
    return conda_member(fetcher.fetch(package), "bin/tini")


def install_tool(tool: Tool, title: str, prefix: Path, fetcher: Fetcher) -> None:
    """Unless it is there and whole. The caller keeps other processes out of `prefix` meanwhile."""
    packages = pinned(tool)
    if _is_whole(prefix, len(packages)):
        return
    version = next(package.version for package in packages if package.name == tool)
    again = ", as the one there is damaged" if (prefix / "installed").exists() else ""
    fetcher.reporter.notice(
        f"Installing {title} {version} from conda-forge into {prefix.parent}{again}."
    )
    fetcher.fetch_all(packages)
    shutil.rmtree(prefix, ignore_errors=True)
    _link(packages, prefix, fetcher)
    (prefix / "installed").touch()


def _link(packages: Sequence[Artifact], prefix: Path, fetcher: Fetcher) -> None:
    root = prefix.parent
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        records = []
        for package in packages:
            path = Path(scratch, package.file_name)
            shutil.copyfile(fetcher.fetch(package), path)
            record = rattler.PackageRecord(
                package.name, package.version, rattler.BuildString("0"), 0, "linux-64"
            )
            records.append(rattler.RepoDataRecord(record, path.name, path.as_uri(), root.as_uri()))
        result_of(
            rattler.install(
                records,
                prefix,
                Path(scratch),
                platform=rattler.Subdir("linux-64"),
                execute_link_scripts=False,
                show_progress=False,
            )
        )


def _is_whole(prefix: Path, packages: int) -> bool:
    """By conda's own records of what it installed."""
    try:
        installed = (prefix / "installed").stat().st_mtime_ns
        records = [json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json")]
        files = (file for record in records for file in record["paths_data"]["paths"])
        return len(records) == packages and all(
            _is_as_recorded(os.path.join(prefix, file["_path"]), file, installed) for file in files
        )
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _is_as_recorded(path: str, file: dict[str, Any], installed: int) -> bool:
    """Hashing all would slow every command, so only what was written later is hashed."""
    status = os.lstat(path)
    if file["path_type"] != "hardlink":
        return True
    if status.st_mtime_ns <= installed and status.st_size == file["size_in_bytes"]:
        return True
    return bool(sha256_of(Path(path)) == file.get("sha256_in_prefix", file["sha256"]))
