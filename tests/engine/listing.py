"""An image's files, to compare with another's."""

import hashlib
import os
import tarfile

MOUNT_POINTS = {".dockerenv", "dev", "proc", "sys", "run", "etc/hostname", "etc/hosts"}
MOUNT_POINTS |= {"etc/resolv.conf", "etc/mtab"}


def files_of(engine, image):
    """Everything about each file, but the time of folders that the engine itself mounts into."""
    listing = {}
    with engine.export(image) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for entry in archive:
            name = os.path.normpath(entry.name)
            if not any(f"{name}/".startswith(f"{point}/") for point in MOUNT_POINTS):
                file = archive.extractfile(entry) if entry.isfile() else None
                content = hashlib.file_digest(file, "sha256").digest() if file else entry.linkname
                time = entry.mtime if name != "etc" else None
                listing[name] = (
                    entry.type,
                    entry.mode & 0o7777,
                    entry.uid,
                    entry.gid,
                    time,
                    content,
                )
    return listing


def differences(one, other):
    return sorted(name for name in one.keys() | other.keys() if one.get(name) != other.get(name))
