"""A pinned Podman in stackbuild's own cache, for machines with no engine.

It is installed on first use, with settings and storage that touch nothing of the machine's.
"""

import getpass
import hashlib
import json
import os
import platform
import shlex
import shutil
import signal
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from filelock import FileLock

from stackbuild.engine.interface import Container, EngineUnavailableError
from stackbuild.engine.podman import Podman, present_limits
from stackbuild.errors import HostError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.tools import install_tool, pins_hash
from stackbuild.host.files import write_atomically

if sys.platform != "win32":  # where `open` refuses
    import fcntl

_INSTALL = "Install Docker or Podman"
_SWITCHES = {
    "proc/sys/kernel/apparmor_restrict_unprivileged_userns": (
        "1",
        "AppArmor here lets only the distribution's own programs make user namespaces. "
        "Install its Podman (`sudo apt install podman`), or Docker.",
    ),
    "proc/sys/kernel/unprivileged_userns_clone": (
        "0",
        "User namespaces are off. Set the sysctl kernel.unprivileged_userns_clone=1.",
    ),
    "proc/sys/user/max_user_namespaces": (
        "0",
        "User namespaces are off. Raise the sysctl user.max_user_namespaces.",
    ),
}


class Embedded(Podman):
    name = "embedded"
    title = "embedded Podman"
    fallback_notice = "Using the embedded Podman ({reasons})."

    @classmethod
    def open(cls, fetcher: Fetcher) -> Self:
        if obstacle := embedded_obstacle():
            raise EngineUnavailableError(obstacle)
        with fetcher:
            return cls(fetcher)

    def __init__(self, fetcher: Fetcher) -> None:
        root = fetcher.cache.exclusive_folder("podman", "setup.lock")
        root.mkdir(parents=True, exist_ok=True)
        self._storage = root / "storage"
        with FileLock(root / "setup.lock"):
            self._runtime = runtime_folder(root)
            launcher = configure(root, install(root, fetcher), self._runtime)
        # Shared with every other stackbuild on this store; the last one out tidies up.
        self._in_use = os.open(root / "in-use.lock", os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(self._in_use, fcntl.LOCK_SH)
        with ExitStack() as undo:
            undo.callback(self.close)
            try:
                super().__init__(str(launcher), fetcher)
            except HostError as error:
                raise HostError(error.message, fix=explain_failure(error.message)) from None
            undo.pop_all()

    def storage(self) -> Path:
        return self._storage

    def copy_advice(self) -> str:
        copy = f"{self.command} save docker.io/stackbuild/STACK:latest | docker load"
        return f"To copy one to Docker: {copy}"

    def _temporary(self) -> Path:
        return Path(os.environ.get("TMPDIR") or self._storage.with_name("tmp"))

    def publishes_ports(self) -> bool:
        return os.access("/dev/net/tun", os.R_OK | os.W_OK)

    def attach(self, container: Container) -> int:
        if container.network is None and not self.publishes_ports():
            cause = "a network of the container's own needs access to /dev/net/tun"
            if container.ports:
                fix = "Pass `--network host`, and have the program listen on 127.0.0.1."
                raise HostError(f"ports can't be published: {cause}", fix=fix)
            self._fetcher.reporter.hint(f"Using this machine's network, as {cause}.")
            container = replace(container, network="host")
        return super().attach(container)

    def close(self) -> None:
        """Rootless Podman keeps a pause process to hold its namespaces: end it."""
        pid_file = self._runtime / "libpod" / "tmp" / "pause.pid"
        with suppress(OSError, ValueError, HostError):
            fcntl.flock(self._in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if pid_file.exists() and not self._run("ps", "--quiet").stdout:
                if _is_pause(pid := int(pid_file.read_text()), self._runtime):
                    os.kill(pid, signal.SIGKILL)
                pid_file.unlink()
        os.close(self._in_use)


def _is_pause(pid: int, runtime: Path) -> bool:
    """The file may have outlived the process, and the number gone to another program."""
    variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return b"_PODMAN_PAUSE=1" in variables and b"XDG_RUNTIME_DIR=" + bytes(runtime) in variables


def embedded_obstacle(root: Path = Path("/")) -> str | None:
    cause = _cause(root)
    return f"the embedded Podman can't work on this machine. {cause}" if cause else None


def explain_failure(message: str) -> str:
    if "overlay" in message or "network file system" in message:
        return "Images can't be stored on this file system. Set STACKBUILD_HOME to a local disk."
    if "subuid" in message or "newuidmap" in message or "subordinate" in message:
        user = getpass.getuser()
        return f"You need subordinate ids: {_usermod(user)}"
    return f"{_INSTALL}, or point DOCKER_HOST at a machine that has one."


def _cause(root: Path) -> str | None:
    if (system := platform.system()) != "Linux":
        name = {"Darwin": "macOS"}.get(system, system)
        return (
            f"On {name}, install and start Docker Desktop, or set DOCKER_HOST to a Linux machine."
        )
    if platform.machine() != "x86_64":
        return f"It is for x86-64. {_INSTALL}, with emulation of linux/amd64."
    if (uid := getattr(os, "getuid", int)()) == 0:
        return None
    for path, (blocking, remedy) in _SWITCHES.items():
        if _read(root / path).strip() == blocking:
            return remedy
    if not shutil.which("newuidmap"):
        return "It needs newuidmap: `sudo apt install uidmap` (`shadow-utils` with dnf)."
    user = getpass.getuser()
    owners = {line.partition(":")[0] for line in _read(root / "etc/subuid").splitlines()}
    # A directory service may hand out the ranges instead.
    if not owners & {user, str(uid)} and "\nsubid:" not in "\n" + _read(root / "etc/nsswitch.conf"):
        return f"{user} has no subordinate ids in /etc/subuid: {_usermod(user)}"
    return None


def _usermod(user: str) -> str:
    return f"`sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 {user}`."


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def runtime_folder(root: Path) -> Path:
    """Short, since it holds sockets; the same at every login, since Podman records it."""
    folder = Path(f"/tmp/stackbuild-{os.getuid()}-{hashlib.sha256(bytes(root)).hexdigest()[:8]}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.getuid():
        raise HostError(f"{folder} belongs to someone else", fix="Have it removed.")
    folder.chmod(0o700)
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    marker = folder / "boot"
    if marker.exists() and marker.read_bytes() != boot:  # Podman expects a restart to empty it
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    marker.write_bytes(boot)
    return folder


def configure(root: Path, prefix: Path, runtime: Path) -> Path:
    """Write settings that touch nothing of the machine's, and a script that starts Podman so."""
    tables: dict[str, dict[str, dict[str, object]]] = {
        "containers.conf": {
            "containers": {
                "default_ulimits": present_limits(),
                "log_driver": "k8s-file",
                "netns": "slirp4netns",  # needs no bridge and no change to the host's firewall
                "seccomp_profile": f"{prefix}/share/containers/seccomp.json",
            },
            "engine": {
                "cgroup_manager": "cgroupfs",
                "conmon_path": [f"{prefix}/bin/conmon"],
                "events_logger": "file",  # a dev container's start is awaited through them
                "helper_binaries_dir": [
                    f"{prefix}/{folder}" for folder in ("bin", "lib/podman", "libexec/podman")
                ],
                "image_copy_tmp_dir": f"{root}/tmp",
                "lock_type": "file",
                "runtime": f"{prefix}/bin/runc",
                "tmp_dir": f"{runtime}/libpod/tmp",
            },
            "network": {
                "default_rootless_network_cmd": "slirp4netns",
                "network_config_dir": f"{root}/networks",
            },
        },
        "storage.conf": {
            "storage": {
                "driver": "overlay",
                "graphroot": f"{root}/storage",
                "rootless_storage_path": f"{root}/storage",
                "runroot": f"{runtime}/containers",
            },
            "storage.options.overlay": {"skip_mount_home": "true"},
        },
    }
    (root / "tmp").mkdir(exist_ok=True)  # /var/tmp is often too small for a layer
    config = root / ".config" / "containers"
    for name, sections in tables.items():
        text = "".join(
            f"[{section}]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in values.items())
            for section, values in sections.items()
        )
        write_atomically(config / name, text.encode())
    site_policy = Path("/etc/containers/policy.json")
    policy = site_policy if site_policy.exists() else prefix / "etc/containers/policy.json"
    write_atomically(config / "policy.json", policy.read_bytes())
    variables = {
        "HOME": root,  # the only way to move policy.json for every subcommand
        "XDG_CONFIG_HOME": root / ".config",
        "XDG_DATA_HOME": root / ".local",
        "XDG_RUNTIME_DIR": runtime,
        "PODMAN_IGNORE_CGROUPSV1_WARNING": 1,
        "CONTAINERS_CONF": config / "containers.conf",
        "CONTAINERS_STORAGE_CONF": config / "storage.conf",
    }
    lines = [
        "#!/bin/sh",
        'export DOCKER_CONFIG="${DOCKER_CONFIG:-$HOME/.docker}"',
        *(f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()),
        f'export PATH="$PATH":{shlex.quote(f"{prefix}/bin")}',
        "unset CONTAINER_HOST CONTAINER_CONNECTION",
        '[ -d "$XDG_RUNTIME_DIR" ] || mkdir -m 700 "$XDG_RUNTIME_DIR"',
        f'exec {shlex.quote(f"{prefix}/bin/podman")} "$@"\n',
    ]
    launcher = root / "podman"
    write_atomically(launcher, "\n".join(lines).encode(), mode=0o755)
    return launcher


def install(root: Path, fetcher: Fetcher) -> Path:
    """Returns its prefix, in `root`, which must be stackbuild's alone."""
    prefix = root / pins_hash("podman")
    install_tool("podman", "Podman", prefix, fetcher)
    return prefix
