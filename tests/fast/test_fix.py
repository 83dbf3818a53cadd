"""Which edits `build --fix` chooses, and what it leaves on disk.

The index, the wheels and the locks are real. In place of an image, each test says what the probe
would find with the versions that were locked. tests/engine/test_fix.py has a real one.
"""

import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from fast.world import World
from made_up_packages import Packages
from stackbuild import api
from stackbuild.code.project import read_project
from stackbuild.fetch.fetcher import Fetcher
from stackbuild.fix import loop, options
from stackbuild.image.outcome import Built
from stackbuild.image.runner import StepError
from stackbuild.lock.staleness import current_lock
from stackbuild.probe.result import CodeStage, ImportFault, Missing, PackageResult, Stage
from stackbuild.progress import SILENT
from stackbuild.resolve import editing
from stackbuild.settings import load_settings
from stackbuild.stack.load import load

HEAD = "# Mine.\nframework: torch==1.13.1\nbase: packages\nas_of: 2024-01-01\ncode: code\n"
PASS = Stage("pass", "")


class Bench:
    """`lacks` takes the locked versions, and gives each absent name with its package."""

    def __init__(self, world, write):
        self.world, self.write, self.builds = world, write, []
        self.index = Packages(world.server)
        self.index.projects = world.index.projects
        self.lacks = self.faults = lambda held: {}

    def releases(self, name, *sources, requires=()):
        """Release N.0 comes out in January of 2020 + N. PyTorch 1.13's time ends in March 2023."""
        for number, source in enumerate(sources, 1):
            files = {f"{name}/__init__.py": source}
            self.index.release(name, f"{number}.0", files, f"{2020 + number}-01-01", requires)

    def fix(self, more="", head=HEAD, **files):
        for name, source in (files or {"train": ""}).items():
            self.write(f"code/{name.replace('__', '/')}.py", source)
        self.text = head + more
        self.write("s.yaml", self.text)
        with Fetcher(load_settings(), SILENT) as fetcher:
            mended = loop.mend(load("s.yaml"), None, fetcher, None, self.build)
        assert current_lock(load("s.yaml")) == mended.lock
        return [one.change for one in mended.fixes]

    def refusal(self, *arguments, **keywords):
        with pytest.raises(api.BuildError) as caught:
            self.fix(*arguments, **keywords)
        self.assert_untouched()
        return " ".join(str(caught.value).split())

    def assert_untouched(self):
        assert Path("s.yaml").read_text() == self.text and not Path("s.lock").exists()

    def build(self, file, lock):
        held, code = options.locked_versions(lock), file.stack.code
        self.builds.append(held)
        project = read_project(code.folder, code.exclude, code.ignore)
        missing = tuple(
            Missing(
                use.name,
                use.file,
                use.line,
                name,
                "name",
                package,
                held.get(package),
                None,
                use.reached,
            )
            for use in (*project.uses, *project.standard)
            for name, package in self.lacks(held).items()
            if f"{use.name}.".startswith(f"{name}.")
        )
        packages = tuple(
            PackageResult(name, held[name], "fail", "", fault=fault)
            for name, fault in self.faults(held).items()
        )
        cpu = Stage("fail", "") if packages else PASS
        lines = {(use.file, use.line) for use in project.uses if use.conditional}
        some = tuple(replace(x, kind="module") for x in missing if (x.file, x.line) in lines)
        missing = tuple(one for one in missing if (one.file, one.line) not in lines)
        stage = CodeStage("fail" if missing else "pass", "", missing, conditional=some)
        probe = api.ProbeResult(PASS, cpu, PASS, packages=packages, code=stage)
        return Built(SimpleNamespace(handle=""), "", probe=probe)


@pytest.fixture
def bench(server, write, monkeypatch):
    return Bench(World(server, write, monkeypatch), write)


def absent(*modules):
    return lambda held: {name: None for name in modules if name not in held}


def fault(package, message, line="", exception="ImportError", raised_in=None):
    return {package: ImportFault(exception, message, package, (package,), line, raised_in)}


def test_a_stack_that_passes_is_only_locked(bench):
    assert bench.fix() == [] and Path("s.yaml").read_text() == HEAD


def test_independent_problems_share_a_round_and_each_reason_is_written(bench):
    bench.releases("plotter", "def draw(): pass", "def draw(): pass")
    bench.releases("imaging", "def resize(): pass", "def resize(): pass", "")
    bench.lacks = lambda held: (
        absent("plotter")(held) | ({"imaging.resize": "imaging"} if held["imaging"] > "2.0" else {})
    )
    train = "from plotter import draw\nfrom imaging import resize"
    changes = bench.fix("pip: [imaging]  # for figures\n", train=train)
    assert changes == ["pip: add plotter", "pip: imaging -> imaging<=2.0"]
    assert len(bench.builds) == 2
    text = Path("s.yaml").read_text()
    assert text.startswith(HEAD + "pip:  # for figures\n  # fix: train.py:2 uses imaging.resize.")
    assert "2.0 is the last release that has" in text


def test_a_name_that_needs_an_optional_dependency_gets_it(bench):
    init = "try:\n    from .pictures import *\nexcept ImportError:\n    pass"
    pictures = "import os\nfrom plotter import draw\ndef resize(): pass"
    bench.index.release("zoo", "1.0", {"zoo/__init__.py": init, "zoo/pictures.py": pictures})
    bench.index.release("zoo", "2.0", {"zoo/__init__.py": ""})
    bench.releases("plotter", "", "")
    bench.lacks = lambda held: {} if "plotter" in held else {"zoo.resize": "zoo"}
    changes = bench.fix("pip: [zoo]", train="from zoo import resize")
    assert changes == ["pip: zoo -> zoo<=1.0", "pip: add plotter"]


def test_a_new_package_is_read_before_it_is_built(bench):
    bench.index.release("zoo", "1.0", {"zoo/__init__.py": "net = 1", "zoo/old.py": ""})
    bench.index.release("zoo", "2.0", {"zoo/__init__.py": "net = 1"})
    bench.lacks = absent("zoo")
    assert bench.fix(train="import zoo.old\nzoo.net") == ["pip: add zoo<=1.0"]
    assert len(bench.builds) == 2


def test_a_check_of_the_frameworks_version_is_not_taken_for_the_fault(bench):
    bench.releases("layers", "", *["check()"] * 3)
    broken = fault("layers", "This version requires PyTorch >= 2.1; found 1.13", "check()")
    bench.faults = lambda held: broken if held["layers"] > "3.0" else {}
    assert bench.fix("pip: [layers]") == ["pip: layers -> layers<=3.0"]


def test_a_name_that_comes_later_gets_its_first_release(bench):
    bench.releases("zoo", "", "", "", "", "vit = 1", "vit = 1")
    bench.lacks = lambda held: {"zoo.vit": "zoo"} if held["zoo"] < "5" else {}
    assert bench.fix("pip: [zoo]", train="from zoo import vit") == ["pip: zoo -> zoo==5.0"]


@pytest.mark.parametrize(
    ("line", "change"),
    [
        ("zoo==3.0  # guess: 3.0", "pip: zoo==3.0 -> zoo<=2.0"),
        ("zoo[all]>=1", "pip: zoo[all]>=1 -> zoo[all]<=2.0,>=1"),
        ("zoo==3.0", None),
        ("zoo>2", None),
        ("zoo==3.0  # guess: 1.0", None),
    ],
)
def test_only_what_the_user_left_open_is_moved(bench, line, change):
    bench.releases("zoo", "old = 1", "old = 1", "")
    bench.lacks = lambda held: {"zoo.old": "zoo"} if held["zoo"] == "3.0" else {}
    stack, train = f"pip:\n  - {line}\n", "from zoo import old"
    if change:
        assert bench.fix(stack, train=train) == [change]
    else:
        said = bench.refusal(stack, train=train)
        assert "zoo 2.0 is the last release that has zoo.old" in said and "is your own" in said


def test_a_guess_that_does_not_lock_gives_way_and_a_pin_does_not(bench):
    bench.releases("zoo", "", "")
    bench.releases("plotter", "", requires=["zoo<2"])
    stack = "pip:\n  - plotter\n  - zoo==2.0"
    with pytest.raises(api.IncompatibleError):
        bench.fix(stack)
    bench.assert_untouched()
    assert bench.fix(stack + "  # guess: 2.0") == ["pip: zoo==2.0 -> zoo==1.0"]


def test_a_move_that_would_lose_another_name_is_refused(bench):
    bench.releases("zoo", "old = 1", "new = 1")
    bench.lacks = lambda held: {"zoo.old": "zoo"}
    said = bench.refusal("pip: [zoo]", train="from zoo import old, new")
    assert "would lose zoo.new" in said and len(bench.builds) == 1


def test_a_strangers_package_is_named_and_not_installed(bench):
    bench.index.release("helper", "1.0", {"helper.py": ""}, "2025-06-01")
    bench.releases("plotter", "", "")
    bench.lacks = absent("helper", "plotter")
    said = bench.refusal(train="import helper, plotter")
    assert "helper 1.0 holds helper, but it was first published on 2025-06-01" in said
    assert "pip: add plotter" in said and "path: code exclude: - /train.py" in said


@pytest.mark.parametrize("works", [True, False])
def test_what_only_some_runs_import_is_added_if_the_image_still_passes(bench, works):
    bench.releases("tracker", "", "")
    bench.lacks = absent("tracker", "nowhere")
    bench.faults = lambda held: fault("tracker", "no") if "tracker" in held and not works else {}
    changes = bench.fix(train="if args.log:\n  import tracker\n  import nowhere")
    assert changes == (["pip: add tracker"] if works else []) and len(bench.builds) == 2


def test_an_empty_submodule_is_not_replaced_by_a_package(bench):
    bench.releases("vocoder", "", "")
    bench.lacks = absent("vocoder")
    bench.write("code/.gitmodules", '[submodule "v"]\n\tpath = vocoder\n')
    Path("code/vocoder").mkdir()
    assert "submodule vocoder is empty. Run `git submodule" in bench.refusal(train="import vocoder")


def test_a_stray_script_is_left_out_and_gets_no_package(bench):
    bench.releases("plotter", "", "")
    bench.releases("tables", "", "")
    bench.lacks = absent("plotter", "tables", "nowhere")
    files = {"tools__a[1]": "import tables, nowhere", "tools__b": "import plotter", "train": ""}
    assert bench.fix(**files) == ["code: exclude /tools/a?1].py", "pip: add plotter"]


def test_a_file_that_imports_one_that_is_left_out_goes_with_it(bench):
    bench.lacks = absent("nowhere")
    changes = bench.fix(train="", tools__show="import convert", tools__convert="import nowhere")
    assert changes == ["code: exclude /tools/convert.py", "code: exclude /tools/show.py"]


def test_a_stray_script_does_not_move_what_the_main_script_uses(bench):
    bench.releases("zoo", "", "")
    bench.releases("plotter", "", "", requires=["zoo<2"])
    bench.lacks = absent("plotter")
    changes = bench.fix("pip: [zoo]", train="import zoo", tools__show="import plotter")
    assert changes == ["code: exclude /tools/show.py"]


def test_a_function_for_another_backend_is_ignored_unless_it_is_the_main_scripts(bench):
    bench.lacks, function = absent("nowhere"), "import os\ndef export():\n    import nowhere"
    assert "No distribution" in bench.refusal(train=function)
    late = "def main():\n    import nets"
    assert "No distribution" in bench.refusal(train=late, nets="import nowhere")
    assert bench.fix(train="import nets", nets=function) == ["code: ignore nowhere"]


def test_a_package_that_needs_a_later_framework_goes_back_by_reading(bench):
    bench.releases("layers", "", "", "import torch.func", "import torch.func")
    broken = fault("layers", "No module named 'torch.func'", "import torch.func")
    bench.faults = lambda held: broken if held["layers"] > "2.0" else {}
    assert bench.fix("pip: [layers]") == ["pip: layers -> layers<=2.0"]
    assert len(bench.builds) == 2


def test_a_package_that_dies_goes_back_to_the_frameworks_time_and_then_further(bench):
    bench.releases("layers", "", "", "", "")
    broken = fault("layers", "killed by SIGSEGV", exception="crash")
    bench.faults = lambda held: broken if held["layers"] > "1.0" else {}
    assert bench.fix("pip: [layers]") == ["pip: layers -> layers<=1.0"]
    assert [held["layers"] for held in bench.builds] == ["4.0", "3.0", "1.0"]


@pytest.mark.parametrize(
    "broken",
    [
        fault("board", "cannot import name 'old' from 'proto' (/x.py)"),
        fault("board", "cannot import name old", "from proto import old"),
        fault("board", "Descriptors cannot be made", exception="TypeError", raised_in="proto"),
        fault("board", "_ARRAY_API not found", exception="AttributeError"),
    ],
)
def test_a_dependency_that_drifted_goes_back_and_the_pin_stays(bench, broken):
    bench.releases("board", "", requires=["proto"])
    bench.releases("proto", "old = 1", "", "")
    bench.faults = lambda held: broken if held["proto"] > "1.0" else {}
    assert bench.fix("pip: [board==1.0]") == ["pip: add proto<=1.0"]


def test_a_pin_that_rules_out_several_options_is_named_once(bench):
    bench.releases("layers", "", "", "import torch.func", "import torch.func")
    bench.faults = lambda held: fault("layers", "No module named 'torch.func'", "import torch.func")
    said = bench.refusal("pip: [layers==4.0]")
    assert "layers 2.0 is the last release without" in said and said.count("is your own") == 1


def test_an_edit_that_did_not_help_is_taken_back(bench):
    bench.releases("board", "", "", requires=["proto"])
    bench.releases("proto", "", "", "")
    broken = fault("board", "bad", exception="TypeError", raised_in="proto")
    bench.faults = lambda held: broken if held["board"] == "2.0" else {}
    assert bench.fix("pip: [board]") == ["pip: board -> board<=1.0"]
    assert [held["proto"] for held in bench.builds] == ["3.0", "2.0", "3.0"]


def test_two_packages_that_lack_one_library_get_one_apt_package(bench, monkeypatch):
    bench.world.deb("libgl1", "1")
    monkeypatch.setattr(options, "apt_packages", lambda _, name: {"libGL.so.1": ["libgl1"]}[name])
    bench.releases("one", "")
    bench.releases("two", "")
    message = "libGL.so.1: cannot open shared object file"
    both = fault("one", message) | fault("two", message)
    bench.faults = lambda held: both if len(bench.builds) == 1 else {}
    assert bench.fix("pip: [one, two]") == ["apt: add libgl1"]


def test_a_broken_package_goes_only_if_stray_files_alone_use_it(bench):
    bench.releases("viewer", "")
    bench.faults = lambda held: fault("viewer", "bad") if "viewer" in held else {}
    assert "no earlier release" in bench.refusal("pip: [viewer]", train="import viewer")
    assert "no earlier release" in bench.refusal("pip: [viewer]", train="")
    changes = bench.fix("pip: [viewer]", train="", tools__show="import viewer")
    assert changes == ["pip: remove viewer", "code: exclude /tools/show.py"]


def test_a_broken_package_that_only_some_runs_import_goes_after_two_releases(bench):
    bench.releases("sim", "", "", "")
    bench.lacks = absent("sim")
    bench.faults = lambda held: fault("sim", f"no key for {held['sim']}") if "sim" in held else {}
    assert bench.fix("pip: [sim]\n", train="if args.sim:\n  import sim") == ["pip: remove sim"]
    assert [held.get("sim") for held in bench.builds] == ["3.0", "2.0", None]


def test_a_broken_part_that_only_some_runs_import_is_ignored_after_two_releases(bench):
    bench.releases("sim", "", "", "")
    plain = bench.build

    def build(file, lock):
        built = plain(file, lock)
        [why] = fault("sim", f"no key for {bench.builds[-1]['sim']}").values()
        place = Missing("sim.hands", "train.py", 3, "sim.hands", "broken", "sim", fault=why)
        stage = CodeStage("pass", "") if file.stack.code.ignore else CodeStage("fail", "", (place,))
        return replace(built, probe=replace(built.probe, code=stage))

    bench.build = build
    train = "import sim\nif args.hands:\n  import sim.hands"
    assert bench.fix("pip: [sim]\n", train=train) == ["code: ignore sim.hands"]
    assert [held["sim"] for held in bench.builds] == ["3.0", "2.0", "3.0"]


def test_a_broken_package_goes_with_the_stray_that_brings_it_and_frees_its_other_importers(bench):
    bench.releases("engine", "", "", "")
    bench.releases("sim", "", requires=["engine"])
    bench.releases("zoo", "try: import engine\nexcept ImportError: pass")
    bench.lacks = absent("sim")
    bench.faults = lambda held: {
        name: ImportFault("Exception", f"no key for {held['engine']}", "engine", (name, "engine"))
        for name in ("sim", "zoo")
        if "engine" in held
    }
    train = "import zoo\nif args.sim:\n  import sim"
    assert bench.fix("pip: [sim, zoo==1.0]\n", train=train) == ["pip: remove sim"]
    assert [held.get("engine") for held in bench.builds] == ["3.0", "2.0", None]


def test_an_sdist_that_does_not_build_gives_way_to_a_wheel(bench, monkeypatch):
    bench.releases("native", "")
    setup = "from setuptools import setup\nsetup(name='native', version='2.0')"
    bench.index.sdist("native", "2.0", {"setup.py": setup}, "2022-01-01")
    build = bench.build

    def compile_first(file, lock):
        if lock.layer("user", "sdist"):
            log = Path(bench.write("log", "Building native-2.0.tar.gz\n"))
            raise StepError("the build failed:\n  error: no Rust", log, fix="")
        return build(file, lock)

    monkeypatch.setattr(bench, "build", compile_first)
    assert bench.fix("pip: [native]") == ["pip: native -> native<=1.0"]


@pytest.mark.parametrize("mark", ["", "  # guess: 1.13.1"])
def test_the_framework_moves_only_if_it_was_a_guess(bench, mark):
    del bench.index.projects["torch"]
    bench.index.release("torch", "1.12.1", {"torch/__init__.py": "", "torch/old.py": ""})
    bench.index.release("torch", "1.13.1", {"torch/__init__.py": ""})
    bench.world.conda("python", "3.10.9")
    bench.lacks = lambda held: {"torch.old": "torch"} if held["torch"] == "1.13.1" else {}
    head = HEAD.replace("1.13.1", f"1.13.1{mark}") + "python: '3.10'\n"
    if mark:
        changes = bench.fix(head=head, train="import torch.old")
        assert changes == ["framework: torch==1.13.1 -> torch==1.12.1"]
    else:
        said = bench.refusal(head=head, train="import torch.old")
        assert "torch 1.12.1 is the last release that has torch.old" in said


def test_on_the_packages_base_the_framework_stays_with_what_that_has(bench):
    bench.index.release("torch", "0.4.1", {"torch/__init__.py": "", "torch/old.py": ""})
    bench.lacks = lambda held: {"torch.old": "torch"}
    head = HEAD.replace("1.13.1", "1.13.1  # guess: 1.13.1")
    said = bench.refusal(head=head, train="import torch.old")
    assert "PyTorch 0.4.1 can't be built from PyPI, conda-forge and Debian alone" in said


def test_python_moves_for_a_standard_module_unless_it_is_pinned(bench):
    bench.world.conda("python", "3.9.9")
    bench.lacks = lambda held: {"formatter": None} if held["python"] == "3.10.9" else {}
    assert "Python 3.9 may do" in bench.refusal("python: '3.10'", train="import formatter")
    assert bench.fix(train="import formatter") == ["python: add 3.9"]


def test_python_moves_for_a_release_that_has_no_wheel_for_it(bench):
    bench.world.conda("python", "3.9.9")
    bench.index.sdist("imaging", "0.1", {"imaging.py": "old = 1", "setup.py": ""})
    for version, source, python in (("1.0", "old = 1", "cp39"), ("2.0", "", "cp310")):
        tag = f"{python}-{python}-manylinux1_x86_64"
        bench.index.release("imaging", version, {"imaging.py": source}, tag=tag)
    bench.lacks = lambda held: {"imaging.old": "imaging"} if held["imaging"] == "2.0" else {}
    changes = bench.fix("pip: [imaging]", train="from imaging import old")
    assert changes == ["python: add 3.9", "pip: imaging -> imaging<=1.0"]


def test_the_number_of_builds_is_bounded(bench, monkeypatch):
    monkeypatch.setattr(loop, "MOST_BUILDS", 2)
    bench.releases("layers", "", "", "", "")
    bench.faults = lambda held: fault("layers", "bad")
    assert re.search(r"layers 3.0 fails.* 2 builds", bench.refusal("pip: [layers]"))


@pytest.mark.parametrize("stage", ["build", "save_lock"])
def test_ctrl_c_leaves_the_files_as_they_were(bench, monkeypatch, stage):
    def interrupt(*arguments):
        if bench.builds:
            raise KeyboardInterrupt
        return build(*arguments)

    bench.releases("plotter", "", "")
    bench.lacks, build = absent("plotter"), bench.build
    monkeypatch.setattr(bench if stage == "build" else editing, stage, interrupt)
    with pytest.raises(KeyboardInterrupt):
        bench.fix(train="import plotter")
    bench.assert_untouched()


def test_a_stack_that_was_edited_meanwhile_is_not_written_over(bench):
    def lacks(held):
        if "plotter" in held:
            bench.write("s.yaml", HEAD + "# New.\n")
        return absent("plotter")(held)

    bench.releases("plotter", "", "")
    bench.lacks = lacks
    with pytest.raises(api.InputError, match="was edited in the meantime"):
        bench.fix(train="import plotter")
    assert Path("s.yaml").read_text().endswith("# New.\n") and not Path("s.lock").exists()


@pytest.mark.parametrize("option", [{"probe": False}, {"offline": True}])
def test_fix_needs_the_probe_and_the_index(option):
    with pytest.raises(api.InputError, match="--fix can't go with"):
        api.build("tf1.13-cu10.0", fix=True, **option)
