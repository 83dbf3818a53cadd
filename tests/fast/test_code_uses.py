"""What a project uses from elsewhere: every real need, and no false alarm."""

import json
import os
import random
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest

from stackbuild.code.project import Use, read_project


@pytest.fixture
def read(write):
    def read_files(files, **options):
        for name, text in ({"train.py": files} if isinstance(files, str) else files).items():
            write(name, dedent(text) if isinstance(text, str) else text)
        return read_project(Path(), **{"python": "3.8", **options})

    return read_files


def names(found):
    return {use.name for use in found.uses}


def modules(found):
    return {use.module for use in found.uses}


def notebook(*cells, **metadata):
    listed = [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]
    return json.dumps({"cells": listed, "metadata": metadata}, indent=1)


def test_each_use_has_its_full_name_and_its_place(read):
    found = read("""\
        import os, tensorflow as tf
        from scipy import (misc,
                           signal as sg)
        slim = tf.contrib.slim
        def resize(image):
            if image.big:
                return misc.imresize(image).shape
            slim.conv2d(os.sep)
        """)
    assert found.uses == (
        Use("tensorflow", "tensorflow", "train.py", 1),
        Use("scipy.misc", "scipy", "train.py", 2, "from"),
        Use("scipy.signal", "scipy", "train.py", 3, "from"),
        Use("tensorflow.contrib.slim", "tensorflow", "train.py", 4, "attribute"),
        Use("scipy.misc.imresize", "scipy", "train.py", 7, "attribute", False, conditional=True),
        Use("tensorflow.contrib.slim.conv2d", "tensorflow", "train.py", 8, "attribute", False),
    )
    assert [use.name for use in found.standard] == ["os", "os.sep"]


# In each, `lib` is needed and nothing that is called `gone` is.
NO_ALARMS = [
    "try:\n import gone\nexcept ImportError:\n gone = None\ngone.f()",
    "try:\n import gone\nexcept:\n import gone_too\nelse:\n import gone.more",
    "try:\n from lib import gone\nexcept (OSError, Exception) as e:\n print(e)",
    "try:\n f = lib.gone\nexcept AttributeError:\n f = None\nf.x",
    "try:\n import gone\nexcept ImportError, e:\n print 'no'",
    "def f():\n try:\n  import gone\n except ImportError:\n  raise OSError('pip')\n gone.f()",
    "with contextlib.suppress(ImportError):\n import gone",
    "if typing.TYPE_CHECKING:\n import gone\ndef f(x: 'gone.A'): gone.B",
    "if hasattr(lib, 'gone'):\n lib.gone()\nelse:\n lib.gone_old()",
    "f = lib.gone if hasattr(lib, 'gone') else None",
    "new = hasattr(lib, 'x')\nnew and lib.gone()",
    "assert hasattr(lib, 'gone')\nlib.gone()",
    "if importlib.util.find_spec('gone'):\n import gone",
    "def f():\n pytest.importorskip('gone')\n import gone",
    "try:\n import gone\n ok = True\nexcept ImportError:\n ok = False\nif ok:\n import gone2",
    "try:\n import gone\nexcept ImportError:\n gone = None\nif gone is not None:\n lib.gone",
    "try:\n import gone\nexcept ImportError:\n pass\ndef f():\n from gone import amp",
    "def works():\n try:\n  import gone\n except ImportError:\n  return False\n return True\n"
    "if works():\n import gone2",
    "def f():\n if not is_gone_available():\n  return\n import gone",
    "def f():\n import gone\nif sys.platform == 'win32':\n f()",
    "def f():\n import gone\ntry:\n f()\nexcept ImportError:\n pass",
    "if sys.version_info[0] == 2:\n import gone",
    "if sys.version_info < (3, 8):\n import gone\nelif os.name == 'nt':\n import gone2",
    "if not sys.platform.startswith('linux'):\n import gone",
    "if platform.system() in ('Darwin', 'Windows') and x:\n import gone",
    "OLD = sys.version_info[0] == 2\nif OLD:\n import gone",
    "if version.parse(lib.__version__) < version.parse('2'):\n from lib import gone",
    "v = float(lib.__version__[:3])\nif v < 0.7:\n from lib import gone",
    "major, minor = lib.__version__.split('.')[:2]\nif major == '1':\n lib.gone",
    "if False:\n import gone",
    "def f(lib):\n lib.gone",
    "def f(*, lib: int = 1):\n lib.gone",
    "def f():\n lib.gone\n for a, lib in b: pass",
    "def f():\n with open(x) as lib:\n  lib.gone",
    "[lib.gone for lib in libs]; lambda lib: lib.gone",
    "lib = lib.compat\nlib.gone",
    "def f():\n global lib\n lib = 1\nlib.gone",
    "lib.gone = 1\nlib.gone.real",
    "setattr(lib, 'gone', 1)\nlib.gone",
    "sys.modules['gone'] = lib\nimport gone",
    "lib.load().gone; lib.table[0].gone; self.lib.gone; f(lib=1).gone",
    "def f():\n x: lib.gone = 1",
    "from __future__ import annotations\ndef f(x: lib.gone) -> lib.gone: pass",
    '"""\nimport gone\n"""\n# import gone\ns = "lib.gone"',
    "import gone_pb2, gone_pb2_grpc",
]


@pytest.mark.parametrize("text", NO_ALARMS)
def test_no_false_alarm(read, text):
    found = read(f"import lib\n{text}\n")
    assert "lib" in names(found)
    assert not [name for name in names(found) if "gone" in name]
    assert not found.limits


@pytest.mark.parametrize(
    "text",
    [
        "try:\n import lib.need\nexcept ImportError:\n raise ImportError('install it')",
        "try:\n import lib.need\nexcept ImportError:\n print('no'); sys.exit(1)",
        "try:\n import lib.need\nexcept KeyboardInterrupt:\n pass",
        "try:\n pass\nexcept ImportError:\n pass\nfinally:\n import lib.need",
        "def main():\n import lib.need\ntry:\n main()\nexcept Exception:\n log()",
        "if sys.version_info >= (3, 0):\n import lib.need",
        "if sys.platform == 'win32':\n import x as y\nelse:\n import lib as y\ny.need",
        "if __name__ == '__main__':\n from lib import need",
        "import lib\nif hasattr(self, 'x') or torch.cuda.is_available():\n lib.need()",
        "import lib\nclass A:\n lib = 1\n def f(self):\n  lib.need",
        "import lib\ndef f(lib=lib.need): pass",
        "import lib\n@lib.need\ndef f(): pass",
        "import lib\nf'{lib.need}'",
        "import lib\nprint >>out, 'a %s' % lib.need",
        "import lib\nlib.need.flag = True",
        "import lib\nmodel = Model(lib.__version__)\nif model:\n lib.need",
        "def f():\n global lib\n import lib\ndef g():\n lib.need",
        "importlib.import_module('lib.need')",
        "from lib.need import *",
        "import lib\ntype X[T] = int\nmatch f'{x['a']}':\n case 1: lib.need",
    ],
)
def test_a_need_is_found(read, text):
    assert "lib.need" in names(read(text + "\n"))


def test_a_branch_for_a_python_is_optional_until_the_python_is_known(read):
    text = "if sys.version_info[0] < 3:\n import old\nelse:\n import late\n"
    assert names(read(text, python="2.7")) == {"old"}
    unknown = read(text, python=None)
    assert (unknown.uses, [use.name for use in unknown.optional]) == ((), ["old", "late"])


def test_guards_and_patches_hold_across_files(read):
    found = read({
        "compat.py": "import lib\nlib.patched = 1\ntry:\n import a\n fast = True\nexcept: pass",
        "backend.py": "import b",
        "model.py": "import needed",
        "train.py": """
            import lib
            from compat import fast
            if fast:
                import c, backend
            try:
                from . import model
            except ImportError:
                import model
            lib.patched
            """,
        "tests/test_it.py": "sys.modules['needed'] = Mock()",
    })  # fmt: skip
    assert names(found) == {"lib", "needed"}
    assert {use.name for use in found.optional} == {"a", "b", "c"}


@pytest.mark.parametrize(
    "files",
    [
        {"tools/a.py": "import own", "tools/own.py": ""},
        {"tests/a.py": "from own.b import c", "src/own/__init__.py": ""},
        {"tools/a.py": "from own.b import c", "lib/own/b.py": "c = 1"},
        {"tools/a.py": "sys.path.append(x)\nimport own\nown.f()", "lib/own.py": "def f(): pass"},
        {"pkg/a.py": "from own import f", "pkg/__init__.py": "", "pkg/own.py": "f = 1"},
        {"a.py": "from own import coco", "own/coco.py": ""},
        {"a.py": "from own import renamed_since", "own.py": ""},
        {"a.py": "import own", "own.pyx": ""},
        {"a.py": "import own", "own.cpython-38-x86_64-linux-gnu.so": ""},
        {"a.py": "import own", "own.py": "", ".gitignore": "own.py"},
        {"a.py": "import own", "lib/x.py": "", "setup.py": "setup(package_dir={'own': 'lib'})"},
        {"venv/pyvenv.cfg": "", "venv/a.py": "import x", "build/lib/a.py": "import x"},
        {"docs/conf.py": "import theme", "setup.py": "import setuptools, Cython"},
        {".gitignore": "old/", "old/a.py": "import x", ".ipynb_checkpoints/a.py": "import x"},
    ],
)
def test_the_projects_own_is_no_need(read, files):
    assert read(files).uses == ()


def test_its_own_extensions_are_told_apart(read):
    setup = "import setuptools\nsetup(ext_modules=[CUDAExtension(name='fast_ops')])"
    found = read({"train.py": "import fast_ops", "ops/setup.py": setup})
    assert (found.uses, [use.name for use in found.compiled]) == ((), ["fast_ops"])


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "import lib", "lib/run-1/output.log": ""},
        {"a.py": "from lib import load", "lib/prepare.py": ""},
        {"a.py": "import lib\nlib.init()", "tools/lib.py": "def plot(): pass"},
        {"pkg/a.py": "from lib import load", "pkg/__init__.py": "", "pkg/lib.py": "x = 1"},
        {"a.py": "import lib\nlib.log()", "loggers/lib.py": "import lib\ndef log(): pass"},
        {"a.py": "from lib.models import Model", "lib/models.py": "class Net: pass"},
    ],
)
def test_a_namesake_does_not_hide_a_need(read, files):
    assert {use.module for use in read(files).uses if use.file.endswith("a.py")} == {"lib"}


def test_what_the_main_scripts_do_not_import_is_not_reached(read):
    found = read({
        "README.md": "Run `python tools/fit.py`, and then `python demo.py`.",
        "train.py": "from net import model",
        "tools/fit.py": "import a",
        "net/__init__.py": "",
        "net/model.py": "from .layers import b",
        "net/layers.py": "import b",
        "net/unused.py": "import c",
        "demo.py": "import d",
    })  # fmt: skip
    assert found.entries == ("train.py", "tools/fit.py")
    assert {use.name: use.reached for use in found.uses} == {
        "a": True,
        "b": True,
        "c": False,
        "d": False,
    }


def test_a_use_is_as_late_and_as_conditional_as_what_leads_to_it(read):
    train = "def f():\n import late\ndef g():\n import c\nif args.x:\n import chosen; g()"
    found = read({"train.py": train, "late.py": "import a", "chosen.py": "import b"})
    marks = {use.name: (use.at_import, use.conditional) for use in found.uses}
    assert marks == {"a": (False, False), "b": (True, True), "c": (False, True)}


def test_the_stack_leaves_out_files_and_names(read):
    files = {"a.py": "import b, lib, apex.amp\nlib.old.f\nlib.older", "b.py": "import x"}
    found = read(
        files | {"old/c.py": "import y"},
        exclude=["./b.py", "old\\c.py"],
        ignore=["apex", "lib.old"],
    )
    assert names(found) == {"lib", "lib.older"}


def test_a_notebook_is_read_without_its_magics(read):
    text = notebook(
        "!pip install a \\\n  import gone\n%matplotlib inline\nimport lib\npip install b",
        "%%bash\nimport gone",
        "%%time\nfiles = !ls\nif x:\n  !echo it's\n%time lib.first()\nlib.gone?",
        "def broken(:",
        "%load_ext autoreload\n%load_ext board\nlib.second",
    )
    found = read(
        {"a.ipynb": text, "r.ipynb": notebook("import gone", kernelspec={"language": "R"})}
    )
    places = {use.name: use.cell for use in found.uses}
    assert places == {"lib": 1, "lib.first": 3, "board": 5, "lib.second": 5}
    assert all(use.name in text.splitlines()[use.line - 1] for use in found.uses)


@pytest.mark.parametrize(
    ("text", "refused", "taken"),
    [
        ("print 'a'", "3.6", "2.7"),
        ("try: a\nexcept E, e: b", "3.6", "2.7"),
        ("mode = 0755", "3.6", "2.7"),
        ("x.cuda(async=True)", "3.7", "3.6.15"),
        ("f'{x}'", "3.5", "3.6"),
        ("def f(x: int): pass", "2.7", "3.5"),
        ("(x := 1)", "3.7", "3.8"),
        ("match x:\n case 1: pass", "3.9", "3.10"),
    ],
)
def test_syntax_names_the_pythons_that_take_it(read, text, refused, taken):
    (syntax,) = read(f"print('a', 0, 00, 0x1F, file=f)\n{text}\n").syntax
    assert syntax.line > 1
    assert (syntax.allows(refused), syntax.allows(taken)) == (False, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_how_a_file_was_saved_makes_no_difference(read, encoding, newline):
    text = "# caf\u00e9\nimport lib\nif x:\n\tlib.f('\u00e9')\n"
    assert read({"train.py": text.replace("\n", newline).encode(encoding)}) == read(text)


def test_whatever_is_not_read_is_named(read, monkeypatch, tmp_path):
    monkeypatch.setattr("stackbuild.code.files.MAX_FILES", 4)
    os.symlink("nowhere", "dangling.py")
    os.symlink(".", "loop")
    files = {"a.py": "import a1\ndef (:", "b.py": "#" * (2 << 20), "c.ipynb": "[1]", "d.py": ""}
    found = read(files | {"e.py": "import e1"})
    assert modules(found) == {"a1"}
    assert [limit.rpartition(" ")[2] for limit in found.limits] == [
        "a.py:2.",
        "b.py.",
        "c.ipynb.",
        "e.py.",
    ]


def test_a_file_that_git_tracks_counts_whatever_is_ignored(read):
    read({"a.py": "import kept", "b.py": "import gone", ".gitignore": "*.py"})
    subprocess.run("git init -q && git add -f a.py", shell=True, check=True)
    assert modules(read({})) == {"kept"}


def test_a_use_is_needed_exactly_when_nothing_around_it_is_a_guard(read):
    plain = ["if x:", "for i in x:", "with x:", "class A:", "def f():", "while x:"]
    guards = ["if HAS_X:", "if os.name == 'nt':", "with suppress(ImportError):"]
    chance, files, expected = random.Random(1), {}, set()
    for number in range(200):
        around = chance.choices(plain + guards, k=chance.randrange(5))
        lines = [*around, f"import m{number}.a as b; b.c"]
        files[f"f{number}.py"] = "\n".join(" " * depth + line for depth, line in enumerate(lines))
        if set(around).isdisjoint(guards):
            place = (len(lines), "def f():" not in around)
            expected |= {(f"m{number}.a", *place), (f"m{number}.a.c", *place)}
    assert {(use.name, use.line, use.at_import) for use in read(files).uses} == expected


def test_damaged_code_never_crashes_the_reader(read):
    chance, files = random.Random(2), {}
    for number in range(600):
        text = "import lib\n" + "\n".join(chance.sample(NO_ALARMS, 3))
        for _ in range(chance.randrange(1, 4)):
            at = chance.randrange(len(text))
            text = (
                text[:at] + chance.choice([*"(:,.\n\\'#*\0", ""]) + text[at + chance.randrange(6) :]
            )
        files[f"f{number}.py"] = text.encode()
    files["deep.py"] = b"import lib\nx = " + b"lib.a or " * 3000 + b"(" * 3000 + b"1" + b")" * 3000
    found = read(files)
    assert len(found.files) == len(files)
    assert all(0 < use.line <= files[use.file].count(b"\n") + 1 for use in found.uses)
