"""Debian's docker-registry on loopback: open, with TLS and a password, or behaving as GHCR does."""

import base64
import datetime
import ipaddress
import json
import re
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from servers import Handler, serve

USER, PASSWORD = "lab", "open sesame"
_BCRYPT = "$2b$04$T0vIIsfTaCIeUqOprJPCt.1EEpXLpnZ/BgGpI9VHp/t1FFJ9puQ5G"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
_PEM = serialization.Encoding.PEM


@dataclass
class Served:
    host: str
    folder: Path

    @property
    def ca(self):
        return self.folder / "certificate.pem"

    def requests(self):
        """The method and path of each request that has succeeded, oldest first."""
        log = (self.folder / "access.log").read_text()
        return re.findall(r'"([A-Z]+) (/v2/\S*) HTTP/[\d.]+" 2', log)

    def downloads(self, since=0):
        """The digests of the blobs that were fetched."""
        fetched = (path for method, path in self.requests()[since:] if method == "GET")
        return {path.rpartition("/")[2] for path in fetched if "/blobs/sha256:" in path}

    def tags(self, repository):
        """Each tag's digest, from the registry's own files."""
        root = self.folder / "blobs/docker/registry/v2/repositories" / repository
        links = root.glob("_manifests/tags/*/current/link")
        return {link.parents[1].name: link.read_text() for link in links}

    def image_tags(self, repository):
        """Without those of its history and its signatures."""
        held = self.tags(repository)
        return {tag: held[tag] for tag in held if not re.search("-[0-9a-f]{64}$", tag)}

    def layers(self, digest):
        return [layer["digest"] for layer in json.loads(self.blob(digest).read_bytes())["layers"]]

    def blob(self, digest):
        name = digest.removeprefix("sha256:")
        return self.folder / "blobs/docker/registry/v2/blobs/sha256" / name[:2] / name / "data"


class Issuer:
    """A key with a certificate of its own making, for TLS on loopback and for signing tokens."""

    def __init__(self, folder):
        key, name = rsa.generate_private_key(65537, 2048), x509.Name.from_rfc4514_string("CN=test")
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        certificate = builder.add_extension(addresses, False).sign(key, hashes.SHA256())
        self._key, self._expiry = key, int((now + day).timestamp())
        self._der = base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()
        self.tls = {"certificate": str(folder / "certificate.pem"), "key": str(folder / "key.pem")}
        Path(self.tls["certificate"]).write_bytes(certificate.public_bytes(_PEM))
        Path(self.tls["key"]).write_bytes(
            key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )

    def settings(self, realm):
        names = {"realm": realm, "service": "test", "issuer": "test"}
        return {"token": names | {"rootcertbundle": self.tls["certificate"]}}

    def token(self, rights):
        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        access = [{"type": "repository", "name": k, "actions": v} for k, v in rights.items()]
        claims = {"iss": "test", "aud": "test", "exp": self._expiry, "access": access}
        parts = ({"typ": "JWT", "alg": "RS256", "x5c": [self._der]}, claims)
        signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        signature = encoded(self._key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))
        return (signed + b"." + signature).decode()


@contextmanager
def running(folder, auth=None, tls=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    host = "{}:{}".format(*address)
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "blobs")}},
        "http": {"addr": host, "tls": tls or {}},
        "auth": auth or {},
    }
    (folder / "registry.yml").write_text(json.dumps(settings))
    command = ["docker-registry", "serve", folder / "registry.yml"]
    with (
        (folder / "access.log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=subprocess.DEVNULL) as process,
    ):
        try:
            while True:
                with suppress(ConnectionError), socket.create_connection(address):
                    break
                assert process.poll() is None, "docker-registry did not start"
                time.sleep(0.05)
            yield Served(host, folder)
        finally:
            process.terminate()


def with_password(folder):
    (folder / "htpasswd").write_text(f"{USER}:{_BCRYPT}\n")
    auth = {"htpasswd": {"realm": "lab", "path": str(folder / "htpasswd")}}
    return running(folder, auth, Issuer(folder).tls)


class _OnlyGet(Handler):
    def do_POST(self):
        """containerd asks for a token this way first, and takes this status to mean: use GET."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_error(405)


@contextmanager
def like_ghcr(folder):
    """A token for each scope. Anyone may read and only USER write; there is no catalogue, nothing
    can be deleted, and a stranger is refused a repository that does not exist."""
    issuer = Issuer(folder)

    def grant(request):
        is_user = request.headers.get("Authorization") == f"Basic {BASIC}"
        rights = {}
        for scope in parse_qs(urlsplit(request.path).query).get("scope", ()):
            kind, name, actions = scope.split(":")
            if kind != "repository" or not (is_user or served.tags(name)):
                return request.send_error(403)
            rights[name] = actions.split(",") if is_user else ["pull"]
        return json.dumps({"token": issuer.token(rights)}).encode()

    with serve() as server, running(folder, issuer.settings(f"{server.url}/token")) as served:
        server.files["/token"], server.RequestHandlerClass = grant, _OnlyGet
        yield served
