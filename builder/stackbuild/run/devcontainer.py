"""The container that `run` would start, as a devcontainer.json for an editor to start.

The format has no way to copy files in. So those that `run` adds, such as the caller's line in
/etc/passwd, are kept in the cache and mounted. The result is therefore for one user and machine.
"""

import csv
import hashlib
import io
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stackbuild.credentials import holds_credential
from stackbuild.engine.interface import Container, Engine, Mount
from stackbuild.errors import InputError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.tools import driver_stub
from stackbuild.host.cache import Cache
from stackbuild.host.files import Output, write_atomically
from stackbuild.host.text import escaped, joined
from stackbuild.image.find import Found
from stackbuild.render import labels
from stackbuild.run.container import WORKSPACE, workspace_of
from stackbuild.run.editable import PYTHON

FOLDER, FILE = ".devcontainer", "devcontainer.json"
# The loader looks here last, so a real driver wins if the engine brings one.
_LAST_RESORT = "/usr/lib/libcuda.so.1"
_ASKS_FOR_THE_HOST = re.compile(r'"(mounts|privileged|capAdd|securityOpt)"|\$\{|\\u')


def destination(path: Path) -> tuple[Path, Path]:
    """The file to write, and the folder that an editor opens with it."""
    if path.is_dir() or path.name == FOLDER:
        path = path / FILE if path.name == FOLDER else path / FOLDER / FILE
    # The specification's places: .devcontainer.json, and .devcontainer/ with one folder or none.
    marks = (
        one for one in (path, *path.absolute().parents[:2]) if one.name in (FOLDER, f".{FILE}")
    )
    return path, next((mark.parent for mark in marks), Path()).resolve()


def output_at(path: Path, cache: Cache, force: bool) -> Output:
    """An earlier export is replaced as long as nobody has edited it."""
    copy = _kept(path, cache) / FILE
    return Output(
        path,
        is_ours=lambda held: copy.is_file() and held.read_bytes() == copy.read_bytes(),
        force=force,
        refusal="exists, and is not as stackbuild wrote it",
        fix=f"To keep both, pass `-o {FOLDER}/stackbuild/{FILE}`. To replace it, pass --force.",
    )


def write_devcontainer(
    container: Container, found: Found, output: Output, engine: Engine, fetcher: Fetcher
) -> None:
    if _ASKS_FOR_THE_HOST.search(found.image.labels.get("devcontainer.metadata", "")):
        raise InputError(
            "the image's label `devcontainer.metadata` asks an editor for mounts, variables or "
            "privileges of this machine, which no agreement covers"
        )
    if (options := engine.run_options(container)) is None or engine.remote:
        raise InputError("a dev container needs Docker or Podman on this machine")
    kept = _kept(output.path, fetcher.cache)
    kept.mkdir(mode=0o700, exist_ok=True)
    files = {**container.files, **({} if container.gpus else {_LAST_RESORT: driver_stub(fetcher)})}
    container = replace(container, mounts=(*container.mounts, *_as_mounts(files, kept)))
    env = {name: value for name, value in container.env.items() if name not in container.passed}
    if secret := [name for name, value in env.items() if holds_credential(value)]:
        fetcher.reporter.notice(f"Left out {joined(secret, 'and')}, for the login in it.")
    container = replace(container, env={k: v for k, v in env.items() if k not in secret})
    text = json.dumps(_document(container, found, options, engine), indent=2) + "\n"
    if line := next((line for line in text.splitlines() if "${" in line), None):
        message = f"an editor would fill in the ${{...}} of {line.strip()}"
        raise InputError(escaped(message), fix="Rename it.")
    output.write(text.encode())
    if engine.command != "docker":
        fetcher.reporter.notice(
            f"The image is in {engine.title}. Give {engine.command} as `--docker-path`, or in VS "
            "Code as `dev.containers.dockerPath`."
        )
    write_atomically(kept / FILE, text.encode())


def _document(
    container: Container, found: Found, options: list[str], engine: Engine
) -> dict[str, Any]:
    # With no GPU to name, the editor may add one later. It knows only Docker's way to ask about
    # them, and gives up on an engine that does not understand the question.
    with_gpus = engine.run_options(replace(container, gpus=("all",))) or ()
    is_optional = not container.gpus and "--gpus=all" in with_gpus
    workspace = workspace_of(container)
    user = next((one.partition("=")[2] for one in options if one.startswith("--user=")), "root")
    arguments = [one for one in options if not one.startswith("--user=")]
    arguments.append(f"--shm-size={container.shm_bytes}")
    if container.network:
        arguments.append(f"--network={container.network}")
    # With a name alone, the engine takes the value from the editor, and it is on no command line.
    arguments += [f"--env={name}" for name in container.passed]
    document: dict[str, Any] = {
        "name": found.image.labels.get(labels.TITLE, found.reference),
        "image": found.reference,
        "hostRequirements": {"gpu": "optional"} if is_optional else {},
        "runArgs": arguments,
        "containerUser": user,
        "remoteUser": user,
        "updateRemoteUserUID": False,
        "workspaceMount": _mount_text(workspace),
        "workspaceFolder": WORKSPACE,
        "mounts": [_mount_text(mount) for mount in container.mounts if mount != workspace],
        "appPort": list(container.ports),
        "containerEnv": dict(container.env),
        "userEnvProbe": "none",  # a login shell would reset PATH
    }
    if labels.INPUTS in found.image.labels:
        settings = {"python.defaultInterpreterPath": PYTHON}
        editor = {"extensions": ["ms-python.python"], "settings": settings}
        document["customizations"] = {"vscode": editor}
    return {key: value for key, value in document.items() if value not in ({}, [])}


def _kept(path: Path, cache: Cache) -> Path:
    return cache.entry("devcontainers", hashlib.sha256(bytes(path.resolve())).hexdigest()[:16])


def _as_mounts(files: Mapping[str, bytes], kept: Path) -> list[Mount]:
    """By content, so that a container that is still running keeps the files that it has."""
    mounts = []
    for target, content in files.items():
        source = kept / hashlib.sha256(content).hexdigest()[:16]
        write_atomically(source, content, mode=0o755 if content.startswith(b"#!") else 0o644)
        mounts.append(Mount(source, target, read_only=True))
    return mounts


def _mount_text(mount: Mount) -> str:
    """Engines read it as a line of CSV."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    if mount.read_only:
        fields.append("readonly")
    csv.writer(text := io.StringIO()).writerow(fields)
    return text.getvalue().removesuffix("\r\n")
