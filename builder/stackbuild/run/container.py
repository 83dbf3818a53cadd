"""Setting a container up so that a command runs in it as it would on this machine."""

import getpass
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import certifi

from stackbuild.engine.gpus import select_gpus
from stackbuild.engine.interface import Container, Engine, Image, Mount
from stackbuild.errors import InputError
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.tools import driver_stub, init_program
from stackbuild.host.gpus import detect
from stackbuild.host.text import abridged, as_argument
from stackbuild.image.find import Found
from stackbuild.image.records import Records
from stackbuild.image.validate import hardware_of
from stackbuild.probe import with_stub
from stackbuild.probe.fitness import labelled_contents, obstacles
from stackbuild.probe.runner import jit_cache
from stackbuild.progress import Reporter
from stackbuild.render import labels
from stackbuild.run.access import (
    Agreements,
    granted,
    parse_mount,
    parse_variable,
    with_ports,
    withheld_logins,
)
from stackbuild.run.editable import with_project
from stackbuild.run.home import (
    hidden_modules,
    kept_home,
    site_packages,
    with_locked_first,
    with_model_caches,
    with_pip_rules,
)
from stackbuild.run.links import link_notices
from stackbuild.settings import home as cache_home
from stackbuild.stack import values
from stackbuild.stack.load import StackFile, load
from stackbuild.stack.model import Run

WORKSPACE = "/workspace"
_CA_BUNDLE = "/etc/ssl/stackbuild-site.pem"
_INIT = "/opt/stackbuild-init"
_NAMES_SHOWN = 5
_PROXIES = [
    spelt
    for one in ("http", "https", "ftp", "no")
    for spelt in (f"{one}_proxy", f"{one.upper()}_PROXY")
]


def asked_for(
    command: Sequence[str],
    ports: Sequence[str] = (),
    mounts: Sequence[str] = (),
    env: Sequence[str] = (),
    network: str | None = None,
) -> Container:
    """What the user typed. It has no image yet, so that a slip is found before an engine starts."""
    return Container(
        "",
        tuple(command),
        network=network,
        ports=tuple(map(values.port, ports)),
        mounts=tuple(map(parse_mount, mounts)),
        env=dict(filter(None, map(parse_variable, env))),
    )


def on_image(
    asked: Container, found: Found, gpus: str | None, engine: Engine, reporter: Reporter
) -> Container:
    """With its image and GPUs. Refuses an image that has failed its probe on those."""
    host = detect()
    selection = select_gpus(gpus, host, engine)
    if found.record:
        found.refuse_failure(found.record.failure_on(hardware_of(selection, host)), engine)
    is_ours = labels.INPUTS in found.image.labels
    if is_ours and (
        withdrawal := Records(cache_home()).withdrawal(found.image.labels[labels.INPUTS])
    ):
        reporter.notice(withdrawal)
    contents = labelled_contents(found.image.labels) if is_ours else None
    for obstacle in obstacles(contents, selection, host, engine):
        reporter.notice(obstacle)
    return replace(asked, image=found.image.handle, gpus=selection)


def set_up(
    asked: Container,
    found: Found,
    engine: Engine,
    fetcher: Fetcher,
    *,
    here: Path,
    prefer_home: bool = False,
    agree: bool | None = None,
    starts_now: bool = True,
) -> Container:
    """With the stack's `run` and `code`, and the caller's account, home and site. `here` is the
    folder that the user works in."""
    reporter, file, code = fetcher.reporter, _stack_of(found), None
    routes = _unless_set(_index_and_proxy(fetcher), found.image)
    withheld: dict[str, str] = {}
    if file:
        agreements = Agreements(fetcher.cache, _owner(found, file), agree, reporter)
        run, code = granted(file, asked, here, agreements, can_mount=not engine.remote)
        asked = _with_run(asked, run, engine, reporter, starts_now)
        unasked = {name: url for name, url in routes.items() if name not in asked.env}
        withheld = withheld_logins(file, unasked, agreements)
    passed = (*asked.passed, *(name for name in _PROXIES if name in routes.keys() - withheld))
    container = replace(asked, env={}, passed=passed, shm_bytes=_shared_memory())
    site = site_packages(found) if labels.INPUTS in found.image.labels else None
    if engine.remote:
        reporter.notice("The engine is on another machine, so no folder of this one is mounted.")
    else:
        kept = kept_home(found, fetcher.cache)
        container = _as_caller(container, found, engine, here, kept)
        if not prefer_home:
            container = _as_locked(container, found, engine, kept, reporter)
        if site and code:
            container = with_project(container, code, here, f"/opt/conda/{site}", reporter)
        elif file and (named := file.stack.code) and not named.folder:
            reporter.notice(
                f"There is no folder {named.path}, so the stack's `code` is not importable."
            )
        if site and (home := Mount(kept, container.env["HOME"])) in container.mounts:
            container = with_model_caches(container, home, fetcher.cache)
        # The stack's home is where the caller's often is, but serves no link to ~/datasets.
        serving = [mount for mount in container.mounts if mount.source != kept]
        for notice in link_notices(workspace_of(container), serving):
            reporter.notice(notice)
    if site:
        stack = file.arguments if file else "STACK"
        container = with_pip_rules(container, found, stack, keep_pins=not prefer_home)
    container = _with_authorities(container, found.image, fetcher)
    return replace(container, env={**routes, **withheld, **container.env, **asked.env})


def ready_to_attach(
    container: Container, image: Image, engine: Engine, fetcher: Fetcher
) -> Container:
    """With an init for its command, and with the GPUs' cache or else a stub of their driver."""
    if engine.command_is_process_one:
        files = {**container.files, _INIT: init_program(fetcher)}
        container = replace(container, command=(_INIT, "--", *container.command), files=files)
    if container.gpus:
        return _with_jit_cache(container, image, engine)
    fetcher.reporter.notice("No GPU: running on the CPU, with NVIDIA's stub in place of a driver.")
    return with_stub(container, image.env, driver_stub(fetcher))


def workspace_of(container: Container) -> Mount:
    return next(mount for mount in container.mounts if mount.target == WORKSPACE)


def has_own_network(container: Container, engine: Engine) -> bool:
    return engine.publishes_ports() and container.network not in ("host", "none")


def _with_run(
    asked: Container, run: Run, engine: Engine, reporter: Reporter, starts_now: bool
) -> Container:
    mounts = (Mount(one.source, one.target, one.read_only) for one in run.mounts)
    env = {**dict(filter(None, map(parse_variable, run.env))), **asked.env}
    asked = replace(asked, mounts=(*mounts, *asked.mounts), env=env, passed=run.env)
    if has_own_network(asked, engine):
        return (
            with_ports(asked, run.ports, reporter)
            if starts_now
            else replace(asked, ports=run.ports)
        )
    if run.ports and asked.network != "none":
        reporter.notice(
            "The stack's ports are not published, since the container shares this machine's "
            f"network. Have the program listen on {values.LOOPBACK}, to keep other machines out."
        )
    return asked


def _owner(found: Found, file: StackFile) -> str:
    """Any image can claim a stack's name in a label, and must not get that stack's agreement so."""
    is_named = found.file or found.reference.startswith(f"{file.repository}:")
    return f"{file.location.path.resolve()}{'' if is_named else f' {found.image.handle}'}"


def _stack_of(found: Found) -> StackFile | None:
    """An image that is named as NAME:HASH, or by its id, goes with the stack of its name."""
    if found.file or labels.INPUTS not in found.image.labels:
        return found.file
    try:
        return load(found.image.labels.get(labels.TITLE, ""))
    except InputError:
        return None


def _as_caller(
    container: Container, found: Found, engine: Engine, here: Path, kept: Path
) -> Container:
    """PyTorch, for one, fails under a user id that has no name."""
    uid, gid = (getattr(os, call, lambda: 1000)() for call in ("getuid", "getgid"))
    name = "root" if uid == 0 else _user_name()
    home = f"/home/{name}"
    files = {}
    if not engine.adds_account:
        own = engine.read_files(container.image, ("/etc/passwd", "/etc/group"))
        passwd, group = own.get("/etc/passwd", b""), own.get("/etc/group", b"")
        files["/etc/passwd"] = with_account(passwd, name, uid, f"{gid}::{home}:/bin/bash")
        files["/etc/group"] = with_account(group, name if gid else "root", gid, "")
    # pip installs to the home by itself when it can't write elsewhere. Root can; and in a SIF the
    # files are the user's own, though read-only.
    if (uid == 0 or engine.caller_owns_files) and labels.INPUTS in found.image.labels:
        files["/opt/conda/pip.conf"] = b"[install]\nuser = true\n"
    path = f"{home}/.local/bin:{found.image.env.get('PATH', '/usr/bin:/bin')}"
    mounts = [Mount(here, WORKSPACE), Mount(kept, home), *container.mounts]
    env = {"HOME": home, "USER": name, "LOGNAME": name, "PATH": path}
    # The real home is mounted over the stack's, and its ~/.local is for the host's Python.
    if any(_shows_real_home(mount, home) for mount in container.mounts):
        env |= {"PYTHONNOUSERSITE": "1", "PATH": path.partition(":")[2]}
    return replace(
        container,
        user=(uid, gid),
        workdir=WORKSPACE,
        groups=tuple(getattr(os, "getgroups", list)()),
        files={**container.files, **files},
        mounts=tuple({mount.target: mount for mount in mounts}.values()),
        env=env,
    )


def with_account(passwd: bytes, name: str, number: int, rest: str) -> bytes:
    """A passwd or group file in which that number has that name, and no other entry has either."""
    entries = (line.split(":") for line in passwd.decode(errors="replace").splitlines())
    kept = [":".join(e) for e in entries if len(e) > 2 and e[0] != name and e[2] != str(number)]
    return "\n".join([*kept, f"{name}:x:{number}:{rest}\n"]).encode()


def _user_name() -> str:
    try:
        name = re.sub(r"[^\w.-]", "_", getpass.getuser(), flags=re.ASCII)
    except (KeyError, OSError):
        return "user"
    return "user" if name == "root" else name


def _as_locked(
    container: Container, found: Found, engine: Engine, kept: Path, reporter: Reporter
) -> Container:
    """What an earlier run installed must not take the place of what was locked and probed."""
    is_in_use = any(mount.source == kept for mount in container.mounts)
    if not is_in_use or not (hidden := hidden_modules(kept, found, engine)):
        return container
    names = abridged(hidden, _NAMES_SHOWN)
    subject = found.file.arguments if found.file else as_argument(found.reference)
    reporter.notice(
        f"The stack's home has its own {names}, from a `pip install`. The locked version is used. "
        "To change a version, use `stackbuild add`. To remove the copy, run "
        f"`stackbuild run {subject} --prefer-home -- pip uninstall PACKAGE`."
    )
    return with_locked_first(container, found)


def _index_and_proxy(fetcher: Fetcher) -> dict[str, str]:
    """So that `pip install` works inside as it does outside. None of this is in the image."""
    env = {name: os.environ[name] for name in _PROXIES if name in os.environ}
    if proxy := fetcher.http.proxy():
        env["PIP_PROXY"] = proxy
    if (index := fetcher.mirrors.index("pypi")).startswith("http"):
        env["PIP_INDEX_URL"] = index
    return env


def _with_authorities(container: Container, image: Image, fetcher: Fetcher) -> Container:
    if not (authorities := fetcher.http.ca_bundle()):
        return container
    bundle = Path(certifi.where()).read_bytes() + b"\n" + authorities
    env = dict.fromkeys(("PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), _CA_BUNDLE)
    files = {_CA_BUNDLE: bundle, **container.files}
    return replace(container, env=_unless_set(env, image) | dict(container.env), files=files)


def _with_jit_cache(container: Container, image: Image, engine: Engine) -> Container:
    """The probe's, which has already spent the minutes that compiling a framework's PTX takes."""
    held = labels.described(image.labels)
    mounts, env = jit_cache(engine, image, held["framework"], held["version"])
    mounts = (*container.mounts, *mounts)
    return replace(container, mounts=mounts, env=_unless_set(env, image) | dict(container.env))


def _unless_set(env: Mapping[str, str], image: Image) -> dict[str, str]:
    """The stack's own `env` wins over what `run` would bring in from this machine."""
    return {name: value for name, value in env.items() if name not in image.env}


def _shows_real_home(mount: Mount, home: str) -> bool:
    return mount.target.rstrip("/") == home and mount.source.resolve() == Path.home().resolve()


def _shared_memory() -> int:
    """Data loaders overflow the default 64 MB. This is a limit, and reserves nothing."""
    sysconf = getattr(os, "sysconf", None)
    return int(sysconf("SC_PAGE_SIZE") * sysconf("SC_PHYS_PAGES") // 2) if sysconf else 8 << 30
