"""The lab's keys, and cosign, which signs and verifies with them.

cosign is given files, and never the registry: stackbuild's own client stores what it signs. So the
same logins, CAs and proxy serve, and cosign needs no network unless the settings name a key service
or a transparency log.
"""

import base64
import json
import os
import platform
import re
import shutil
import subprocess
import threading
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from stackbuild.errors import HostError, InputError, NetworkError
from stackbuild.facts.versions import at_least
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fetch.members import conda_member
from stackbuild.fetch.tools import pinned
from stackbuild.host.process import ask
from stackbuild.host.text import decode

BUNDLE = "application/vnd.dev.sigstore.bundle.v0.3+json"
STATEMENT = "application/vnd.in-toto+json"

# Earlier ones ask Sigstore's servers for their trusted root, even to verify with a key.
_OLDEST = "3.0.4"
_PUBLIC_KEY = re.compile(r"-----BEGIN PUBLIC KEY-----([\w+/=\s]+)-----END PUBLIC KEY-----")
_SECONDS = 180


class Cosign:
    def __init__(self, fetcher: Fetcher, *, signing: bool = False) -> None:
        """The signing key, and so its password, is used only by a command that is `signing`."""
        self._fetcher, self._settings = fetcher, fetcher.settings
        self._key = fetcher.settings.signing_key if signing else None
        self._unpacking = threading.Lock()
        self._program: str | None = None

    @property
    def signs(self) -> bool:
        return bool(self._key)

    @cached_property
    def trusted(self) -> tuple[str, ...]:
        """The public keys to believe. With none, whatever the registry says is believed.

        A signer with no public key believes its own key, or it would sign on a stranger's word.
        """
        named = self._named_keys()
        if not self._key:
            return named
        own = _keys_in(self._with_key("public-key").stdout)
        if named and own[0] not in named:
            raise InputError(
                "the signing key belongs to none of the public keys, so `pull` would refuse what "
                "it signs",
                fix="Add its public key to the file that `public-key` names.",
            )
        return named or own

    def sign(self, statement: Mapping[str, Any]) -> bytes:
        """The Sigstore bundle of an in-toto statement."""
        log = self._settings.transparency_log
        with self._fetcher.cache.scratch() as folder:
            (folder / "statement").write_text(json.dumps(statement))
            self._with_key(
                "attest-blob",
                f"--statement={folder / 'statement'}",
                f"--bundle={folder / 'bundle'}",
                "--use-signing-config=false",  # which it would download from Sigstore
                f"--rekor-url={log}" if log else "--tlog-upload=false",
                "--yes",
            )
            return (folder / "bundle").read_bytes()

    def verifies(self, key: str, statement: bytes, signature: str) -> bool:
        """cosign gets a bundle of just these two. Given the registry's own, it might read another
        statement out of it than we do."""
        envelope = {
            "payloadType": STATEMENT,
            "payload": base64.b64encode(statement).decode(),
            "signatures": [{"sig": signature}],
        }
        material = {"publicKey": {"hint": "key"}}
        bundle = {"mediaType": BUNDLE, "verificationMaterial": material, "dsseEnvelope": envelope}
        with self._fetcher.cache.scratch() as folder:
            (folder / "key").write_text(key)
            (folder / "bundle").write_text(json.dumps(bundle))
            done = self._run(
                "verify-blob-attestation",
                f"--key={folder / 'key'}",
                f"--bundle={folder / 'bundle'}",
                "--insecure-ignore-tlog",  # the trust is in the key, and not in a log
                "--check-claims=false",  # the caller reads the statement
            )
        if "loading verifier" in done.stderr:
            raise InputError(f"a public key of `public-key` can't be used: {_complaint(done)}")
        if done.returncode not in (0, 1):  # a crash must not make a withdrawal look forged
            raise HostError(f"cosign failed: {_complaint(done)}")
        return done.returncode == 0

    def _named_keys(self) -> tuple[str, ...]:
        if not (path := self._settings.public_key):
            return ()
        fix = "`public-key` names the cosign.pub of `cosign generate-key-pair`."
        try:
            keys = _keys_in(decode(Path(path).read_bytes()))
        except OSError as error:
            message = f"the public key can't be read: {error.strerror}"
            raise InputError(message, where=path, fix=fix) from None
        if not keys:
            raise InputError("this holds no public key", where=path, fix=fix)
        return keys

    def _with_key(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        done = self._run(*arguments, f"--key={self._key}")
        if not done.returncode:
            return done
        said = _complaint(done)
        if "rekor" in said.lower() and self._settings.transparency_log:
            raise NetworkError(f"the transparency log did not take the signature: {said}")
        fix = "`signing-key` names the cosign.key of `cosign generate-key-pair`."
        if "decrypt" in said:
            fix = "Set COSIGN_PASSWORD to its password."
        raise InputError(f"the signing key can't be used: {said}", where=self._key, fix=fix)

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        with self._unpacking:
            self._program = self._program or _find(self._fetcher)
        # cosign takes any option from a variable COSIGN_OPTION, such as a timestamp server.
        kept = ("COSIGN_PASSWORD", (self._key or "").removeprefix("env://"))
        env = {
            name: value
            for name, value in os.environ.items()
            if name in kept or name.startswith("COSIGN_PKCS11_") or not name.startswith("COSIGN_")
        }
        return ask([self._program, *arguments], _SECONDS, {"COSIGN_PASSWORD": ""} | env)


def _keys_in(text: str) -> tuple[str, ...]:
    """Each in one spelling, so that they can be compared."""
    bodies = ("".join(body.split()) for body in _PUBLIC_KEY.findall(text))
    return tuple(f"-----BEGIN PUBLIC KEY-----\n{b}\n-----END PUBLIC KEY-----\n" for b in bodies)


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    said = re.search(r"^Error: (.*)", done.stderr, re.MULTILINE)
    return said[1] if said else f"it ended with {done.returncode}"


def _find(fetcher: Fetcher) -> str:
    """The pinned one. Where that can't run or be had, the one on the PATH."""
    fix = f"Put cosign {_OLDEST} or later on the PATH."
    installed = shutil.which("cosign")
    if (platform.system(), platform.machine()) == ("Linux", "x86_64"):
        try:
            return str(_unpacked(fetcher))
        except NetworkError as error:
            if not installed:
                raise NetworkError(f"cosign can't be had: {error.message}", fix=fix) from None
    if not installed:
        raise HostError("signatures need cosign, which is not installed", fix=fix)
    version = re.search(r"GitVersion:\s*v(\d+\.\d+\.\d+)", ask([installed, "version"]).stdout)
    if not (version and at_least(version[1], _OLDEST)):
        raise HostError(f"{installed} is too old, or does not tell its version", fix=fix)
    return installed


def _unpacked(fetcher: Fetcher) -> Path:
    (package,) = pinned("cosign")
    path = fetcher.cache.entry("tools", f"cosign-{package.sha256}")
    if not fetcher.cache.is_intact(path):
        fetcher.cache.write_sealed(path, conda_member(fetcher.fetch(package), "bin/cosign"), 0o755)
    return path
