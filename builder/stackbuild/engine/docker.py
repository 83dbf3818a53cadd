"""Docker: buildx to build, since the SDK has only the old builder, and the SDK for the rest."""

import json
import os
import posixpath
import shutil
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Self, cast

import docker
import docker.errors
import docker.types
from docker.models.containers import Container as DockerContainer

from stackbuild.engine import leftovers, rootfs
from stackbuild.engine.docker_client import FAILURES, asking, connect, transfer
from stackbuild.engine.docker_endpoint import Endpoint, find_endpoint, is_configured
from stackbuild.engine.interface import (
    GRACE_SECONDS,
    OWNER_LABEL,
    PLATFORM,
    STEP_COMMAND,
    BuildJob,
    Container,
    Engine,
    EngineUnavailableError,
    Image,
    Outcome,
    configuration_of,
    release,
)
from stackbuild.errors import HostError, NetworkError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.host import process
from stackbuild.oci import layering, tar

_WAY_OUT = (
    "Or build with `--engine embedded`, and copy the image over with the `save | docker load` "
    "line that `stackbuild doctor --engine embedded` prints."
)

_PASSING = "stackbuild-stage"  # the repository of names that last for one build
_START_SECONDS = 600  # a builder may first pull its own image


class Docker(Engine):
    name = "docker"
    title = "docker"
    command = "docker"
    checks_start_up = True  # in its hook; Podman's CDI and Apptainer pass over the variable

    @classmethod
    def open(cls, fetcher: Fetcher) -> Self:
        try:
            engine = cls(find_endpoint())
            if engine._is_podman:
                engine.close()
                raise HostError(
                    "Docker's socket is served by Podman, which can drop a GPU request made "
                    "that way",
                    fix="Use `--engine podman`, with CONTAINER_HOST if it is on another machine.",
                )
        except HostError as error:
            if is_configured():
                raise
            raise EngineUnavailableError(error.message, fix=error.fix) from None
        return engine

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        with asking("be reached"):
            self._client = connect(endpoint)
            version = self._client.version()
            self._info: dict[str, Any] = self._client.info()
        self._client.api.timeout = 3600  # loading or exporting gigabytes
        self.version = version["Version"]
        self._is_podman = any("Podman" in part["Name"] for part in version.get("Components", ()))
        local = ("http+docker://localhost", "http+docker://localnpipe", "//localhost:", "//127.")
        self.remote = not any(start in self._client.api.base_url for start in local)
        self._containerd = "containerd" in json.dumps(self._info.get("DriverStatus"))
        self._digests: dict[str, str] = {}
        # The containerd store would take the archive's empty files for the layers themselves.
        self.takes_layers = not self._containerd

    def close(self) -> None:
        self._client.close()

    def storage(self) -> Path | None:
        return None if self.remote else Path(self._info["DockerRootDir"])

    def build_obstacle(self) -> str | None:
        if release(self.version) < (24, 0):
            return (
                f"Docker {self.version} can probe and run, but its BuildKit is too old to build "
                f"reproducibly. Upgrade to Docker 24 or later. {_WAY_OUT}"
            )
        if not shutil.which("docker") or process.ask(["docker", "buildx", "version"]).returncode:
            return f"Building needs the `docker` command and its buildx plugin. {_WAY_OUT}"
        return None

    def offers_gpus(self) -> bool:
        devices = json.dumps(self._info.get("DiscoveredDevices"))
        return (
            "nvidia" in self._info.get("Runtimes", ())
            or "nvidia.com/gpu" in devices
            or (not self.remote and bool(shutil.which("nvidia-container-runtime-hook")))
        )

    def gpu_advice(self) -> str:
        if sys.platform == "win32" and not self.remote:
            return "Turn on Docker Desktop's WSL 2 engine."
        return (
            "Install nvidia-container-toolkit, then run "
            "`sudo nvidia-ctk runtime configure --runtime=docker` and restart Docker."
        )

    def build(self, job: BuildJob, output: Callable[[str], None]) -> Image | None:
        if job.builder:
            require_builder(job.builder)
        with tempfile.TemporaryDirectory() as scratch:
            id_file, metadata = Path(scratch, "id"), Path(scratch, "metadata")
            if not self._buildx(job, output, f"--iidfile={id_file}", f"--metadata-file={metadata}"):
                return None
            digests = json.loads(metadata.read_text())
            # The containerd store knows an image by its manifest, the classic one by its config.
            handles = (digests.get("containerimage.digest"), id_file.read_text().strip())
        image = next(filter(None, (self.image(handle) for handle in handles if handle)), None)
        if not image:
            raise HostError("Docker built the image, but it is not in the daemon's store")
        if config := digests.get("containerimage.config.digest"):
            self._digests[image.handle] = config
        return image

    def build_stage(self, job: BuildJob, output: Callable[[str], None]) -> bool:
        return self._buildx(job, output, "--output=type=cacheonly")

    def configuration(self, image: Image) -> str:
        with asking(f"look up {image.handle}"):
            found = self._client.images.get(image.handle)
            details, entries = found.attrs, found.history()[::-1]
        # Docker does not say which entries made a layer. Those that have a size did.
        history = [
            {
                "created": datetime.fromtimestamp(max(entry["Created"], 0), UTC).isoformat(),
                "created_by": entry["CreatedBy"],
                "empty_layer": not entry["Size"],
            }
            for entry in entries
        ]
        untold = len(image.layers) - sum(bool(entry["Size"]) for entry in entries)
        return configuration_of(details, history + [{"created": details["Created"]}] * untold)

    def load_layer(self, layer: layering.NewLayer) -> None:
        self._load_chunks(layering.archive(layer))

    def load_configuration(self, configuration: str) -> None:
        self._load_chunks(layering.empty_archive(configuration))

    def _load_chunks(self, archive: Iterator[bytes]) -> None:
        with asking("load a layer"):
            self._client.images.load(cast(IO[bytes], archive))  # it sends any chunks as they come

    @contextmanager
    def as_base(self, handle: str) -> Iterator[str]:
        mark = leftovers.new_mark()
        with asking(f"tag {handle}"):
            self._client.api.tag(handle, _PASSING, mark)
        try:
            yield f"{_PASSING}:{mark}"
        finally:
            with suppress(*FAILURES):
                self._client.api.remove_image(f"{_PASSING}:{mark}", noprune=True)

    def _buildx(self, job: BuildJob, output: Callable[[str], None], *options: str) -> bool:
        command = [*buildx_command(job, self._containerd), *options, str(job.context)]
        if code := process.follow(command, buildx_environment(), output, job.cancel):
            with asking("finish the build"):
                self._client.ping()
        return not code

    def image(self, reference: str) -> Image | None:
        with asking(f"look up {reference}"):
            try:
                details = self._client.images.get(reference).attrs
            except docker.errors.APIError as error:
                if error.is_client_error():
                    return None
                raise
        return Image.from_inspection(details, details["Id"])

    def config_digest(self, image: Image) -> str:
        if not self._containerd:
            return image.handle
        if image.handle not in self._digests:
            with asking("save the image"):
                stream = tar.reader(self._client.api.get_image(image.handle))
                with tarfile.open(fileobj=stream, mode="r|") as archive:
                    for entry in archive:
                        if entry.name == "manifest.json" and (file := archive.extractfile(entry)):
                            config = posixpath.basename(json.load(file)[0]["Config"])
                            self._digests[image.handle] = f"sha256:{config}"
        return self._digests[image.handle]

    def pull(self, reference: str, *, plain_http: bool = False) -> Image:
        transfer(self._endpoint, "pull", reference, platform=PLATFORM)
        if not (image := self.image(reference)):
            raise NetworkError(f"Docker pulled {reference}, but it is not in the daemon's store")
        return image

    def push(self, image: Image, reference: str, *, plain_http: bool = False) -> None:
        # Taking away an image's only name would remove the image.
        with asking(f"look up {image.handle}"):
            names = set(self._client.images.get(image.handle).tags)
        self.tag(image, reference)
        try:
            transfer(self._endpoint, "push", reference)
        finally:
            if names - {reference}:
                with suppress(*FAILURES):
                    self._client.api.remove_image(reference, noprune=True)

    def tag(self, image: Image, reference: str) -> None:
        repository, _, tag = reference.rpartition(":")
        with asking(f"tag {reference}"):
            self._client.api.tag(image.handle, repository, tag)

    def discard(self, image: Image) -> None:
        with suppress(*FAILURES):
            if not self._client.images.get(image.handle).tags:
                self._client.api.remove_image(image.handle, noprune=True)

    def remove(self, image: Image) -> bool:
        with suppress(*FAILURES):
            if any(one["ImageID"] == image.handle for one in self._client.api.containers(all=True)):
                return False
            for name in (*image.names, image.handle):  # a pulled one outlives its tags
                self._client.api.remove_image(name)
        return self.image(image.handle) is None

    def remove_leftovers(self) -> None:
        with asking("remove containers"):
            for one in self._client.api.containers(all=True, filters={"label": OWNER_LABEL}):
                name = one["Names"][0].lstrip("/")
                if leftovers.is_left_over(name, one["Labels"][OWNER_LABEL], one["State"]):
                    with suppress(docker.errors.NotFound):
                        self._client.api.remove_container(one["Id"], v=True, force=True)
            for one in self._client.api.images(_PASSING):
                for name in one["RepoTags"]:
                    if leftovers.is_orphan(name.removeprefix(f"{_PASSING}:")):
                        with suppress(*FAILURES):
                            self._client.api.remove_image(name, noprune=True)

    def remove_cached_layers(self) -> None:
        with asking("prune its build cache"):
            ours = [
                entry["ID"]
                for entry in self._client.df().get("BuildCache") or ()
                if STEP_COMMAND.search(entry["Description"])
            ]
            # A step goes only after those that were built on it.
            prune: Any = self._client.api.prune_builds
            while sum(bool(prune({"id": one}, all=True)["CachesDeleted"]) for one in ours):
                pass

    def read_files(self, image: str, paths: Sequence[str]) -> dict[str, bytes]:
        files: dict[str, bytes] = {}
        with self._created(Container(image, ("true",))) as created:
            for path in paths:
                with suppress(docker.errors.NotFound):
                    chunks, _ = created.get_archive(path)
                    files |= tar.unpack(tar.reader(chunks), path)
        return files

    @contextmanager
    def export(self, image: str) -> Iterator[IO[bytes]]:
        with self._created(Container(image, ("true",))) as created:
            yield tar.reader(cast(Iterator[bytes], created.export()))

    @contextmanager
    def root_of(self, image: str) -> Iterator[Path | None]:
        if self.remote or sys.platform != "linux":
            yield None
            return
        marker = rootfs.marker()
        sleeper = replace(rootfs.sleeper(image, marker), user=(os.getuid(), os.getgid()))
        with self._created(sleeper) as created:
            with suppress(*FAILURES):
                created.start()
            created.reload()
            yield rootfs.root(created.attrs["State"]["Pid"], marker)

    @contextmanager
    def save(self, reference: str) -> Iterator[IO[bytes]]:
        with asking(f"save {reference}"):
            yield tar.reader(self._client.api.get_image(reference))

    def load(self, archive: Path) -> None:
        with asking(f"load {archive}"), archive.open("rb") as file:
            self._client.images.load(file)

    def capture(self, container: Container, timeout: float) -> Outcome:
        with self._created(container) as created:
            created.start()
            deadline = time.monotonic() + timeout
            while created.status in ("created", "running") and time.monotonic() < deadline:
                time.sleep(0.1)
                created.reload()
            code = (
                None
                if created.status in ("created", "running")
                else created.attrs["State"]["ExitCode"]
            )
            stdout = created.logs(stdout=True, stderr=False).decode(errors="replace")
            stderr = created.logs(stdout=False, stderr=True).decode(errors="replace")
            return Outcome(code, stdout, stderr)

    def attach(self, container: Container) -> int:
        if not shutil.which("docker"):
            raise HostError("running a container needs the `docker` command, which is not on PATH")
        with self._created(container, attached=True) as created:
            code = process.foreground(
                ["docker", "start", "--attach", "--interactive", created.id or ""],
                stop=lambda: created.stop(timeout=GRACE_SECONDS),
            )
            created.reload()
            state = created.attrs["State"]
            if state["Error"]:
                raise HostError(f"the container did not start: {state['Error']}")
            return int(state["ExitCode"]) if created.status != "running" else code

    @contextmanager
    def _created(
        self, container: Container, *, attached: bool = False
    ) -> Iterator[DockerContainer]:
        name = leftovers.container_name(is_users=attached)
        with asking("run the container"):
            try:
                created = self._client.containers.create(
                    container.image,
                    list(container.command[1:]),
                    name=name,
                    labels={OWNER_LABEL: name},
                    stdin_open=attached,
                    tty=attached and process.at_terminal(),
                    **self._options(container),
                )
                if container.files:
                    created.put_archive("/", tar.pack(container.files))
                yield created
            finally:
                with suppress(*FAILURES):
                    self._client.api.remove_container(name, v=True, force=True)

    def run_options(self, container: Container) -> list[str]:
        made, options = self._options(container), []
        if "user" in made:
            options += [f"--user={made['user']}", *(f"--group-add={n}" for n in made["group_add"])]
        if container.gpus == ("all",):
            options.append("--gpus=all")
        elif container.gpus:  # the value is a line of CSV
            options.append(f'--gpus="device={",".join(container.gpus)}"')
        return options

    def _options(self, container: Container) -> dict[str, Any]:
        ports: dict[str, list[tuple[str, int]]] = {}
        for port in container.ports:
            address, outer, inner = port.rsplit(":", 2)
            ports.setdefault(inner, []).append((address, int(outer)))
        options: dict[str, Any] = {
            "entrypoint": list(container.command[:1]),
            "environment": container.environment(),
            "network_mode": container.network,
            "ports": ports,
            "working_dir": container.workdir,
            "shm_size": container.shm_bytes,
            # The daemon's own log driver may be one that can't be read back.
            "log_config": {"type": "json-file", "config": {}},
            "mounts": [
                docker.types.Mount(m.target, str(m.source), "bind", read_only=m.read_only)
                for m in container.mounts
            ],
        }
        # Under rootless Docker it is the container's root that owns the caller's files.
        if container.user and "name=rootless" not in (self._info.get("SecurityOptions") or ()):
            options["user"] = "{}:{}".format(*container.user)
            options["group_add"] = list(map(str, container.groups))
        if container.gpus:
            which: dict[str, Any] = (
                {"count": -1} if container.gpus == ("all",) else {"device_ids": [*container.gpus]}
            )
            options["device_requests"] = [
                docker.types.DeviceRequest(capabilities=[["gpu"]], **which)
            ]
        return options


def buildx_command(job: BuildJob, containerd_store: bool) -> list[str]:
    """All but the context."""
    args = {"SOURCE_DATE_EPOCH": str(job.epoch), **job.args}
    if job.builder:
        words = ["docker", "buildx", "build", f"--builder={job.builder}", *_cache(job), "--load"]
        args |= {"BASE": job.remote_base} if job.remote_base else {}
    elif job.stage:
        words = ["docker", "build", f"--target={job.stage}"]
    else:
        # Unlike `docker buildx build`, this uses the daemon's own builder and so its images.
        words = ["docker", "build"]
        if containerd_store:  # which gzips each layer: at the default level, slower than the build
            words.append("--output=type=image,compression-level=1")
    words += ["--progress=plain", "--provenance=false", f"--platform={PLATFORM}"]
    words += [f"--network={'default' if job.network else 'none'}"]
    if job.ca:
        words.append(f"--secret=id=ca,src={job.ca}")
    if job.no_cache:
        words.append("--no-cache")
    words += [f"--build-arg={key}={value}" for key, value in args.items()]
    return words + [f"--label={key}={value}" for key, value in job.labels.items()]


def buildx_environment() -> dict[str, str]:
    env = {key: value for key, value in os.environ.items() if key != "BUILDX_BUILDER"}
    return env | {"DOCKER_BUILDKIT": "1", "BUILDX_GIT_INFO": "0", "BUILDX_GIT_LABELS": "0"}


def require_builder(name: str) -> None:
    """So that a builder that is missing or down is not taken for a failed step."""
    inspect = ["docker", "buildx", "inspect", "--bootstrap", f"--builder={name}"]
    done = process.ask(inspect, _START_SECONDS)
    faults = [line for line in done.stdout.splitlines() if line.startswith("Error:")]
    if done.returncode or faults:
        cause = " ".join((faults or done.stderr.strip().splitlines() or [""])[-1].split())
        raise HostError(f"the builder {name} can't be used: {cause}", fix="See `docker buildx ls`.")


def _cache(job: BuildJob) -> list[str]:
    if not job.cache:
        return []
    place = f"type=registry,ref={job.cache}"
    if job.plain_http:
        place += ",registry.insecure=true"
    # mode=max keeps the stages that compile too. As an image, it suits every registry. And someone
    # who may only read the cache should still get a build.
    kept = "mode=max,image-manifest=true,oci-mediatypes=true,ignore-error=true"
    writing = f"--cache-to={place},{kept}"
    return [writing] if job.no_cache else [f"--cache-from={place}", writing]
