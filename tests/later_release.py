"""A copy of stackbuild with other scripts, rules and facts, as a later release may have."""

import re
import shutil

from stackbuild.host import shipped


def write_later_release(top):
    """Returns the folder for PYTHONPATH."""
    package = top / "builder/stackbuild"
    shutil.copytree(shipped.PACKAGE, package)
    shutil.copytree(shipped.TEMPLATES, top / "templates")
    (top / "stacks").mkdir()

    def edit(path, pattern, replacement):
        text, count = re.subn(pattern, replacement, path.read_text("utf-8"))
        assert count, f"{path} has no {pattern}"
        path.write_text(text, "utf-8")

    for script in (top / "templates/scripts").rglob("*"):
        if script.suffix in (".sh", ".py"):
            edit(script, r"\Z", "# edited\n")
    edit(package / "plan/layers.py", r"_LARGE = .*", "_LARGE = 1 << 10")
    edit(package / "plan/recipe.py", r"C\.UTF-8", "en_GB.UTF-8")
    edit(package / "oci/tar.py", r"EPOCH = \d+", "EPOCH = 1000000000")
    # The frozen stacks' releases are now unknown.
    builds = package / "facts/data/builds"
    edit(builds / "tensorflow.csv", r"(?m)^.*\b1\.13\b.*\n", "")
    edit(builds / "pytorch.csv", r"(?m)^.*\b2\.5\b.*\n", "")
    return package.parent
