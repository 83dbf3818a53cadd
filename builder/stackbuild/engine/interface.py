"""What the rest of stackbuild may ask of a container engine."""

import json
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, ClassVar, Self

from stackbuild.errors import HostError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.oci.layering import NewLayer
from stackbuild.oci.tar import EPOCH

PLATFORM = "linux/amd64"
GRACE_SECONDS = 10  # between asking an attached container to stop and killing it
# What every step of stackbuild's Dockerfiles runs or adds.
STEP_COMMAND = re.compile(
    r"/bin/sh\W+/\.inputs/(layer|record)\.sh|/\.inputs/busybox\W+sh\W+/\.inputs/|"
    r"(wheel|conda)-[0-9a-f]{16}/"
)
OWNER_LABEL = "org.stackbuild.container"  # on every container that stackbuild makes: its name


@dataclass(frozen=True)
class Image:
    """An image in an engine's store."""

    handle: str  # the engine's own id for it
    size: int
    layers: tuple[str, ...]  # digests of the uncompressed layers: the same on every engine
    labels: Mapping[str, str]
    env: Mapping[str, str]
    user: str = ""
    names: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def from_inspection(cls, details: Mapping[str, Any], handle: str) -> Self:
        config = details.get("Config") or {}
        env = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
        layers = tuple(details["RootFS"].get("Layers") or ())
        return cls(
            handle,
            details["Size"],
            layers,
            config.get("Labels") or {},
            env,
            config.get("User") or "",
            tuple(details.get("RepoTags") or ()),
        )


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    read_only: bool = False

    def as_option(self) -> str:
        """For Podman and Apptainer, which read its value as a line of CSV."""
        fields = ["type=bind", f"source={self.source}", f"destination={self.target}"]
        quoted = ['"' + each.replace('"', '""') + '"' for each in fields]
        if self.read_only:
            quoted.append("ro")
        return "--mount=" + ",".join(quoted)


@dataclass(frozen=True)
class Container:
    """A container to run once and remove. The image's entrypoint is never used."""

    image: str
    command: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    # Absolute path to content. Copied in, not mounted, so that a remote engine gets them too.
    files: Mapping[str, bytes] = field(default_factory=dict)
    gpus: tuple[str, ...] = ()  # ("all",), or indexes or UUIDs
    network: str | None = "none"  # None is the engine's default
    mounts: tuple[Mount, ...] = ()
    ports: tuple[str, ...] = ()  # ADDRESS:HOST_PORT:CONTAINER_PORT
    user: tuple[int, int] | None = None
    groups: tuple[int, ...] = ()  # further ones; a rootless engine can't pass them on
    workdir: str | None = None
    shm_bytes: int | None = None
    passed: tuple[str, ...] = ()  # the caller's own variables; `env` has those that are set

    def environment(self) -> dict[str, str]:
        # Where NVIDIA's runtime is the default, the image's own `all` would bring every GPU.
        return ({} if self.gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}) | dict(self.env)


@dataclass(frozen=True)
class Outcome:
    """How a container ended. `exit_code` is None if it was killed at its time limit."""

    exit_code: int | None
    stdout: str
    stderr: str


@dataclass(frozen=True)
class BuildJob:
    context: Path
    args: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    no_cache: bool = False
    network: bool = False  # for the steps that do not turn it off themselves
    ca: Path | None = None  # certificates, for the steps that mount the secret `ca`
    epoch: int = EPOCH  # the date of the image and its layers
    stage: str | None = None  # build only this far
    cancel: threading.Event | None = None  # ends the build when it is set
    builder: str | None = None  # a buildx builder to use in place of the engine's own
    # For that builder: where in a registry it keeps its layers, and where it finds the image that
    # `args` names as BASE, since it can't see the engine's.
    cache: str | None = None
    remote_base: str | None = None
    plain_http: bool = False  # of the cache's registry


class EngineUnavailableError(HostError):
    """This machine lacks the engine, so the next one may be tried."""


class Engine(ABC):
    """An engine that has answered. Every method raises HostError when the engine fails."""

    name: ClassVar[str]  # as --engine takes it
    title: ClassVar[str]  # as `doctor` shows it
    # What to say when it is chosen for want of another. `{reasons}` is why the others were not.
    fallback_notice: ClassVar[str | None] = None

    # Capabilities. Code outside this package asks for these, and never tests an engine's name.
    command_is_process_one: ClassVar[bool] = True  # so it needs an init to pass on signals
    adds_account: ClassVar[bool] = False  # it puts the caller into /etc/passwd by itself
    caller_owns_files: ClassVar[bool] = False  # the image's files are the caller's, but read-only
    stays_in_cgroup: ClassVar[bool] = False  # so a Slurm job's GPUs keep their numbers inside
    needs_toolkit: ClassVar[bool] = True  # GPUs come through NVIDIA's container toolkit
    checks_start_up: ClassVar[bool] = False  # it enforces an image's NVIDIA_REQUIRE_CUDA

    # It can load an archive that leaves out the layers that it holds, and build on that image.
    takes_layers = False

    version: str
    command: str  # what a user types to reach the same store
    remote: bool  # containers run on another machine, so this host's GPUs and folders don't count

    @classmethod
    @abstractmethod
    def open(cls, fetcher: Fetcher) -> Self:
        """EngineUnavailableError if this machine lacks it. The fetcher is the engine's own."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None:
        """Release connections, and end any process that this object started."""

    def storage(self) -> Path | None:
        """Where it keeps images, if that is a folder of this machine."""
        return None

    @abstractmethod
    def build_obstacle(self) -> str | None:
        """Why this engine can't build and what to do instead; None if it can."""

    @abstractmethod
    def offers_gpus(self) -> bool:
        """Whether NVIDIA's container toolkit seems to be set up for this engine."""

    @abstractmethod
    def gpu_advice(self) -> str:
        """What to do when its containers can't get the GPUs, in whole sentences."""

    def publishes_ports(self) -> bool:
        """If not, a container that is run for the user shares this machine's network."""
        return True

    def run_options(self, container: Container) -> list[str] | None:
        """The user, GPUs and limits as `docker run` takes them, for another program to start the
        container with. None if the engine has no such command."""
        return None

    def pull_advice(self, reference: str) -> str:
        """How the user gets an image of someone else's into this engine."""
        return f"Fetch it first: `{self.command} pull {reference}`."

    def copy_advice(self) -> str | None:
        """How the user gets images out, where its store is one that their own tools don't see."""
        return None

    @abstractmethod
    def build(self, job: BuildJob, output: Callable[[str], None]) -> Image | None:
        """Build, leaving the image untagged. None if a step failed."""

    def build_stage(self, job: BuildJob, output: Callable[[str], None]) -> bool:
        """Build `job.stage` into the engine's cache. False if a step failed."""
        return self.build(job, output) is not None

    def configuration(self, image: Image) -> str:
        """If it `takes_layers`: a configuration, as OCI has them, that gives the same image."""
        raise NotImplementedError

    def load_layer(self, layer: NewLayer) -> None:
        """If it `takes_layers`: take in the image that has this layer on top of held ones."""
        raise NotImplementedError

    def load_configuration(self, configuration: str) -> None:
        """If it `takes_layers`: make that image of held layers. HostError if one is gone."""
        raise NotImplementedError

    def as_base(self, handle: str) -> AbstractContextManager[str]:
        """What `FROM` takes for an image that has no name. Afterwards the image may be gone."""
        return nullcontext(handle.removeprefix("sha256:"))

    @abstractmethod
    def image(self, reference: str) -> Image | None:
        """The local image of that name or id."""

    @abstractmethod
    def config_digest(self, image: Image) -> str:
        """The digest of the image's configuration, which stackbuild reports as its id."""

    @abstractmethod
    def pull(self, reference: str, *, plain_http: bool = False) -> Image:
        """Fetch an image from its registry."""

    def push(self, image: Image, reference: str, *, plain_http: bool = False) -> None:
        """Upload an image under that name, which it does not keep here."""
        raise HostError(f"{self.name} can't push images", fix="Push with Docker or Podman.")

    @abstractmethod
    def tag(self, image: Image, reference: str) -> None:
        """Give the image that name."""

    @abstractmethod
    def discard(self, image: Image) -> None:
        """Remove an image, unless it has a name or something else depends on it."""

    @abstractmethod
    def remove(self, image: Image) -> bool:
        """Remove an image with its names. False if something still depends on it."""

    def remove_leftovers(self) -> None:  # noqa: B027
        """Remove the containers that a killed stackbuild left."""

    def remove_cached_layers(self) -> None:  # noqa: B027
        """Empty the build cache of the steps of stackbuild's Dockerfiles."""

    @abstractmethod
    def read_files(self, image: str, paths: Sequence[str]) -> dict[str, bytes]:
        """The regular files at or under these paths. Runs nothing; absent paths are left out."""

    @abstractmethod
    def export(self, image: str) -> AbstractContextManager[IO[bytes]]:
        """The image's whole file system as one tar stream. Runs nothing."""

    def root_of(self, image: str) -> AbstractContextManager[Path | None]:
        """The image's file system as a folder, where this machine can see into its containers.
        It runs the image's `sleep`."""
        return nullcontext()

    @abstractmethod
    def save(self, reference: str) -> AbstractContextManager[IO[bytes]]:
        """The image, with that name, as a stream of the archive that `docker load` takes."""

    def sif_of(self, image: Image) -> Path | None:
        """The image's file, if the engine keeps it as a SIF."""
        return None

    @abstractmethod
    def load(self, archive: Path) -> None:
        """Take in the images of a Docker archive, under the names that it gives them."""

    @abstractmethod
    def capture(self, container: Container, timeout: float) -> Outcome:
        """Run a container and collect its output. HostError if it can't be started."""

    @abstractmethod
    def attach(self, container: Container) -> int:
        """Run a container on this process's standard streams, and return its exit code."""


def configuration_of(details: Mapping[str, Any], history: Sequence[Mapping[str, Any]]) -> str:
    """From what `inspect` says of an image."""
    settings = {key: value for key, value in (details.get("Config") or {}).items() if value}
    return json.dumps(
        {
            "architecture": details["Architecture"],
            "os": details["Os"],
            "created": details.get("Created"),
            "config": settings,
            "rootfs": {"type": "layers", "diff_ids": details["RootFS"]["Layers"]},
            "history": history,
        },
        sort_keys=True,
    )


def release(version: str) -> tuple[int, ...]:
    """The major and minor of a version such as `26.1.5+dfsg1`."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
