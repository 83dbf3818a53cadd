"""`doctor`: what this machine can do, and what to mend."""

import os
import platform
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.request import getproxies

from stackbuild.credentials import redact
from stackbuild.engine.interface import Engine
from stackbuild.engine.select import open_engine
from stackbuild.errors import HostError, InputError
from stackbuild.facts.cuda import toolkits
from stackbuild.facts.gpus import as_on_linux, generations
from stackbuild.facts.names import parse_gpu
from stackbuild.facts.versions import key, major
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.host.gpus import Device, HostGpus, detect, has_nvidia_card
from stackbuild.host.shared_store import SharedStore
from stackbuild.host.system import Kind, System, detect_system
from stackbuild.host.text import as_argument
from stackbuild.host.units import format_size
from stackbuild.progress import SILENT, Reporter
from stackbuild.settings import Settings, load_settings
from stackbuild.stack.fleet import entry_of

_ROOM_FOR_ONE_BUILD = 15e9
_ELSEWHERE = "a remote engine (DOCKER_HOST=ssh://USER@HOST)"
_WAYS_TO_A_GPU: dict[Kind, str] = {
    "macOS": f"a GPU takes {_ELSEWHERE}",
    "Windows": f"a GPU takes Docker Desktop on WSL 2, or {_ELSEWHERE}",
    "WSL 1": f"a GPU takes WSL 2 (`wsl --set-version DISTRIBUTION 2`), or {_ELSEWHERE}",
    "WSL 2": "GPUs come through Windows' NVIDIA driver, so install none inside WSL",
}


@dataclass(frozen=True)
class Finding:
    """One line of `doctor`. A problem keeps stackbuild from working, and a warning does not."""

    topic: str
    status: Literal["ok", "warning", "problem"]
    message: str


def doctor(*, engine: str | None = None, reporter: Reporter = SILENT) -> list[Finding]:
    """Examine this machine: its engine, GPUs, driver, processor, disk and mirrors."""
    host, remote = detect(), False
    try:
        with open_engine(engine, reporter) as opened:
            findings, remote = [*_engine(opened), *_gpus(host, opened)], opened.remote
    except HostError as error:
        findings = [Finding("engine", "problem", str(error)), *_gpus(host, None)]
    findings += _platform(detect_system(), remote)
    with Fetcher(load_settings(), reporter) as fetcher:
        findings += [_disk(fetcher.home), *_sharing(fetcher.settings), *_network(fetcher)]
    return findings if host.fault else [*findings, Finding("fleet", "ok", _entry(host))]


def fleet_entry() -> str:
    """This machine's line for a fleet file. It needs no engine."""
    host = detect()
    if host.fault:
        raise HostError(f"This machine's GPU driver does not work: {host.fault}.")
    return _entry(host)


def _entry(host: HostGpus) -> str:
    name = platform.node().partition(".")[0] or "unnamed"
    return entry_of(name, [(one.name, one.capability) for one in host.devices], host.driver)


def _engine(engine: Engine) -> Iterator[Finding]:
    where = " on another machine" if engine.remote else ""
    yield Finding("engine", "ok", f"{engine.title} {engine.version}{where}")
    if obstacle := engine.build_obstacle():
        yield Finding("build", "warning", obstacle)
    if advice := engine.copy_advice():
        yield Finding("images", "ok", advice)


def _gpus(host: HostGpus, engine: Engine | None) -> Iterator[Finding]:
    remote = bool(engine and engine.remote)
    if host.fault:
        yield Finding("driver", "warning" if remote else "problem", host.fault)
    elif host.devices:
        yield Finding("driver", "ok", host.driver or "of unknown version")
    elif remote:
        yield Finding("gpu", "ok", "none here; `stackbuild probe` finds those of the engine")
    elif has_nvidia_card():
        message = "there is an NVIDIA card, but nvidia-smi is missing or lists none"
        yield Finding("driver", "warning", f"{message}. Until it does, images run on the CPU")
    else:
        yield Finding(
            "gpu", "warning", "none here: images build, and are probed and run on the CPU"
        )
    yield from map(_device, host.devices)
    yield from _last_branches(host)
    if engine and not engine.needs_toolkit:
        yield Finding("toolkit", "ok", f"{engine.title.capitalize()} needs none")
    elif engine and engine.offers_gpus():
        yield Finding("toolkit", "ok", "NVIDIA's container toolkit is set up")
    elif engine and remote:
        message = "the engine shows no NVIDIA toolkit, so it is asked for GPUs only with --gpus"
        yield Finding("toolkit", "warning", message)
    elif engine and host.devices:
        yield Finding("toolkit", "problem", f"containers can't get the GPUs. {engine.gpu_advice()}")


def _capability(device: Device) -> str | None:
    try:
        return device.capability or parse_gpu(device.name).capability
    except InputError:
        return None


def _device(device: Device) -> Finding:
    memory = f", {device.memory_mib / 1024:.0f} GiB" if device.memory_mib else ""
    text = f"{device.index}: {device.name}{memory}"
    if capability := _capability(device):
        whence = "" if device.capability else " (going by its name)"
        return Finding("gpu", "ok", f"{text}, compute capability {capability}{whence}")
    advice = "Look it up, and give it as --gpu, or in the fleet file as `NAME (sm_61)`"
    return Finding("gpu", "warning", f"{text}; its compute capability is unknown. {advice}")


def _last_branches(host: HostGpus) -> Iterator[Finding]:
    capabilities = {device.name: _capability(device) or "" for device in host.devices}
    known = {name: generations().get(capability) for name, capability in capabilities.items()}
    ageing = {name: one for name, one in known.items() if one and one.last_driver}
    # One driver serves them all, so the oldest GPU sets the limit.
    limit = min((one.last_driver for one in ageing.values()), key=key, default="")
    is_there = host.driver and major(as_on_linux(host.driver)) == limit
    advice = f"Hold the driver at {limit}" if is_there else f"Upgrade no further than {limit}"
    for name, generation in ageing.items():
        own = key(capabilities[name])
        cudas = [kit.version for kit in toolkits().values() if key(kit.min_capability) <= own]
        yield Finding(
            "driver",
            "warning",
            f"{generation.last_driver} is the last branch for {name} ({generation.architecture}), "
            f"and {cudas[-1]} its last CUDA. {advice}",
        )


def _platform(system: System, remote: bool) -> Iterator[Finding]:
    if remote:
        message = f"{system.kind}: images are linux/amd64, and build and run on the other machine"
        yield Finding("platform", "ok", message)
        return
    if way := _WAYS_TO_A_GPU.get(system.kind):
        yield Finding("platform", "ok", f"{system.kind}: images build for linux/amd64; {way}")
    lacking = "TensorFlow from 1.6 and JAX stop with `Illegal instruction`"
    if system.emulated:
        yield Finding(
            "cpu",
            "warning",
            f"not x86-64, so images build and run emulated, and slowly. Where the emulator lacks "
            f"AVX, as Rosetta may, {lacking}: use QEMU 7.2 or later, or build with --no-probe",
        )
    elif system.avx:
        yield Finding("cpu", "ok", "x86-64 with AVX: images run on the CPU")
    elif system.avx is None:
        yield Finding("cpu", "warning", f"x86-64, not known to have AVX. Without it, {lacking}")
    else:
        advice = "In a virtual machine, pass the host's CPU type through"
        yield Finding("cpu", "warning", f"x86-64 without AVX: {lacking}. {advice}")


def _disk(home: Path) -> Finding:
    free = shutil.disk_usage(next(filter(Path.exists, (home, *home.parents)))).free
    message = f"{format_size(free)} free for {home}"
    if free < _ROOM_FOR_ONE_BUILD:
        return Finding(
            "disk", "warning", f"{message}; a build can take 15 GB. See STACKBUILD_HOME."
        )
    return Finding("disk", "ok", message)


def _sharing(settings: Settings) -> Iterator[Finding]:
    if os.name != "nt" and settings.home.is_dir():
        status = settings.home.stat()
        is_open_to_group = status.st_mode & stat.S_IWGRP and status.st_gid != os.getegid()
        if status.st_mode & stat.S_IWOTH or is_open_to_group:
            message = (
                f"other users can write to {settings.home}, and so change your images. Give each "
                "a STACKBUILD_HOME of their own, and share downloads with STACKBUILD_SHARED_STORE"
            )
            yield Finding("cache", "warning", message)
    if root := settings.shared_store:
        if fault := SharedStore(root).fault():
            message = f"{root}: {fault}. Make it with `install -d -m 1777 {as_argument(str(root))}`"
            yield Finding("store", "warning", message)
        else:
            given = settings.share if os.access(root, os.W_OK) else "none"
            yield Finding("store", "ok", f"{root} is shared; of your downloads it gets: {given}")


def _network(fetcher: Fetcher) -> Iterator[Finding]:
    mirrors = fetcher.mirrors
    settings = {
        "pypi": mirrors.index("pypi"),
        "conda-forge": mirrors.channel("conda-forge")[0],
        "debian": mirrors.archive("debian")[0],
        "docker.io": mirrors.registry("docker.io"),
        "proxy": fetcher.http.proxy() or getproxies().get("https"),
        "ca": ", ".join(map(str, fetcher.http.ca_files())),
    }
    return (Finding(topic, "ok", redact(value)) for topic, value in settings.items() if value)
