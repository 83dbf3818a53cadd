"""Apptainer, for clusters: it pulls, probes and runs. An image is a SIF, and there's no daemon."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Self

from stackbuild.engine import leftovers
from stackbuild.engine.apptainer_program import (
    Program,
    exec_options,
    exec_variables,
    last_words,
    scratch_folder,
    scratch_place,
)
from stackbuild.engine.apptainer_store import RemoteImage, SifStore, handle_of, is_sound
from stackbuild.engine.interface import (
    GRACE_SECONDS,
    BuildJob,
    Container,
    Engine,
    Image,
    Outcome,
)
from stackbuild.errors import HostError, InputError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.tools import companions
from stackbuild.host.process import family
from stackbuild.oci import sif, tar
from stackbuild.oci.layout import Layout
from stackbuild.oci.references import Reference, digest_of

_OWN_FAILURE = 255
_UNPACKING = "Unpacking the SIF for this run, which is slow: mounting it needs access to /dev/fuse."


class Apptainer(Engine):
    name = "apptainer"
    title = "apptainer"
    fallback_notice = "Using Apptainer, the only engine that works here."
    command = "apptainer"
    remote = False

    command_is_process_one = False
    adds_account = True
    caller_owns_files = True
    stays_in_cgroup = True
    needs_toolkit = False

    @classmethod
    def open(cls, fetcher: Fetcher) -> Self:
        return cls(fetcher)

    def __init__(self, fetcher: Fetcher) -> None:
        self._program = Program()
        self.version = self._program.version
        self._fetcher = fetcher
        self._store = SifStore(fetcher.home)
        self._opened: dict[str, sif.Sif] = {}

    def close(self) -> None:
        self._fetcher.http.close()

    def build_obstacle(self) -> str:
        return (
            "Apptainer can't build a stack. Build it with another engine, and bring it here with "
            "`stackbuild push` and `pull`, or `stackbuild export --format sif`."
        )

    def offers_gpus(self) -> bool:
        """--nv lends the host's driver, with no toolkit."""
        return True

    def gpu_advice(self) -> str:
        return "Apptainer lends the node's own driver: check that `nvidia-smi` works on this node."

    def pull_advice(self, reference: str) -> str:
        return f"Run `apptainer pull NAME.sif docker://{reference}`, and name that file."

    def build(self, job: BuildJob, output: Callable[[str], None]) -> Image | None:
        raise HostError(self.build_obstacle())

    def image(self, reference: str) -> Image | None:
        """`reference` may be the path of a SIF."""
        handle = reference
        if reference.endswith(".sif") and Path(reference).is_file():
            file = sif.Sif.open(Path(reference).absolute())
            handle = f"sha256:{file.identity}"
        elif reference in self._opened:
            file = self._opened[reference]
        elif path := self._store.find(reference):
            if not is_sound(path):  # it counts as missing, so that a pull makes it again
                self._fetcher.reporter.notice(f"The SIF of {reference} is damaged: {path}")
                return None
            file, handle = sif.Sif.open(path), f"sha256:{path.stem}"
        else:
            return None
        self._opened[handle] = file
        self._take_companions(file)
        return replace(
            Image.from_inspection(file.inspection(), handle), names=self._store.tags(handle)
        )

    def sif_of(self, image: Image) -> Path:
        return self._file(image.handle).path

    def config_digest(self, image: Image) -> str:
        config = self._file(image.handle).read(sif.CONFIG)
        return digest_of(config) if config else image.handle

    def pull(self, reference: str, *, plain_http: bool = False) -> Image:
        source = RemoteImage(self._fetcher, Reference.parse(reference), plain_http)
        with self._store.making(source.id) as path:
            if not is_sound(path):
                with scratch_folder(source.size, self._fetcher.home) as scratch:
                    layout = Layout(scratch)
                    self._program.convert(layout, source.download(layout), path, self._fetcher)
        self._store.name(handle_of(source.id), reference)
        return self._image(handle_of(source.id))

    def tag(self, image: Image, reference: str) -> None:
        if not self._store.find(image.handle):
            raise InputError(f"{self.sif_of(image)} is a file of your own, and takes no tag")
        self._store.name(image.handle, reference)

    def discard(self, image: Image) -> None:
        if not self._store.is_named(image.handle):
            self.remove(image)

    def remove(self, image: Image) -> bool:
        self._store.remove(image.handle)
        self._opened.pop(image.handle, None)
        return True

    def remove_leftovers(self) -> None:
        self._store.remove_leftovers()
        leftovers.remove_folders(scratch_place(), leftovers.is_orphan)

    def read_files(self, image: str, paths: Sequence[str]) -> dict[str, bytes]:
        if not paths:
            return {}
        with self._program.unpacked(self._file(image), self._fetcher.home, paths) as root:
            root = root.resolve()
            found = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
            regular = (file for file in found if not file.is_symlink() and file.is_file())
            return {f"/{file.relative_to(root)}": file.read_bytes() for file in regular}

    @contextmanager
    def export(self, image: str) -> Iterator[IO[bytes]]:
        with self._program.unpacked(self._file(image), self._fetcher.home) as root:
            yield tar.reader(tar.of_folder(root))

    def save(self, reference: str) -> AbstractContextManager[IO[bytes]]:
        fix = "Use `--format sif`, or an engine that has the image."
        raise HostError("a SIF no longer has the layers that such an archive holds", fix=fix)

    def load(self, archive: Path) -> None:
        with scratch_folder(archive.stat().st_size, self._fetcher.home) as scratch:
            layout = Layout(scratch)
            with archive.open("rb") as file:
                images = layout.unpack(tar.entries(file))
            for image in images:
                with self._store.making(image.id) as path:
                    if not is_sound(path):
                        self._program.convert(layout, image, path, self._fetcher)
                for name in image.names:
                    self._store.name(handle_of(image.id), name)

    def publishes_ports(self) -> bool:
        return False

    def capture(self, container: Container, timeout: float) -> Outcome:
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            code = None
            with (
                self._started(container, (stdout, stderr)) as process,
                suppress(subprocess.TimeoutExpired),
            ):
                code = _as_shell_exit_code(process.wait(timeout))
            outcome = Outcome(code, _text(stdout), _text(stderr))
        if code == _OWN_FAILURE and any(word in outcome.stderr for word in ("FATAL", "ERROR  :")):
            raise HostError(f"the container did not start: {last_words(outcome.stderr)}")
        return outcome

    def attach(self, container: Container) -> int:
        with self._started(container, None) as process, _passing_signals_to(process):
            return _as_shell_exit_code(process.wait())

    @contextmanager
    def _started(
        self, container: Container, output: tuple[IO[bytes], IO[bytes]] | None
    ) -> Iterator[subprocess.Popen[bytes]]:
        image, attached = self._image(container.image), output is None
        env = self._program.environment() | exec_variables(container, image.env, attached=attached)
        with tempfile.TemporaryDirectory(prefix="stackbuild-") as scratch:
            options = exec_options(container, Path(scratch), attached=attached)
            if not self._program.can_mount():
                self._fetcher.reporter.notice(_UNPACKING)
                options.append("--unsquash")
            command = [self._program.path, "--silent", "exec", *options, str(self.sif_of(image))]
            process = subprocess.Popen(
                [*command, *container.command],
                env=env,
                stdin=None if attached else subprocess.DEVNULL,
                stdout=output and output[0],
                stderr=output and output[1],
                close_fds=not attached,  # srun hands MPI its socket so
            )
            try:
                yield process
            finally:
                process.terminate()  # first, so that Apptainer unmounts the SIF
                with suppress(subprocess.TimeoutExpired):
                    process.wait(GRACE_SECONDS if attached else 1)
                if process.poll() is None:
                    _kill_tree(process.pid)
                process.wait()

    def _image(self, reference: str) -> Image:
        if not (image := self.image(reference)):
            raise HostError(f"apptainer has no image {reference}")
        return image

    def _file(self, reference: str) -> sif.Sif:
        return self._opened[self._image(reference).handle]

    def _take_companions(self, file: sif.Sif) -> None:
        """A compute node may have no network to download them from."""
        for package in companions():
            name = sif.PACKAGE + package.sha256
            if name in file.objects and not self._fetcher.store.holds(package.sha256):
                with suppress(OSError):
                    self._fetcher.store.add([file.read(name)], package.sha256)


@contextmanager
def _passing_signals_to(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Slurm's --signal warns of the time limit with USR1 or USR2, which would end us instead."""

    def pass_on(number: int, frame: object) -> None:
        if number != signal.SIGINT or not _is_in_foreground():  # else the terminal has sent it
            process.send_signal(number)

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
                undo.callback(signal.signal, number, signal.signal(number, pass_on))
        yield


def _kill_tree(root: int) -> None:
    """The process that serves the SIF has a group of its own, and would outlive Apptainer."""
    for pid in family(root):
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _as_shell_exit_code(code: int) -> int:
    return 128 - code if code < 0 else code


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
