"""Made-up conda packages, in both of conda's formats."""

import io
import json
import zipfile

import zstandard

from servers import sha256, tar

PLACEHOLDER = "/build/" + "placehold_" * 24
BUILT_IN = PLACEHOLDER.encode()
# As `servers.tar` takes them. The string in the library lies across two chunks.
FILES = {
    "lib/liba.so.1": bytes((1 << 20) - 9) + b"-L%s/lib -I%s\0rest" % (BUILT_IN, BUILT_IN),
    "lib/liba.so": "liba.so.1",
    "lib/pkgconfig/a.pc": b"prefix=%s\n" % BUILT_IN,
    "bin/a": b"#!/bin/sh\n",
    f"share/{'long/' * 30}notes.txt": BUILT_IN,
}
MODES = {"lib/liba.so.1": "binary", "lib/pkgconfig/a.pc": "text"}


def conda_package(folder, files=FILES, suffix=".conda", modes=MODES):
    def listed(name, content):
        if isinstance(content, str):
            return {"_path": name, "path_type": "softlink", "size_in_bytes": 0}
        entry = {"_path": name, "path_type": "hardlink", "sha256": sha256(content)}
        relocated = {"prefix_placeholder": PLACEHOLDER, "file_mode": modes.get(name)}
        return entry | {"size_in_bytes": len(content)} | (relocated if name in modes else {})

    index = {"name": "a", "version": "1", "build": "0", "build_number": 0, "depends": []}
    paths = {"paths_version": 1, "paths": [listed(*file) for file in files.items()]}
    info = {
        f"info/{name}.json": json.dumps(document).encode()
        for name, document in (("index", index), ("paths", paths))
    }
    path = folder / f"a-1-0{suffix}"
    if suffix == ".tar.bz2":
        path.write_bytes(tar(files | info, "w:bz2"))
        return path
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as package:
        package.writestr("metadata.json", '{"conda_pkg_format_version": 2}')
        for part, held in (("pkg", files), ("info", info)):
            package.writestr(f"{part}-a-1-0.tar.zst", zstandard.compress(tar(held, "w")))
    path.write_bytes(buffer.getvalue())
    return path
