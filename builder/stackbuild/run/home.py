"""The home folder that lasts between the runs of a stack: what `pip install` puts in it, and the
caches in it that all stacks share."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from pathlib import Path, PurePosixPath

from stackbuild.engine.interface import Container, Engine, Mount
from stackbuild.errors import InputError
from stackbuild.facts.tables import table
from stackbuild.facts.versions import minor
from stackbuild.host.cache import Cache
from stackbuild.image.find import Found
from stackbuild.render import labels
from stackbuild.render.labels import TITLE
from stackbuild.stack.catalogue import find

# Two levels, for namespaces such as `google`, which packages share without hiding each other.
_MODULES = ("*.py", "*.so", "*.egg-link", "*/__init__.py", "*/*/__init__.py")
_LISTING_SECONDS = 120


def kept_home(found: Found, cache: Cache) -> Path:
    """One for each stack, however its image is named: what pip puts there fits only that Python."""
    name = found.image.labels.get(TITLE) or found.reference
    location = found.file.location if found.file else None
    if not location and labels.INPUTS in found.image.labels:
        with suppress(InputError):
            location = find(name)
    if location and not location.shipped:
        name += "-" + hashlib.sha256(bytes(location.path.resolve())).hexdigest()[:8]
    return cache.user_home(re.sub(r"[^\w.-]|^\.", "_", name))


def with_model_caches(container: Container, home: Mount, cache: Cache) -> Container:
    """Only downloads are shared. The folders around them hold tokens, settings and code."""
    shared = []
    for row in table("model-caches", Path(__file__).parent):
        own, place = home.source.resolve() / row["path"], PurePosixPath(home.target, row["path"])
        over = [one for one in container.mounts if place.is_relative_to(one.target)]
        # The container may have left a link in its home, which must not be followed out here.
        if max(over, key=lambda one: len(one.target)) != home or os.path.realpath(own) != str(own):
            continue
        with suppress(OSError):
            own.mkdir(parents=True, exist_ok=True)  # or the engine would make it, as root
            if not any(own.iterdir()):  # what a stack has downloaded for itself is not hidden
                (folder := cache.entry("models", row["name"])).mkdir(mode=0o700, exist_ok=True)
                shared.append(Mount(folder, str(place)))
    return replace(container, mounts=(*container.mounts, *shared))


def with_pip_rules(container: Container, found: Found, stack: str, *, keep_pins: bool) -> Container:
    """`stack` is how the user names it to `add`."""
    site = f"/opt/conda/{site_packages(found)}"
    start = f"import stackbuild_pip; stackbuild_pip.install({stack!a}, {keep_pins})\n"
    script = files("stackbuild.run") / "scripts/stackbuild_pip.py"
    added = {
        f"{site}/stackbuild-pip.pth": start.encode(),
        f"{site}/stackbuild_pip.py": script.read_bytes(),
    }
    return replace(container, files={**container.files, **added})


def hidden_modules(kept: Path, found: Found, engine: Engine) -> list[str]:
    """The image's modules that the home has too. Python looks in the home first.

    Packages' names would not do: `tensorflow` hides `tensorflow-gpu`.
    """
    if not (site := site_packages(found)):
        return []
    folder = kept / ".local" / site
    paths = [path.relative_to(folder).as_posix() for glob in _MODULES for path in folder.glob(glob)]
    if not paths:
        return []
    script = f"cd /opt/conda/{site} && printf '%s\\n' {' '.join(_MODULES)}"
    listing = engine.capture(Container(found.image.handle, ("sh", "-c", script)), _LISTING_SECONDS)
    shared = _modules(paths) & _modules(listing.stdout.splitlines())
    return sorted(name for name in shared if name.rpartition(".")[0] not in shared)


def with_locked_first(container: Container, found: Found) -> Container:
    """Python runs a .pth file's `import` line as it starts, once both folders are on its path."""
    locked = f"/opt/conda/{site_packages(found)}"
    line = (
        "import site, sys; path = sys.path; site.USER_SITE in path and "
        f"path.insert(path.index(site.USER_SITE), path.pop(path.index({locked!r})))\n"
    )
    own_programs, _, others = container.env["PATH"].partition(":")
    return replace(
        container,
        files={**container.files, f"{locked}/stackbuild-locked-first.pth": line.encode()},
        env={**container.env, "PATH": f"{others}:{own_programs}"},
    )


def site_packages(found: Found) -> str | None:
    """Below either prefix. None for someone else's image, which has no lock to keep to."""
    python = labels.described(found.image.labels)["python"] or ""
    return f"lib/python{minor(python)}/site-packages" if re.fullmatch(r"[\d.]+", python) else None


def _modules(paths: list[str]) -> set[str]:
    return {path.partition(".")[0].removesuffix("/__init__").replace("/", ".") for path in paths}
