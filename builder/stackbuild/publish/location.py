"""Which registry the lab uses, and the level that it requires."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

from stackbuild.errors import InputError
from stackbuild.image.records import Level
from stackbuild.oci.references import DIGEST, DOCKER_HUB, Reference
from stackbuild.settings import FILE_NAME, REQUIRABLE, Settings, load_settings
from stackbuild.stack.catalogue import SUFFIXES
from stackbuild.stack.values import plain

_HUB_HOSTS = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")
PINNED = re.compile(
    rf"(?P<name>[^:@]+)(?=[:@])(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>{DIGEST.pattern}))?", re.ASCII
)


@dataclass(frozen=True)
class Registry:
    host: str
    prefix: str = ""
    scheme: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        # GitHub keeps the capitals of an owner's name, which no registry takes.
        scheme, _, rest = plain(text).lower().rpartition("://")
        host, _, prefix = rest.rstrip("/").partition("/")
        if "@" in rest:
            fix = "Leave out the user and password, and run `docker login`."
            raise InputError("the registry's name holds an `@`", fix=fix)
        try:
            is_sound = Reference.parse(f"{rest.rstrip('/')}/name").host == host
        except InputError:
            is_sound = False
        port = re.search(r":(\d+)$", host)
        if not is_sound or scheme not in ("", "http", "https") or (port and int(port[1]) > 65535):
            raise InputError(
                f"`{text}` is not a registry",
                fix="Write HOST[/PREFIX], such as ghcr.io/my-lab or registry.example.org:5000.",
            )
        if host in _HUB_HOSTS and (not prefix or "/" in prefix):
            account = prefix.partition("/")[0] or "ACCOUNT"
            raise InputError(
                f"`{text}` can't hold images: on Docker Hub each is directly below an account",
                fix=f"Write {DOCKER_HUB}/{account}.",
            )
        return cls(host, prefix, scheme or None)

    def path(self, name: str) -> str:
        return f"{self.prefix}/{name}".lstrip("/")

    def __str__(self) -> str:
        return f"{self.host}/{self.prefix}".rstrip("/")


def subject_in_registry(subject: str) -> tuple[str, Settings]:
    """The name or glob to look for, and the settings that name the registry. The path of a stack
    means that stack's name, in the registry of its own project."""
    path = Path(subject)
    if path.suffix in SUFFIXES and path.is_file():
        return path.stem, load_settings(path.parent)
    return subject, load_settings()


def named_image(text: str, registry: str | None) -> tuple[str, str | None, str | None, Settings]:
    """The stack, the tag or digest, and the registry in `[REGISTRY/]STACK[:HASH]` or a path."""
    registry, text = split_registry(text, registry)
    if (pinned := PINNED.fullmatch(text)) and not Path(text).is_file():
        return pinned["name"], pinned["digest"] or pinned["tag"], registry, load_settings()
    stack, settings = subject_in_registry(text)
    if not stack.strip() or set(stack) & set("*?[:@/"):
        raise InputError(f"`{text}` is not the name of one stack", fix="Write STACK or STACK:HASH.")
    return stack, None, registry, settings


def split_registry(text: str, registry: str | None) -> tuple[str | None, str]:
    """An image's name may begin with its registry, which then wins over the one given."""
    if "/" in text and not Path(text).is_file() and not text.endswith(SUFFIXES):
        registry, _, text = text.rpartition("/")
        Registry.parse(registry)  # now, so that a fault is not laid to --registry
    return registry, text


def configured_registry(option: str | None, settings: Settings) -> Registry | None:
    text = option or settings.registry
    try:
        return Registry.parse(text) if text else None
    except InputError as error:
        error.where = _source(option, "registry")
        raise


def chosen_registry(option: str | None, settings: Settings) -> Registry:
    if registry := configured_registry(option, settings):
        return registry
    fix = f"Pass --registry HOST[/PREFIX], or set STACKBUILD_REGISTRY or `registry` in {FILE_NAME}."
    raise InputError("no registry is named", fix=fix)


def required_level(option: str | None, settings: Settings) -> Level:
    text = plain(option or settings.require).lower()
    if text not in REQUIRABLE:
        message = f"the required level must be {' or '.join(REQUIRABLE)}, not `{text}`"
        raise InputError(message, where=_source(option, "require"))
    return cast(Level, text)


def _source(option: str | None, key: str) -> str:
    variable = f"STACKBUILD_{key.upper()}"
    if option:
        return f"--{key}"
    return variable if os.environ.get(variable, "").strip() else FILE_NAME
