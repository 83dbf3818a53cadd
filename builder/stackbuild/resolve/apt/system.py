"""The system that a stack starts from: what is installed, and where more comes from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from stackbuild.credentials import redact
from stackbuild.errors import IncompatibleError
from stackbuild.facts.bases import nvidia_keys
from stackbuild.fetch.host_config import AptSource, parse_sources
from stackbuild.host import shipped
from stackbuild.host.text import decode
from stackbuild.resolve.apt.control import Deb, installed
from stackbuild.resolve.apt.repository import DebRepository

# What `system_of_image` needs to see.
IMAGE_PATHS = (
    "/etc/os-release",
    "/usr/lib/os-release",
    "/var/lib/dpkg/status",
    "/etc/apt",
    "/usr/share/keyrings",
)
_STATUS = "/var/lib/dpkg/status"
_NVIDIA = re.compile(r"/compute/(cuda|machine-learning)/repos/")


@dataclass(frozen=True)
class DebSystem:
    distribution: str
    repositories: tuple[DebRepository, ...]
    installed: tuple[Deb, ...] = ()


def debian(components: tuple[str, ...] = ("main",)) -> DebSystem:
    """Debian 12. From glibc 2.41 on, old wheels that ask for an executable stack don't load."""
    keys = ((shipped.DATA / "debian-archive-keys.asc").read_bytes(),)
    suites = {
        "bookworm": "debian",
        "bookworm-updates": "debian",
        "bookworm-security": "debian-security",
    }
    return DebSystem(
        "debian 12",
        tuple(DebRepository(name, suite, components, keys) for suite, name in suites.items()),
    )


def system_of_image(reference: str, files: Mapping[str, bytes]) -> DebSystem:
    if _STATUS not in files:
        fix = "Use an image that is based on Debian or Ubuntu, or `--base packages`."
        raise IncompatibleError(f"the base image {reference} has no dpkg database", fix=fix)
    described = files.get("/etc/os-release") or files.get("/usr/lib/os-release", b"")
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', decode(described), re.M))
    # Ubuntu 14.04 has its codename only in VERSION: "14.04.6 LTS, Trusty Tahr".
    if named := re.search(r"[,(] ?([A-Za-z]+)", release.get("VERSION", "")):
        release.setdefault("VERSION_CODENAME", named[1].lower())
    sources = [
        source
        for path in sorted(files)
        if path.startswith("/etc/apt/sources.list")
        for source in parse_sources(path, decode(files[path]))
        # apt takes nothing from backports unless it is told to.
        if not source.suite.endswith("-backports")
        # Ubuntu Pro's index is open to all, and its files are not.
        if urlsplit(source.url).hostname != "esm.ubuntu.com"
    ]
    return DebSystem(
        f"{release.get('ID', 'unknown')} {release.get('VERSION_ID', '')}".strip(),
        tuple(_repository(source, release, files) for source in sources),
        tuple(installed(decode(files[_STATUS]))),
    )


def _repository(
    source: AptSource, release: Mapping[str, str], files: Mapping[str, bytes]
) -> DebRepository:
    # The distribution's own archive goes by name, whichever mirror the image was set to.
    archive = release.get("ID", "")
    folder = urlsplit(source.url).path.rpartition("/")[2]
    own = (
        archive in ("debian", "ubuntu")
        and folder in (archive, f"{archive}-security")
        and source.suite.partition("-")[0] == release.get("VERSION_CODENAME")
        and not {"main", "universe", "restricted", "multiverse"}.isdisjoint(source.components)
        and "launchpad" not in source.url
    )
    if source.signed_by and "BEGIN PGP" in source.signed_by:
        lines = (line.strip() for line in source.signed_by.strip().splitlines())
        keyrings = ["\n".join("" if line == "." else line for line in lines).encode()]
    elif source.signed_by:
        keyrings = [files.get(path, b"") for path in re.split(r"[,\s]+", source.signed_by)]
    else:
        keyrings = [files[path] for path in files if path.startswith("/etc/apt/trusted.gpg")]
    name = folder if own else redact(source.url)
    # An image from before April 2022 lacks the key that NVIDIA has signed with since.
    key_files = nvidia_keys() if _NVIDIA.search(source.url) else ()
    return DebRepository(name, source.suite, source.components, tuple(keyrings), not own, key_files)
