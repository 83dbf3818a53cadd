"""The names of images: taking one apart, and naming a stack's own."""

import hashlib
import re
from dataclasses import dataclass
from typing import Self

from stackbuild.errors import InputError

DOCKER_HUB = "docker.io"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    r"(?:(?P<host>localhost|[\w.-]+:\d+|[\w-]+(?:\.[\w-]+)+)/)?"
    rf"(?P<path>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?"
    rf"(?:@(?P<digest>{DIGEST.pattern}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    host: str
    path: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _REFERENCE.fullmatch(text)):
            text = re.sub(r"^[^/]*:[^/]*@(?=[^/]*/)", "", text)  # a login
            raise InputError(f"`{text}` is not an image's name, such as `nvidia/cuda:12.4.1-base`")
        host, path = match["host"] or DOCKER_HUB, match["path"]
        if host == DOCKER_HUB and "/" not in path:
            path = f"library/{path}"
        return cls(host, path, match["tag"], match["digest"])

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        digest = f"@{self.digest}" if self.digest else ""
        return f"{self.host}/{self.path}{tag}{digest}"


def digest_of(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def is_path(text: str) -> bool:
    return bool(re.fullmatch(rf"{_PART}(?:/{_PART})*", text))


def slug(stack: str) -> str:
    """Engines take only lower-case ASCII, so other names get a hash to keep them apart."""
    plain = re.sub(r"[^a-z0-9]{2,}|[^a-z0-9._-]", "-", stack.lower()).strip("._-")[:100]
    return plain if plain == stack.lower() else f"{plain or 'stack'}-{_short_hash(stack)}"


def local_repository(stack: str) -> str:
    return f"stackbuild/{slug(stack)}"


def variant_of(base: str) -> str:
    """What stands in place of `latest` for a build with `--base`."""
    return base if base.isalpha() else f"base-{_short_hash(base)}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
