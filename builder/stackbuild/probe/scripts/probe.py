"""The part of the probe that runs inside an image: Python 2.7 and up, standard library only.

It does what plan.json says and reports each step as a line of JSON. The host does the judging.

An adapter is a module `for_NAME` with a class `Adapter`, whose constructor imports the framework:

    version      the framework's own
    libraries()  what the framework says of "cuda" and "cudnn": a version, or a soname to load;
                 and "linked_in", if it may hold them where no version can be read
    use(device)  choose "cpu" or "gpu" for what follows; raise rather than fall back
    has_compiled is set for it: whether the same binaries have done the compiled step before

and one method for each exercise in workload.py. Those return an array; or a remark on why there
is none; or both, where they did something lesser; or None, where the exercise does not apply.

A plan's `task` names another job, in `probe_TASK.py`: `packages`, `code`, `soak`, `timing` or
`script`.
"""

import ctypes
import glob
import importlib
import json
import os
import re
import sys

from probe_driver import mapped, show_only, survey_driver
from probe_journal import Journal, Stop, flatten

HERE = os.path.dirname(os.path.abspath(__file__))


def installed(module):
    if sys.version_info >= (3, 4):
        from importlib.util import find_spec

        spec = find_spec(module)
        # A folder left behind by an uninstall is a namespace package, which has no file.
        return spec is not None and spec.origin not in (None, "namespace")
    from pkgutil import find_loader

    return find_loader(module) is not None


def find_framework(plan):
    for name, module in plan["modules"]:
        if plan["framework"] in (None, name) and installed(module):
            return name
    return None


def describe_interpreter(plan):
    with open("/proc/cpuinfo") as cpuinfo:
        avx = "avx" in cpuinfo.read().split()
    return {
        "python": "%d.%d.%d" % sys.version_info[:3],
        "framework": find_framework(plan),
        "avx": avx,
    }


def load_first(stem, sonames):
    """Load a library that the framework puts off loading until it sees a GPU."""
    for soname in sonames:
        if not soname.startswith(stem + ".so"):
            continue
        # Frameworks reach NVIDIA's wheels through their own RPATH or by loading them first.
        in_wheels = [
            path
            for folder in sys.path
            for path in sorted(glob.glob(os.path.join(folder, "nvidia", "*", "lib", soname)))
        ]
        for name in [soname] + in_wheels:
            try:
                ctypes.CDLL(name)
            except OSError:
                continue
            return


def cudart_version(path):
    number = ctypes.c_int()
    if ctypes.CDLL(path).cudaRuntimeGetVersion(ctypes.byref(number)) == 0 and number.value:
        return "%d.%d" % (number.value // 1000, number.value % 1000 // 10)
    # Before CUDA 12 that call needs a driver, which leaves the file's name.
    parts = path.rpartition(".so")[2].split(".")[1:]
    if len(parts) < 3 and parts and int(parts[0]) >= 11:
        # From 11.0 on, one soname serves every minor. NVIDIA's wheel says which it is.
        site = path.rpartition("/nvidia/")[0]
        for record in glob.glob(site + "/nvidia_cuda_runtime*-%s.*.dist-info" % parts[0]):
            return re.search(r"-(\d+\.\d+)[^/]*$", record).group(1)
        return parts[0]
    return ".".join(parts[:2]) or None


def cudnn_version(path):
    ask = ctypes.CDLL(path).cudnnGetVersion
    ask.restype = ctypes.c_size_t
    return decode_cudnn(ask())


def decode_cudnn(number):
    unit = 10000 if number >= 90000 else 1000
    return "%d.%d.%d" % (number // unit, number % unit // 100, number % 100)


def loaded_versions(adapter, sonames):
    said = adapter.libraries()
    versions = {"linked_in": said.get("linked_in", False)}
    for part, stem, read in (
        ("cuda", "libcudart", cudart_version),
        ("cudnn", "libcudnn", cudnn_version),
    ):
        claim = said.get(part)
        if isinstance(claim, int):
            # Only cuDNN is given as a number, and the framework has it from the library itself.
            versions[part] = decode_cudnn(claim)
            continue
        if claim and claim.startswith("lib"):
            candidates, claim = [claim], None
        else:
            candidates = [] if claim else sonames
        if not mapped(stem):
            load_first(stem, candidates)
        paths = mapped(stem)
        found = read(paths[0]) if paths else None
        refines = claim and (not found or claim.startswith(found + "."))
        versions[part] = claim if refines else found
    return versions


def exercise(method, arguments):
    result = method(*arguments)
    if result is None:
        return {}
    if isinstance(result, str):
        return {"remark": result}
    if isinstance(result, tuple):
        return {"numbers": flatten(result[0]), "remark": result[1]}
    return {"numbers": flatten(result)}


def run_check(source, name):
    try:
        eval(compile(source, name, "exec"), {"__name__": "__main__"})
    except SystemExit as leaving:
        if leaving.code:
            raise


def import_module(name):
    importlib.import_module(name)


def load_adapter(journal, framework):
    adapters = []

    def load():
        adapters.append(importlib.import_module("for_" + framework).Adapter())
        return str(adapters[0].version)

    journal.step("import", load)
    return adapters[0]


def compute(journal, plan, framework):
    adapter = load_adapter(journal, framework)
    adapter.has_compiled = plan["has_compiled"]
    try:
        journal.step("device", adapter.use, plan["device"])
        for name, arguments in plan["exercises"]:
            run = journal.attempt if name in plan["optional"] else journal.step
            run(name, exercise, getattr(adapter, name), arguments)
    finally:
        # Not before: a library loaded here could hide that the framework can't find it.
        journal.attempt("versions", loaded_versions, adapter, plan["sonames"])
    for module in plan["imports"]:
        journal.step("import " + module, import_module, module)
    for number, source in enumerate(plan["checks"], 1):
        journal.step("check %d" % number, run_check, source, "<check %d>" % number)


def hand_over(folder):
    """Give the JIT cache to its folder's owner, who could not delete what Docker's root wrote."""
    owner = os.stat(folder)
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            try:
                os.lchown(os.path.join(parent, name), owner.st_uid, owner.st_gid)
            except OSError:
                pass


def main(mode):
    with open(os.path.join(HERE, "plan.json")) as file:
        plan = json.load(file)
    if mode == "find":
        return 0 if sys.version_info >= (2, 7) and find_framework(plan) else 1
    journal = Journal()
    if plan["ordinal"] is not None:
        show_only(plan["ordinal"])
    try:
        framework = journal.step("start", describe_interpreter, plan)["framework"]
        if plan["device"] is None:
            survey_driver(journal)
        elif plan["task"]:
            importlib.import_module("probe_" + plan["task"]).run(journal, plan, framework)
        elif framework:
            compute(journal, plan, framework)
    except Stop:
        pass
    if plan["jit_cache"]:
        hand_over(plan["jit_cache"])
    journal.write("done", None)
    sys.__stdout__.flush()
    sys.__stderr__.flush()
    # A thread that a framework or a check has left running would hold up an ordinary exit.
    os._exit(0)


if __name__ == "__main__":
    sys.modules["probe"] = sys.modules[__name__]
    sys.exit(main(sys.argv[1]))
