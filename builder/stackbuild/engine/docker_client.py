"""Reaching the Docker daemon, and reading its failures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import docker
import docker.errors
import docker.types
import requests

from stackbuild.engine.docker_endpoint import Endpoint
from stackbuild.errors import HostError, NetworkError
from stackbuild.fetch.logins import usable_login
from stackbuild.names import Reference

FAILURES = (docker.errors.DockerException, requests.RequestException)


def connect(endpoint: Endpoint) -> docker.DockerClient:
    is_ssh, paths, tls = endpoint.host.startswith("ssh:"), endpoint.certificates, None
    if not endpoint.is_context:
        return docker.from_env(timeout=15, use_ssh_client=is_ssh)
    if paths:
        tls = docker.TLSConfig(
            client_cert=(paths["cert.pem"], paths["key.pem"]) if "key.pem" in paths else None,
            ca_cert=paths.get("ca.pem"),
            verify=endpoint.verify,
        )
    return docker.DockerClient(endpoint.host, tls=tls or False, timeout=15, use_ssh_client=is_ssh)


@contextmanager
def asking(what: str) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        raise HostError(f"Docker could not {what}: {cause(error)}") from None


def transfer(call: Callable[..., Any], verb: str, reference: str, **options: str) -> None:
    """A push or pull, whose failure the daemon reports among its events, with status 200."""
    host = Reference.parse(reference).host
    login, given = usable_login(host), {}
    if login:
        given = {"username": login.user, "password": login.password, "serveraddress": host}
        given["identitytoken"] = login.identity_token
    try:
        events = call(reference, stream=True, decode=True, auth_config=given, **options)
        said = " ".join(event["error"] for event in events if "error" in event)
    except FAILURES as error:
        said = cause(error)
    if not said:
        return
    fix = None
    if "HTTP response to HTTPS" in said:
        fix = "Docker takes plain HTTP only from its `insecure-registries`."
    elif "x509" in said:
        fix = f"Docker needs the registry's CA as /etc/docker/certs.d/{host}/ca.crt."
    raise NetworkError(f"can't {verb} {reference}: {said}", fix=fix)


def cause(error: Exception) -> str:
    text = str(getattr(error, "explanation", None) or error)
    if "PermissionError" in text:
        return "permission denied on its socket (join the `docker` group)"
    if "FileNotFoundError" in text or "ConnectionRefusedError" in text:
        return "no daemon is listening"
    return text
