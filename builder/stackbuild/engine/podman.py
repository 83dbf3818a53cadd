"""Podman, through its command line: its Docker-compatible API can drop a GPU request silently."""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

from stackbuild.engine import cdi, leftovers, rootfs, stalls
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
from stackbuild.fetch.logins import registry_certificates, usable_login
from stackbuild.host import process
from stackbuild.oci import layering, tar
from stackbuild.oci.references import Reference

if sys.platform == "linux":
    import resource


class Podman(Engine):
    name = "podman"
    title = "podman"

    @classmethod
    def open(cls, fetcher: Fetcher) -> Self:
        if not shutil.which("podman"):
            raise EngineUnavailableError("`podman` is not on PATH")
        try:
            return cls("podman", fetcher)
        except HostError as error:
            raise EngineUnavailableError(error.message, fix=error.fix) from None

    def __init__(self, executable: str, fetcher: Fetcher) -> None:
        self._executable, self._fetcher = executable, fetcher
        self.command = shlex.quote(executable)
        versions = self._versions()
        self._service = "Server" in versions
        self.version = versions["Server" if self._service else "Client"]["Version"]
        # On macOS and Windows the service is a local virtual machine that shares our folders.
        self.remote = self._service and sys.platform == "linux"
        self.takes_layers = not self._service

    def _versions(self) -> Any:
        try:
            done = stalls.run_while_moving([self._executable, "version", "--format=json"])
        except subprocess.TimeoutExpired as late:
            raise HostError(f"Podman gave no answer in {late.timeout:g} s") from None
        if done.returncode:
            raise HostError(f"`podman version` failed: {_last_words(done.stderr)}")
        return json.loads(done.stdout)

    @cached_property
    def _info(self) -> Any:
        """Late, since Podman asks the package manager about each of its parts to answer."""
        return json.loads(self._call("info", "--format=json"))

    @property
    def _rootless(self) -> bool:
        return bool(self._info["host"]["security"]["rootless"])

    def storage(self) -> Path | None:
        return None if self._service else Path(self._info["store"]["graphRoot"])

    def close(self) -> None:
        """Each call is a process that has ended."""

    def build_obstacle(self) -> str | None:
        if release(self.version) < (4, 5):
            return (
                f"Podman {self.version} can't build with the network off for each step; that "
                "takes 4.5. Upgrade it, or use `--engine embedded`."
            )
        return None

    def offers_gpus(self) -> bool:
        return not self._service and cdi.has_gpus(self.version)

    def gpu_advice(self) -> str:
        if self._service:
            return (
                "Set up nvidia-container-toolkit and its CDI file on the machine that runs Podman."
            )
        return cdi.advice(self.version)

    def build(self, job: BuildJob, output: Callable[[str], None]) -> Image | None:
        if job.builder:
            raise HostError("a buildx builder takes Docker", fix="Pass `--engine docker`.")
        command = [self._executable, *build_arguments(job, self.version), *self._limits()]
        env, mark = build_environment(), leftovers.new_mark()
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as afterwards:
            id_file = Path(scratch, "id")
            if not self._service:
                command.append(leftovers.build_option(mark))
                # Its bind mounts and half-written layers then lie where they can be found.
                own = leftovers.make_folder(self._temporary(), mark, mode=0o711)
                env["TMPDIR"] = str(own)
                afterwards.callback(leftovers.remove_folders, own.parent, mark.__eq__)
                afterwards.callback(self._remove_working, mark.__eq__)
            command += [f"--iidfile={id_file}", str(job.context)]
            if process.follow(command, env, output, job.cancel):
                return None
            return self.image(id_file.read_text().strip())

    def configuration(self, image: Image) -> str:
        details = json.loads(self._call("image", "inspect", image.handle))[0]
        return configuration_of(details, details["History"])

    def load_layer(self, layer: layering.NewLayer) -> None:
        with leftovers.temporary_folder(self._temporary()) as folder:
            file = layering.write_folder(layer, folder)
            with self._loading("dir:.", folder) as loading:
                # Podman unpacks a copy, so ours can give up its space. It has ours open.
                while loading.poll() is None and not _has_copy(folder, file.stat().st_size):
                    time.sleep(0.05)
                os.truncate(file, 0)

    def load_configuration(self, configuration: str) -> None:
        with leftovers.temporary_folder(self._temporary()) as folder:
            (folder / "image.tar").write_bytes(b"".join(layering.empty_archive(configuration)))
            with self._loading("docker-archive:image.tar", folder):
                pass

    @contextmanager
    def _loading(self, source: str, folder: Path) -> Iterator[subprocess.Popen[bytes]]:
        command, log = [self._executable, "pull", "--quiet", source], folder / "log"
        env = os.environ | {"TMPDIR": str(folder)}
        with (
            log.open("wb") as said,
            subprocess.Popen(command, cwd=folder, env=env, stdout=said, stderr=said) as loading,
        ):
            yield loading
        if loading.returncode:
            raise HostError(f"Podman could not load a layer: {_last_words(log.read_bytes())}")

    def _temporary(self) -> Path:
        return Path(self._info["store"].get("imageCopyTmpDir") or "/var/tmp")

    def _remove_working(self, wanted: Callable[[str], bool]) -> None:
        with suppress(HostError):
            storage = self.storage()
            if storage and (left := leftovers.working_containers(storage, wanted)):
                self._run("rm", "--force", *left)

    def image(self, reference: str) -> Image | None:
        done = self._run("image", "inspect", "--", reference)
        if done.returncode:
            self._call("images", "--quiet")  # raises if it is the engine that failed
            return None
        details = json.loads(done.stdout)[0]
        return Image.from_inspection(details, "sha256:" + details["Id"])

    def config_digest(self, image: Image) -> str:
        return image.handle

    def pull(self, reference: str, *, plain_http: bool = False) -> Image:
        with self._access(reference, plain_http) as access:
            said = self._transfer("pull", reference, f"--platform={PLATFORM}", *access, "--")
        if not (image := self.image(said.split()[-1])):
            raise NetworkError(f"Podman pulled {reference}, but it is not in the store")
        return image

    def push(self, image: Image, reference: str, *, plain_http: bool = False) -> None:
        with self._access(reference, plain_http) as access:
            self._transfer("push", reference, *access, "--", image.handle)

    def _transfer(self, verb: str, reference: str, *arguments: str) -> str:
        command = [verb, "--quiet", *arguments, reference]
        try:
            if self._service:  # which does the work, out of our sight
                done = self._run(*command)
            else:
                done = stalls.run_while_moving([self._executable, *command])
        except subprocess.TimeoutExpired as late:
            raise stalls.stalled_transfer(verb, reference, late.timeout) from None
        if done.returncode:
            raise NetworkError(f"can't {verb} {reference}: {_last_words(done.stderr)}")
        return _text(done.stdout)

    def tag(self, image: Image, reference: str) -> None:
        # As Docker names it, so that the tag survives `podman save | docker load`.
        self._call("tag", image.handle, str(Reference.parse(reference)))

    def discard(self, image: Image) -> None:
        if (
            self._call("image", "inspect", "--format={{len .RepoTags}}", image.handle).strip()
            == b"0"
        ):
            self._run("rmi", "--no-prune", image.handle)

    def remove(self, image: Image) -> bool:
        users = self._call("ps", "--all", "--no-trunc", "--format={{.ImageID}}").decode()
        if image.handle.removeprefix("sha256:") in users:
            return False
        # A pulled image also has its digest for a name, which would keep it.
        if not image.names or not self._run("rmi", "--", *image.names).returncode:
            self._run("rmi", image.handle)
        return self.image(image.handle) is None

    def remove_leftovers(self) -> None:
        labelled = self._call("ps", "--all", "--format=json", f"--filter=label={OWNER_LABEL}")
        for one in json.loads(labelled):
            if leftovers.is_left_over(one["Names"][0], one["Labels"][OWNER_LABEL], one["State"]):
                self._run("rm", "--force", "--volumes", "--time=0", one["Id"])
        if not self._service:
            self._remove_working(leftovers.is_orphan)
            leftovers.remove_folders(self._temporary(), leftovers.is_orphan)

    def remove_cached_layers(self) -> None:
        # Podman's cache is images without names. Removing the last of a chain takes the rest.
        for handle in self._call("images", "--quiet", "--filter=dangling=true").decode().split():
            history = self._run("image", "inspect", "--format={{json .History}}", handle).stdout
            if any(
                STEP_COMMAND.search(step.get("created_by", ""))
                for step in (json.loads(history or "[]") or [])[-1:]
            ):
                self._run("rmi", handle)

    def read_files(self, image: str, paths: Sequence[str]) -> dict[str, bytes]:
        files: dict[str, bytes] = {}
        with self._created(Container(image, ("true",))) as name:
            for path in paths:
                done = self._run("cp", f"{name}:{path}", "-")
                if not done.returncode:
                    files |= tar.unpack(io.BytesIO(done.stdout), path)
        return files

    @contextmanager
    def export(self, image: str) -> Iterator[IO[bytes]]:
        with (
            self._created(Container(image, ("true",))) as name,
            self._streamed("export", name) as stream,
        ):
            yield stream

    @contextmanager
    def root_of(self, image: str) -> Iterator[Path | None]:
        if self._service or sys.platform != "linux":
            yield None
            return
        marker = rootfs.marker()
        with self._created(rootfs.sleeper(image, marker)) as name:
            self._run("start", name)
            pid = self._call("container", "inspect", "--format={{.State.Pid}}", name)
            yield rootfs.root(int(pid), marker)

    def save(self, reference: str) -> AbstractContextManager[IO[bytes]]:
        return self._streamed("save", "--quiet", "--format=docker-archive", "--", reference)

    def load(self, archive: Path) -> None:
        self._call("load", "--quiet", f"--input={archive}")

    def capture(self, container: Container, timeout: float) -> Outcome:
        with self._created(container) as name:
            try:
                done = self._run("start", "--attach", name, timeout=timeout)
            except subprocess.TimeoutExpired as late:
                return Outcome(None, _text(late.stdout), _text(late.stderr))
            if done.returncode == 125:
                raise HostError(f"the container did not start: {_last_words(done.stderr)}")
            return Outcome(done.returncode, _text(done.stdout), _text(done.stderr))

    def attach(self, container: Container) -> int:
        terminal = ["--tty"] if process.at_terminal() else []
        with self._created(container, "--interactive", *terminal) as name:
            code = process.foreground(
                [self._executable, "start", "--attach", "--interactive", "--detach-keys=", name],
                stop=lambda: self._run("stop", f"--time={GRACE_SECONDS}", name),
            )
            if code != 125:  # which is Podman's own failure, unless the command chose it too
                return code
            state = json.loads(self._call("container", "inspect", name))[0]["State"]
            if state["Status"] in ("exited", "stopped") and not state["Error"]:
                return code
            raise HostError(f"the container did not start. {state['Error']}")

    @contextmanager
    def _access(self, reference: str, plain_http: bool) -> Iterator[list[str]]:
        """Podman knows neither Docker's `credsStore` nor our `ca`, so it is handed both."""
        host = Reference.parse(reference).host
        options = ["--tls-verify=false"] if plain_http else []
        with tempfile.TemporaryDirectory() as scratch:
            if login := usable_login(host):
                entry = {"auth": login.basic, "identitytoken": login.identity_token}
                Path(scratch, "auth.json").write_text(json.dumps({"auths": {host: entry}}))
                options.append(f"--authfile={scratch}/auth.json")
            trusted = self._fetcher.http.ca_files()
            if not self._service and (cas := registry_certificates(host, trusted)):
                for name, path in cas.items():
                    Path(scratch, name).symlink_to(path.absolute())
                options.append(f"--cert-dir={scratch}")
            yield options

    @contextmanager
    def _created(self, container: Container, *options: str) -> Iterator[str]:
        name = leftovers.container_name(is_users="--interactive" in options)
        command = ["create", f"--name={name}", f"--label={OWNER_LABEL}={name}", *options]
        command += ["--pull=never", *self._options(container), "--", container.image]
        lines = (f"{key}={value}\n" for key, value in container.environment().items())
        try:
            # Values go through a file, since a command line is open to every user of the machine.
            with tempfile.TemporaryDirectory() as scratch:
                (variables := Path(scratch, "env")).write_text("".join(lines), encoding="utf-8")
                command.insert(1, f"--env-file={variables}")
                self._call(*command, *container.command[1:])
            if container.files:
                self._call("cp", "-", f"{name}:/", stdin=tar.pack(container.files))
            yield name
        finally:
            self._run("rm", "--force", "--volumes", "--time=0", name)

    def run_options(self, container: Container) -> list[str]:
        options = [*self._limits(), *(f"--device=nvidia.com/gpu={gpu}" for gpu in container.gpus)]
        if container.gpus or container.mounts:  # else SELinux denies them, or relabels the files
            options.append("--security-opt=label=disable")
        if container.user:
            options.append("--user={}:{}".format(*container.user))
            if self._rootless:
                options.append("--userns=keep-id")
            else:
                options += [f"--group-add={group}" for group in container.groups]
        return options

    def _options(self, container: Container) -> list[str]:
        options = [f"--entrypoint={json.dumps(container.command[:1])}"]
        options += self.run_options(container)
        options += [f"--publish={port}" for port in container.ports]
        options += [mount.as_option() for mount in container.mounts]
        values = {
            "network": container.network,
            "workdir": container.workdir,
            "shm-size": container.shm_bytes,
        }
        return options + [f"--{key}={value}" for key, value in values.items() if value]

    def _limits(self) -> list[str]:
        return [] if self._service else [f"--ulimit={limit}" for limit in present_limits()]

    def _run(
        self, *arguments: str, stdin: bytes = b"", timeout: float | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        command = [self._executable, *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, timeout=timeout)

    @contextmanager
    def _streamed(self, *arguments: str) -> Iterator[IO[bytes]]:
        command = [self._executable, *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as running:
            assert running.stdout and running.stderr
            yield running.stdout
            while running.stdout.read(1 << 20):
                pass
            if running.wait():
                cause = _last_words(running.stderr.read())
                raise HostError(f"`podman {arguments[0]}` failed: {cause}")

    def _call(self, *arguments: str, stdin: bytes = b"") -> bytes:
        done = self._run(*arguments, stdin=stdin)
        if done.returncode:
            raise HostError(f"`podman {arguments[0]}` failed: {_last_words(done.stderr)}")
        return done.stdout


def _has_copy(folder: Path, size: int) -> bool:
    with suppress(FileNotFoundError):
        return any(path.is_file() and path.stat().st_size == size for path in folder.glob("*/*"))
    return False


def present_limits() -> list[str]:
    """Podman's own defaults can exceed this process's hard limits, and then nothing starts."""
    limits = []
    if sys.platform == "linux":
        for name, limit in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)):
            hard = resource.getrlimit(limit)[1]
            value = 1 << 20 if hard == resource.RLIM_INFINITY else min(hard, 1 << 20)
            limits.append(f"{name}={value}:{value}")
    return limits


def _text(output: bytes | None) -> str:
    return (output or b"").decode(errors="replace")


def _last_words(stderr: bytes) -> str:
    return "\n".join(_text(stderr).strip().splitlines()[-3:])


def build_arguments(job: BuildJob, version: str) -> list[str]:
    """All but the context."""
    words = ["build", "--layers", "--pull=never", f"--network={'host' if job.network else 'none'}"]
    words += [f"--platform={PLATFORM}", "--identity-label=false", "--http-proxy=false"]
    if release(version) >= (5, 6):
        words += [f"--source-date-epoch={job.epoch}", "--rewrite-timestamp"]
        words += ["--jobs=2"]  # side stages beside the main one, as BuildKit has them
    else:
        words += [f"--timestamp={job.epoch}"]
    words += [f"--build-arg={key}={value}" for key, value in job.args.items()]
    words += [f"--label={key}={value}" for key, value in job.labels.items()]
    if job.ca:
        words.append(f"--secret=id=ca,src={job.ca}")
    if job.no_cache:
        words.append("--no-cache")
    if job.stage:
        words.append(f"--target={job.stage}")
    return words


def build_environment() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key != "SOURCE_DATE_EPOCH"}
