"""JupyterLab in an image that does not have it.

The server is a current, pinned release with a Python of its own, so an old stack gets no old
server. Only the kernel runs on the stack's Python: the image's own ipykernel, or one of the
stack's date that fits the locked packages. Both are folders in the cache, mounted read-only.
"""

import json
import os
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import date
from http.client import HTTPConnection, HTTPException
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from filelock import FileLock
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from stackbuild.distributions.interpreter import Interpreter
from stackbuild.engine.interface import Container, Engine, Mount
from stackbuild.errors import BuildError, HostError, IncompatibleError, InputError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.tools import install_tool, pins_hash
from stackbuild.image.find import Found, carried_lock
from stackbuild.lock.model import Artifact
from stackbuild.render import labels
from stackbuild.resolve.pypi.request import Request, Rules
from stackbuild.resolve.pypi.resolver import PythonResolver
from stackbuild.run.access import is_free
from stackbuild.run.container import WORKSPACE, has_own_network
from stackbuild.run.editable import PYTHON
from stackbuild.stack.values import LOOPBACK

_USUAL_PORTS = range(8888, 8988)
_SERVER = "/opt/stackbuild-jupyter/server"
_KERNEL = "/opt/stackbuild-jupyter/kernel"
_SETTINGS = "/opt/stackbuild-jupyter/settings"
_PACKAGES = "/opt/stackbuild-jupyter/packages"
_INSTALL_SECONDS = 900
# Last on the path, so that it hides no locked package, and only in the kernel's own process.
_START_KERNEL = (
    f"import runpy, site; site.addsitedir({_KERNEL!r}); "
    "runpy.run_module('ipykernel_launcher', run_name='__main__', alter_sys=True)"
)
_OWN_KERNEL = "To choose the kernel yourself, run `stackbuild add STACK ipykernel`, and build."


def choose_port(wanted: int | None) -> int:
    if wanted is not None and not 0 < wanted < 65536:
        raise InputError(f"{wanted} is not a port")
    if port := next(filter(is_free, [wanted] if wanted else _USUAL_PORTS), None):
        return port
    cause = f"port {wanted} is" if wanted else f"the ports from {_USUAL_PORTS[0]} on are"
    raise HostError(f"{cause} in use or closed to you", fix="Give another with --port.")


def with_jupyter(
    container: Container, found: Found, port: int, engine: Engine, fetcher: Fetcher
) -> tuple[Container, str]:
    """The container that serves it, and the URL with its token."""
    mounts = (
        Mount(_kernel(container, found, engine, fetcher), _KERNEL, read_only=True),
        Mount(_server(fetcher), _SERVER, read_only=True),
    )
    kernel = {
        "argv": [PYTHON, "-c", _START_KERNEL, "-f", "{connection_file}"],
        "display_name": found.image.labels.get(labels.TITLE, "Python"),
        "language": "python",
    }
    is_apart = has_own_network(container, engine)
    files = {
        # Under the name that most notebooks ask for, where it also hides the server's own Python.
        f"{_SETTINGS}/kernels/python3/kernel.json": json.dumps(kernel).encode(),
        f"{_SETTINGS}/server.json": json.dumps(_settings(port, is_apart)).encode(),
    }
    # -I keeps the stack's PYTHONPATH and the home's packages from the server, and not the kernel.
    bytecode = f"pycache_prefix={container.env['HOME']}/.cache/stackbuild-jupyter"
    python = (f"{_SERVER}/bin/python", "-I", "-X", bytecode)
    token = secrets.token_hex(24)  # in a variable: every user of a machine can read a command line
    env = {**container.env, "JUPYTER_PATH": _SETTINGS, "JUPYTER_TOKEN": token}
    if is_apart:  # then /tmp is its own too, and holds sockets where a mounted home may not
        env["JUPYTER_RUNTIME_DIR"] = "/tmp/jupyter"
    served = replace(
        container,
        command=(*python, "-m", "jupyterlab", f"--config={_SETTINGS}/server.json"),
        mounts=(*container.mounts, *mounts),
        files={**container.files, **files},
        env=env,
    )
    folder = PurePosixPath(container.workdir or WORKSPACE).relative_to(WORKSPACE)
    page = f"lab/tree/{quote(os.fsencode(folder))}" if folder.parts else "lab"
    return served, f"http://{LOOPBACK}:{port}/{page}?token={token}"


def _settings(port: int, is_apart: bool) -> dict[str, dict[str, object]]:
    """`is_apart` says that the container has a network of its own, which loopback leads into."""
    return {
        "ServerApp": {
            "ip": "0.0.0.0" if is_apart else LOOPBACK,
            "port": port,
            "port_retries": 0,
            "allow_remote_access": False,
            "allow_root": True,
            "answer_yes": True,
            "root_dir": WORKSPACE,
            "log_level": "WARN",
            "tornado_settings": {"page_config_data": {"buildCheck": False}},  # it has no Node
            "terminado_settings": {"shell_command": ["bash"]},  # a login shell would reset PATH
        },
        "LabApp": {
            "open_browser": False,
            "log_level": "WARN",
            "extension_manager": "readonly",
            "news_url": None,
            "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        },
        # On a shared network, other users could listen to a kernel's output on its TCP ports.
        # A current ipykernel warns of that on any network.
        "KernelManager": {"transport": "ipc"},
    }


def _server(fetcher: Fetcher) -> Path:
    prefix = fetcher.cache.entry("tools", f"jupyterlab-{pins_hash('jupyterlab')}")
    with FileLock(f"{prefix}.lock"):
        install_tool("jupyterlab", "JupyterLab", prefix, fetcher)
    return prefix


def _kernel(container: Container, found: Found, engine: Engine, fetcher: Fetcher) -> Path:
    """What the image lacks of ipykernel. Each image has its own, since its own pip installs it."""
    folder = fetcher.cache.entry("tools", f"ipykernel-{found.image.handle[-24:]}")
    with FileLock(f"{folder}.lock"), fetcher.cache.scratch() as scratch:
        if not folder.is_dir():
            (scratch / "kernel").mkdir()
            if packages := _kernel_packages(found, engine, fetcher):
                _install(packages, scratch / "kernel", container, engine, fetcher)
            (scratch / "kernel").rename(folder)
    return folder


def _kernel_packages(found: Found, engine: Engine, fetcher: Fetcher) -> Sequence[Artifact]:
    if not (lock := carried_lock(found.image, engine)):
        raise InputError(f"{found.reference} has no lock in it: stackbuild did not build it")
    glibc, installed = _contents(found, engine)
    if "ipykernel" in installed:
        return ()
    fetcher.reporter.step(f"Choosing a kernel for Python {lock.target.python}")
    resolver = PythonResolver(
        fetcher, Interpreter(lock.target.python, glibc, str(installed["pip"]))
    )
    rules = Rules(date.fromisoformat(lock.target.as_of), provided=installed)
    try:
        return resolver.resolve(Request((), ["ipykernel"]), rules).user
    except IncompatibleError as error:
        message = f"no kernel fits the locked packages: {error.message}"
        raise IncompatibleError(message, fix=_OWN_KERNEL) from None


def _contents(found: Found, engine: Engine) -> tuple[str, Mapping[str, Version]]:
    """The image's glibc and its Python packages, whoever installed them."""
    script = f"getconf GNU_LIBC_VERSION && {PYTHON} -m pip --isolated list --format=json"
    done = engine.capture(Container(found.image.handle, ("sh", "-c", script)), _INSTALL_SECONDS)
    if done.exit_code != 0:
        raise BuildError(f"the image's pip can't list its packages:\n{done.stderr.strip()}")
    libc, listing = done.stdout.splitlines()[:2]
    installed: dict[str, Version] = {}
    for package in json.loads(listing):
        with suppress(InvalidVersion):
            installed[canonicalize_name(package["name"])] = Version(package["version"])
    return libc.split()[-1], installed


def _install(
    packages: Sequence[Artifact], folder: Path, caller: Container, engine: Engine, fetcher: Fetcher
) -> None:
    """In the image, with no network. Old kernels need sdists, which must not run on the host."""
    needed = [*packages, *(tool for package in packages for tool in package.tools)]
    fetcher.reporter.step(f"Installing ipykernel beside the image ({len(packages)} packages)")
    fetcher.fetch_all(needed)
    pip = (PYTHON, "-m", "pip", "--isolated", "install", "--quiet", "--no-cache-dir")
    options = ("--no-index", "--no-deps", f"--find-links={_PACKAGES}", f"--target={_KERNEL}")
    container = Container(
        caller.image,
        (*pip, *options, *(f"{_PACKAGES}/{package.file_name}" for package in packages)),
        env={"HOME": "/tmp"},
        files={f"{_PACKAGES}/{one.file_name}": fetcher.fetch(one).read_bytes() for one in needed},
        mounts=(Mount(folder, _KERNEL),),
        user=caller.user,
    )
    if (done := engine.capture(container, _INSTALL_SECONDS)).exit_code != 0:
        said = done.stderr.strip().splitlines()[-10:]
        raise BuildError("\n  ".join(["the kernel did not install:", *said]), fix=_OWN_KERNEL)


@contextmanager
def announcing(port: int, announce: Callable[[], None]) -> Iterator[None]:
    """Calls `announce` once the server answers, from another thread."""
    ended = threading.Event()

    def wait() -> None:
        while not ended.wait(0.2):
            if _answers(port):
                announce()
                return

    threading.Thread(target=wait, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _answers(port: int) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(LOOPBACK, port, 5)) as server:
        server.request("GET", "/api")
        return server.getresponse().status == 200
    return False
