"""stackbuild's own settings: where its state lives, and `stackbuild.toml`."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from stackbuild.errors import InputError
from stackbuild.host import project
from stackbuild.host.text import UNREADABLE, decode

FILE_NAME = project.SETTINGS_FILE
_NAMED_MIRRORS = ("pypi", "conda", "debian", "debian-security", "ubuntu")
_KEYS = ("ca", "proxy", "registry", "require", "signing-key", "public-key", "transparency-log")
# What a project's file may not change, by the key in the user's own file that settles it.
_SETTLES = {"public-key": ("public-key",), "signing-key": ("signing-key", "transparency-log")}
_SHARE = ("public", "all", "none")
REQUIRABLE = ("probed-cpu", "probed-gpu")


@dataclass(frozen=True)
class Settings:
    home: Path
    # Keyed by a name above, a registry's host, or the start of a URL.
    mirrors: Mapping[str, str] = field(default_factory=dict)
    ca: Path | None = None
    proxy: str | None = None
    registry: str | None = None  # HOST[/PREFIX], where the lab's images are published
    require: str = REQUIRABLE[0]  # the level that an image needs to be pushed
    signing_key: str | None = None  # a path, or a URI that cosign knows
    public_key: str | None = None  # the path of a file with one or more
    transparency_log: str | None = None  # the URL of a Rekor
    # Only variables set these two: a project's file may be a stranger's.
    shared_store: Path | None = None
    share: str = _SHARE[0]  # which downloads the user puts there


def home() -> Path:
    chosen = os.environ.get("STACKBUILD_HOME") or platformdirs.user_cache_dir("stackbuild", False)
    return Path(os.path.expanduser(chosen)).absolute()


def load_settings(start: Path = Path()) -> Settings:
    """The user's file, overridden by the project's, overridden by the environment.

    `start` is the folder of the stack at hand, whose project may not be the current one. It may
    be a stranger's, and so has no say over the user's own keys.
    """
    mirrors: dict[str, str] = {}
    ca: Path | None = None
    texts: dict[str, str] = {}
    settled: set[str] = set()
    personal = platformdirs.user_config_path("stackbuild", False) / FILE_NAME
    for path in (personal, *project.settings_files(start)):
        if not path.is_file():
            continue
        values, its_mirrors = _read(path)
        mirrors |= its_mirrors
        for key in values.keys() & {"signing-key", "public-key"}:
            values[key] = _key_at(path.parent, values[key])
        texts |= {key: value for key, value in values.items() if key not in settled}
        if path == personal:
            settled = {key for own in values.keys() & _SETTLES for key in _SETTLES[own]}
        if "ca" in values:
            ca = path.parent / os.path.expanduser(values["ca"])
    if registry := os.environ.get("STACKBUILD_REGISTRY_MIRROR"):
        mirrors["docker.io"] = registry
    shared_store = os.environ.get("STACKBUILD_SHARED_STORE", "").strip()
    if shared_store and os.name == "nt":
        raise InputError("STACKBUILD_SHARED_STORE does not work on Windows", fix="Unset it.")
    if (share := os.environ.get("STACKBUILD_SHARE", "").strip() or _SHARE[0]) not in _SHARE:
        raise InputError(f"STACKBUILD_SHARE is {share!r}", fix="Set it to public, all or none.")
    return Settings(
        home(),
        mirrors,
        ca,
        texts.get("proxy"),
        os.environ.get("STACKBUILD_REGISTRY", "").strip() or texts.get("registry"),
        os.environ.get("STACKBUILD_REQUIRE", "").strip() or texts.get("require", REQUIRABLE[0]),
        _key("STACKBUILD_SIGNING_KEY", texts.get("signing-key")),
        _key("STACKBUILD_PUBLIC_KEY", texts.get("public-key")),
        texts.get("transparency-log"),
        shared_store=Path(os.path.expanduser(shared_store)).absolute() if shared_store else None,
        share=share,
    )


def _key(variable: str, in_file: str | None) -> str | None:
    """An empty variable is what CI makes of a missing secret, so it must not turn a key off."""
    text = os.environ.get(variable, "").strip()
    if "-----BEGIN" in text:  # which an error about a missing file would print
        raise InputError("this must name a key's file, and not hold the key", where=variable)
    chosen = _key_at(Path(), text) if text else in_file
    return None if chosen == "none" else chosen


def _key_at(folder: Path, text: str) -> str:
    if text == "none" or "://" in text or text.startswith("pkcs11:"):
        return text
    return str((folder / os.path.expanduser(text)).absolute())


def _read(path: Path) -> tuple[dict[str, str], dict[str, str]]:
    where = str(path)
    try:
        text = decode(path.read_bytes())
        values = tomllib.loads(text.replace("\u00a0", " "))  # as pasted from a web page
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"this is not valid TOML: {error}", where=where) from None
    mirrors = values.pop("mirrors", {})
    if not isinstance(mirrors, dict):
        raise InputError("`mirrors` must be a table: write `[mirrors]`", where=where)
    for key in values.keys() - _KEYS:
        fix = f"Use {', '.join(_KEYS)} or [mirrors]."
        raise InputError(f"unknown key `{key}`", where=where, fix=fix)
    for key, value in (values | mirrors).items():
        if not isinstance(value, str) or not value:
            fix = 'Quote values, and keys that hold a dot: "docker.io" = "registry.example.org"'
            raise InputError(f"`{key}` must be text, and not empty", where=where, fix=fix)
        if "-----BEGIN" in value:
            raise InputError(f"`{key}` must name a key's file, and not hold the key", where=where)
        if UNREADABLE in key + value:
            raise InputError(f"`{key}` is not UTF-8", where=where, fix="Save the file as UTF-8.")
    for key in mirrors:
        if key in _KEYS:
            raise InputError(f"`{key}` is not a mirror", where=where, fix="Put it above [mirrors].")
        if key not in _NAMED_MIRRORS and "." not in key and ":" not in key:
            fix = f"Use {', '.join(_NAMED_MIRRORS)}, a registry's host, or the start of a URL."
            raise InputError(f"unknown mirror `{key}`", where=where, fix=fix)
    return values, {key.rstrip("/"): value.rstrip("/") for key, value in mirrors.items()}
