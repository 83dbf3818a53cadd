"""Machines of a lab, each with an engine and a cache of its own, and tiny images to hand round."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import pytest

from engine.commands import native, stackbuild
from labelled import labels_of
from stackbuild.audit import LABEL, Audit
from stackbuild.commands.list import list_published
from stackbuild.engine.embedded import embedded_obstacle
from stackbuild.engine.select import open_engine
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.host import shipped
from stackbuild.host.cache import Cache
from stackbuild.image.find import LOCK_IN_IMAGE, current_inputs
from stackbuild.image.records import Record, Records
from stackbuild.lock.model import Target, read_lock
from stackbuild.oci import tar
from stackbuild.oci.layout import Packed, docker_entries
from stackbuild.progress import SILENT
from stackbuild.publish import cosign
from stackbuild.publish.location import Registry
from stackbuild.publish.registry import LabRegistry
from stackbuild.render import labels
from stackbuild.settings import load_settings
from stackbuild.stack.load import load

MAIN = "tf1.13-cu10.0"
KEY_PASSWORD = {"COSIGN_PASSWORD": "for the key"}
# The framework, its version, CUDA, SASS and PTX.
OLD_TF = ("tensorflow", "1.13.1", "10.0", ("3.5", "6.0", "6.1", "7.0"), ("7.0",))
OLD_TORCH = ("pytorch", "1.4.0", "10.1", ("3.7", "6.0", "7.0", "7.5"), ())
NEW_TORCH = ("pytorch", "2.5.1", "12.4", ("5.0", "6.0", "7.0", "8.0", "9.0"), ())


@dataclass
class Machine:
    folder: Path
    env: dict

    def but(self, **env):
        return replace(self, env=self.env | {key: str(value) for key, value in env.items()})

    def run(self, *arguments, expect=0):
        return stackbuild(*arguments, env=self.env, cwd=self.folder, expect=expect)

    def ask(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    @contextmanager
    def inside(self):
        """For the Python interface, which is quicker than the command line."""
        before = Path.cwd()
        with patch.dict(os.environ, self.env):
            os.chdir(self.folder)
            try:
                yield
            finally:
                os.chdir(before)

    @contextmanager
    def engine(self):
        with self.inside(), open_engine() as opened:
            yield opened

    def check_out(self, name):
        """A copy of the main stack under that name. Returns its input hash."""
        (self.folder / "stacks").mkdir(exist_ok=True)
        for suffix in (".yaml", ".lock"):
            shutil.copy(shipped.STACKS / f"{MAIN}{suffix}", self.folder / f"stacks/{name}{suffix}")
        with self.inside():
            return current_inputs(load(name))

    def make(
        self, name, layers=("a",), kind=OLD_TF, level="probed-cpu", inputs=None, with_lock=False
    ):
        """A few bytes with the labels, tags and record that `build` would leave. It can't be run,
        so the record is the test's own; the long tests earn theirs."""
        inputs = inputs or self.check_out(name)
        framework, version, cuda, sass, ptx = kind
        target = Target(
            framework=framework, version=version, cuda=cuda, python="3.6", as_of="2020-01-01"
        )
        audit = Audit(framework, version, sass, ptx, distribution=framework, cuda=cuda)
        said = labels_of(name, target, "packages")
        said |= {labels.INPUTS: inputs, LABEL: audit.as_label()}
        with self.engine() as engine, tempfile.TemporaryDirectory() as folder:
            engine.load(
                _archive(Path(folder), f"stackbuild/{name}:{inputs}", layers, said, with_lock)
            )
            image = engine.image(f"stackbuild/{name}:{inputs}")
            engine.tag(image, f"stackbuild/{name}:latest")
            record = Record(image.handle, engine.config_digest(image))
            Records(load_settings().home).put(inputs, record)
        if level != "built":
            self.record(name, level)
        return inputs

    def record(self, name, level):
        with self.engine() as engine:
            image, records = engine.image(f"stackbuild/{name}"), Records(load_settings().home)
            inputs = image.labels[labels.INPUTS]
            record = records.get(inputs, image.handle)
            records.put(inputs, replace(record, probes={"a test": {"level": level}}))


def _archive(folder, name, layers, said, with_lock):
    """A Docker archive, so that no build is needed."""
    paths = []
    for layer in layers:
        files = {layer: hashlib.shake_128(layer.encode()).digest(4096)}
        if with_lock and not paths:
            files[LOCK_IN_IMAGE.lstrip("/")] = (shipped.STACKS / f"{MAIN}.lock").read_bytes()
        tar.write(files.items(), content := io.BytesIO())
        paths.append(folder / hashlib.sha256(content.getvalue()).hexdigest())
        paths[-1].write_bytes(content.getvalue())
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Labels": said, "Cmd": ["none"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{path.name}" for path in paths]},
        "history": [{"created_by": layer} for layer in layers],
    }
    image = Packed((f"docker.io/{name}",), json.dumps(config).encode(), tuple(paths))
    with (folder / "image.tar").open("wb") as file:
        tar.write(docker_entries([image]), file)
    return folder / "image.tar"


@contextmanager
def machine(env=None):
    """With an empty store: the embedded engine's, unless `env` names another engine."""
    if not env and (obstacle := embedded_obstacle()):
        pytest.skip(f"a second engine can't start: {obstacle}")
    ours, folder = load_settings().home, Path(tempfile.mkdtemp(prefix="lab-"))
    home = folder / "home"
    (home / "podman").mkdir(parents=True)
    Cache(home).claim(home / "podman")  # or it would pass for another program's folder
    # Downloads and Podman's programs are shared, which saves minutes. Images are not.
    for shared in (*ours.glob("store"), *(p.parent for p in ours.glob("podman/*/installed"))):
        (home / shared.relative_to(ours)).symlink_to(shared)
    own = {"STACKBUILD_HOME": home, "STACKBUILD_ENGINE": "embedded", "CUDA_VISIBLE_DEVICES": ""}
    own |= {"DOCKER_CONFIG": folder / "docker", "XDG_CONFIG_HOME": folder / "config"}
    made = Machine(folder, {}).but(**own | {"STACKBUILD_REGISTRY": "", "STACKBUILD_REQUIRE": ""})
    made = made.but(STACKBUILD_SIGNING_KEY="", STACKBUILD_PUBLIC_KEY="").but(**env or {})
    try:
        yield made
    finally:
        if not env:
            with made.engine() as engine:
                native(engine, "rmi", "--all", "--force")
            runtime = hashlib.sha256(bytes(home / "podman")).hexdigest()[:8]
            shutil.rmtree(f"/tmp/stackbuild-{os.getuid()}-{runtime}", ignore_errors=True)
        shutil.rmtree(folder, ignore_errors=True)


def revise(machine, name, revision, **how):
    """Check out another revision of the stack, and make its image."""
    machine.check_out(name)
    lock = machine.folder / f"stacks/{name}.lock"
    pinned = read_lock(lock).layers["framework"][0].sha256
    lock.write_text(lock.read_text().replace(pinned, str(revision) * 64))
    with machine.inside():
        inputs = current_inputs(load(name))
    return machine.make(name, [f"{name}-{revision}"], inputs=inputs, **how)


def latest(machine):
    with machine.inside():
        return list_published()[0].inputs


@contextmanager
def lab_registry(of):
    with Fetcher(load_settings(), SILENT) as fetcher:
        yield LabRegistry(fetcher, Registry.parse(of.env["STACKBUILD_REGISTRY"]))


def cosign_program():
    with Fetcher(load_settings(), SILENT) as fetcher:
        return cosign._find(fetcher)


def make_keys(folder, *names):
    """NAME.key and NAME.pub for each."""
    for name in names:
        command = [cosign_program(), "generate-key-pair", f"--output-key-prefix={folder / name}"]
        subprocess.run(command, env=os.environ | KEY_PASSWORD, check=True, capture_output=True)
    return folder
