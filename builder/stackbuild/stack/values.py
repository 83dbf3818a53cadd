"""Each kind of value in a stack, from what was typed to its one spelling.

The first half is plain functions that raise InputError. The second fits them to pydantic.
"""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import BaseModel, BeforeValidator, ConfigDict, WithJsonSchema

from stackbuild.credentials import holds_credential, is_secret_variable
from stackbuild.distributions.file_names import parse_file_name, url_file_name
from stackbuild.errors import InputError
from stackbuild.oci.references import Reference

LOOPBACK = "127.0.0.1"
BASES = ("nvidia", "packages", "legacy")
_DASHES = dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-")
_CONDA = re.compile(r"(?:[\w-]+::)?(?P<name>\w[\w.-]*)(?:[ =<>!~][\w.*,|=<>!~+ -]*)?", re.ASCII)
_LIST_OF_PACKAGES = re.compile(r"[^\s@=<>;]+\.(txt|in|pip|toml|lock)|[^\s@]*env\w*\.ya?ml", re.I)
_APT = re.compile(r"[a-z0-9][a-z0-9+.-]+(=[0-9][\w.+:~-]*)?", re.ASCII)
_PORT = re.compile(r"(?:(?:(?P<address>[\d.]+):)?(?P<outer>\d{1,5}):)?(?P<inner>\d{1,5}(/udp)?)")
_DRIVE = "[A-Za-z]" if os.name == "nt" else "[A-Z]"  # elsewhere `x:/data` mounts a folder x
_MOUNT = re.compile(
    rf"(?P<source>(?:{_DRIVE}:(?=[/\\]))?.+?)(?::(?P<target>/[^:]*))?(?::(?P<mode>r[ow]))?"
)

# Editors read `10.0` as a number, though stackbuild reads every scalar as text.
SCALAR = WithJsonSchema({"type": ["string", "number", "null"]})
TEXTS = WithJsonSchema(
    {"type": ["array", "string", "number", "null"], "items": {"type": ["string", "number"]}}
)


def plain(text: str) -> str:
    """Without full-width forms, or a word processor's quotes and dashes."""
    text = unicodedata.normalize("NFKC", text).translate(_DASHES)
    return text.strip().strip("\u2018\u2019\u201c\u201d")


def public(text: str) -> str:
    """Every value passes here before any message can quote it."""
    if holds_credential(plain(text)):
        raise InputError(
            "this holds a login or a token, and a stack is copied to its lock and its image",
            fix="Write it without that, and put the login in ~/.netrc. If a token must be in the "
            "URL's path, map the plain URL to it under [mirrors] in your own stackbuild.toml.",
        )
    return text


def requirement(text: str) -> str:
    text = plain(text)
    if text.startswith("-"):
        fix = "List each package here, and an index's URL under `indexes`."
        raise InputError(f"`{text}` is an option of pip, not a package", fix=fix)
    if re.search(r"(^|@\s*)(git|hg|svn|bzr)\+", text):
        raise InputError(f"`{text}` is a repository", fix="List it under `source`, with `git`.")
    if re.match(r"[<>]|[!=~]=", text):
        fix = 'Within [ ], a comma ends an item. Put the whole in quotes: ["numpy>=1.20,<1.24"].'
        raise InputError(f"`{text}` is a version's limit with no package", fix=fix)
    if _LIST_OF_PACKAGES.fullmatch(text):
        fix = f"List its packages here, or start a stack with `stackbuild new --from {text}`."
        raise InputError(f"`{text}` is a file, not a package", fix=fix)
    if re.match(r"\w+://", text):
        text = f"{_linked_project(text)} @ {text}"
    try:
        parsed = Requirement(text)
    except InvalidRequirement as error:
        hint = "pip pins with `==`." if re.search(r"[^=<>!~]=[^=]", text) else None
        cause = str(error).splitlines()[0]
        raise InputError(f"`{text}` is not a pip requirement: {cause}", fix=hint) from None
    if parse_file_name(parsed.name) and not parsed.url:
        raise InputError(f"`{text}` is a file's name", fix="Give its https: or file: URL.")
    parsed.name = canonicalize_name(parsed.name)
    if parsed.url and _linked_project(url(parsed.url)) != parsed.name:
        raise InputError(f"{url_file_name(parsed.url)} is not a file of {parsed.name}")
    return str(parsed)


def conda_spec(text: str) -> str:
    text = plain(text)
    if not (match := _CONDA.fullmatch(text)):
        raise InputError(f"`{text}` is not a conda package, such as `ffmpeg` or `ffmpeg=4.3`")
    if "::" in text:
        raise InputError(f"`{text}` names a channel", fix="List the channel under `channels`.")
    if match["name"].lower() in ("python", "cudatoolkit", "cudnn"):
        raise InputError(f"{match['name']} is set by the keys `python`, `cuda` and `cudnn`")
    return match["name"].lower() + text[match.end("name") :]


def apt_package(text: str) -> str:
    name, equals, version = plain(text).partition("=")
    text = name.strip().lower() + equals + version.lstrip("= ")
    if not _APT.fullmatch(text):
        fix = "Write one package to a line: `git`, or `git=VERSION`."
        raise InputError(f"`{text}` is not an apt package", fix=fix)
    return text


def url(text: str) -> str:
    text = plain(public(text))
    try:
        parts = urlsplit(text)
    except ValueError:
        raise InputError("this is not a URL: its host can't be read") from None
    if parts.scheme not in ("http", "https", "file") or re.search(r"\s", text):
        raise InputError(f"`{text}` is not an https:, http: or file: URL")
    return text.rstrip("/")


def channel(text: str) -> str:
    text = plain(text)
    return text if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)*", text, re.ASCII) else url(text)


def day(text: str) -> str:
    match = re.fullmatch(r"(\d{4})[-/.\u5e74](\d\d?)[-/.\u6708](\d\d?)\u65e5?", plain(text))
    try:
        if match:
            return date(*map(int, match.groups())).isoformat()
    except ValueError:
        pass
    raise InputError(f"`{text}` is not a date as year-month-day, such as 2019-06-30")


def flag(text: str) -> bool:
    word = plain(text).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InputError(f"`{text}` is neither true nor false")
    return word in ("true", "yes", "on", "1")


def base(text: str) -> str:
    text = plain(public(text))
    if text.lower() in BASES:
        return text.lower()
    if not re.search("[:/]", text):
        fix = "Use nvidia, packages, legacy, or an image with its tag, such as `ubuntu:22.04`."
        raise InputError(f"unknown base `{text}`", fix=fix)
    Reference.parse(text)
    return text


def module(text: str) -> str:
    text = plain(text)
    if not all(part.isidentifier() for part in text.split(".")):
        raise InputError(f"`{text}` is not a module's name as `import` takes it")
    return text


def variable(name: str, value: str) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        shown = re.sub(r"(?s)([=:]).+", r"\1...", name)  # what follows is a value
        raise InputError(f"`{shown}` is not a variable's name", fix="Write `NAME: value`.")
    if is_secret_variable(name, value):
        raise InputError(
            f"`{name}` holds a credential, which anyone with the image or the stack could read",
            fix=f"Leave it out, and pass it when you run: `run: {{env: [{name}]}}` in the stack, "
            f"or `stackbuild run -e {name} ...`. "
            "The login of an index or a repository belongs in ~/.netrc.",
        )
    if any(unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") for c in value):
        raise InputError(f"the value of {name} holds a line break or a control character")
    if re.search(rf"\$\{{?{name}\b", value):
        raise InputError(f"${name} is not expanded in `env`", fix="Write the whole value out.")


def passed_variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name := plain(text), re.ASCII):
        shown = re.sub(r"(?s)([=:]).+", r"\1...", name)
        fix = "List names alone: the values are the caller's. Fixed ones go in the stack's `env`."
        raise InputError(f"{shown!a} is not a variable's name", fix=fix)
    return name


def port(text: str) -> str:
    """As ADDRESS:HOST_PORT:CONTAINER_PORT."""
    match = _PORT.fullmatch(plain(text))
    inner = match["inner"].partition("/")[0] if match else "0"
    if not match or not all(0 < int(port) < 65536 for port in (inner, match["outer"] or inner)):
        raise InputError(f"`{text}` is not a port", fix="Write 8888, or 9000:8888.")
    # A notebook is a shell for whoever reaches it, so other machines have to be asked for.
    return f"{match['address'] or LOOPBACK}:{int(match['outer'] or inner)}:{match['inner']}"


def local_port(text: str) -> str:
    if not (published := port(text)).startswith(f"{LOOPBACK}:"):
        fix = f"Leave out the address. To let other machines in, pass `run -p {published}`."
        raise InputError("a stack's ports are for this machine only", fix=fix)
    return published


def mount(text: str, near: Path = Path()) -> tuple[Path, str, bool]:
    """The folder, its place in the container, and whether it is read-only."""
    if not (match := _MOUNT.fullmatch(text)) or "\0" in text:
        fix = "Write FOLDER, FOLDER:/place or FOLDER:/place:ro."
        raise InputError(f"{text!a} is not a folder to mount", fix=fix)
    source = (near / os.path.expanduser(match["source"])).absolute()
    place = match["target"] or source.as_posix().removeprefix(source.drive)
    if (target := posixpath.normpath("/" + place.lstrip("/"))) == "/":
        raise InputError(
            f"`{text}` would hide the whole image", fix="Give it a place: FOLDER:/data"
        )
    return source, target, match["mode"] == "ro"


def _linked_project(address: str) -> str:
    if not (parsed := parse_file_name(url_file_name(url(address)))):
        fix = "Link to a wheel, or an sdist with a name such as `thing-1.0.tar.gz`."
        raise InputError(f"{address} is not a package's file", fix=fix)
    return parsed.project


class BadValueError(ValueError):
    """Carries an InputError through pydantic, which adds the value's place."""

    def __init__(self, cause: InputError, key: str | None = None) -> None:
        super().__init__(cause.message)
        self.cause, self.key = cause, key


def text(parse: Callable[[str], object]) -> BeforeValidator:
    """A field that is one scalar, read by `parse`."""
    return BeforeValidator(lambda value: parsed(value, parse))


def parsed(value: object, parse: Callable[[str], object]) -> object:
    try:
        if not isinstance(value, str):
            found = {"dict": "`key: value`", "list": "a list"}.get(type(value).__name__, "nothing")
            fix = "Put text that holds `: ` in quotes." if isinstance(value, dict) else None
            raise InputError(f"one value belongs here, not {found}", fix=fix)
        return parse(public(value))
    except InputError as error:
        raise BadValueError(error) from None


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _variables(env: object) -> object:
    if not isinstance(env, dict):
        raise BadValueError(InputError("`env` takes `NAME: value` lines"))
    for name, value in env.items():
        try:
            variable(name, value if isinstance(value, str) else "")
        except InputError as error:
            raise BadValueError(error, name) from None
    return {name: value or "" for name, value in env.items()}


LIST = BeforeValidator(_listed)


Variables = Annotated[
    dict[str, Annotated[str, text(str)]],
    BeforeValidator(_variables),
    WithJsonSchema(
        {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}
    ),
]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
