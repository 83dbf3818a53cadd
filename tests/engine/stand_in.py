"""A stand-in for an `nvidia/cuda` image, and a real registry with token auth to hold it."""

import json
import re
import shlex
import subprocess
from contextlib import contextmanager

import httpx

from engine.probe_support import stub
from engine.registries import Issuer, running
from stackbuild import api

BANNER = "== CUDA =="
VENDOR = "https://developer.download.nvidia.com/compute/cuda/repos"
OCI = "application/vnd.oci.image"


def build_stand_in(derive, tmp_path, cuda, key, steps=("os",)):
    """The first steps of the main stack's image, dressed as NVIDIA's: Ubuntu's release file and
    sources, a vendor's repository with no key, a banner, the start-up check and cuda-compat."""
    context = tmp_path / "stand-in"
    head = api.render("tf1.13-cu10.0", context=context).split("\n\n")
    starts = f"(source=|ADD )({'|'.join(steps)})-"
    lines = ["FROM scratch", *(part for part in head if re.search(starts, part))]
    files = {
        str(path.relative_to(context)): path
        for step in steps
        for path in context.glob(f"{step}-*/**/*")
        if path.is_file()
    }
    dress = {
        "usr/lib/os-release": b'ID=ubuntu\nVERSION_ID="22.04"\nVERSION_CODENAME=jammy\n',
        "etc/apt/sources.list": b"deb http://archive.ubuntu.com/ubuntu/ jammy main\n",
        "etc/apt/sources.list.d/cuda.list": f"deb {VENDOR}/ubuntu2204/x86_64 /\n".encode(),
        "etc/apt/trusted.gpg.d/ubuntu.asc": key,
        "opt/nvidia/nvidia_entrypoint.sh": f'echo "{BANNER}"\nexec "$@"\n'.encode(),
        f"usr/local/cuda-{cuda.rpartition('.')[0]}/compat/libcuda.so.1": stub(),
    }
    lines += [
        "COPY dress/ /",
        f'ENV CUDA_VERSION={cuda} NVIDIA_REQUIRE_CUDA="cuda>={cuda.rpartition(".")[0]}"',
        "ENV NVIDIA_VISIBLE_DEVICES=all PATH=/usr/local/cuda/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        *["ENV CUDNN_VERSION=7.6.5.32"] * ("conda" in steps),
        'ENTRYPOINT ["/bin/sh", "/opt/nvidia/nvidia_entrypoint.sh"]',
    ]
    return derive(lines, files | {f"dress/{path}": content for path, content in dress.items()})


class Registry:
    def __init__(self, host, token):
        self.host = host
        self._api = f"http://{host}/v2/nvidia/cuda/manifests"
        self._headers = {"Authorization": f"Bearer {token}"}

    def publish(self, engine, tag, images):
        """Pushes an image for each architecture, under one index. Returns their digests."""
        command, entries = shlex.split(engine.command), []
        for architecture, image in images.items():
            name = f"{self.host}/nvidia/cuda:{architecture}"
            engine.tag(engine.image(image), name)
            insecure = ["--tls-verify=false"] * (engine.name != "docker")
            subprocess.run([*command, "push", "-q", *insecure, name], check=True)
            subprocess.run([*command, "rmi", name], check=True, capture_output=True)
            accept = f"{OCI}.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"
            got = httpx.get(
                f"{self._api}/{architecture}", headers=self._headers | {"Accept": accept}
            )
            entries.append(
                {
                    "mediaType": got.raise_for_status().headers["Content-Type"],
                    "digest": got.headers["Docker-Content-Digest"],
                    "size": len(got.content),
                    "platform": {"os": "linux", "architecture": architecture},
                }
            )
        index = {"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json", "manifests": entries}
        headers = self._headers | {"Content-Type": index["mediaType"]}
        httpx.put(f"{self._api}/{tag}", json=index, headers=headers).raise_for_status()
        return {entry["platform"]["architecture"]: entry["digest"] for entry in entries}


@contextmanager
def registry(folder, server):
    """Debian's docker-registry, which sends its clients to `server` for a token."""
    issuer = Issuer(folder)
    token = issuer.token({"nvidia/cuda": ["pull", "push"]})
    server.files["/token"] = json.dumps({"token": token}).encode()
    with running(folder, auth=issuer.settings(f"{server.url}/token")) as served:
        yield Registry(served.host, token)
