"""Tells a package's own build scripts that there is a GPU of the stack's newest architecture.

An extension asks PyTorch that to decide whether to compile its kernels, and a build has no GPU.
PyTorch itself still gets the true answers. Python 2.7 and up.
"""

import os
import sys

builtins = sys.modules.get("builtins") or sys.modules["__builtin__"]
real_import = builtins.__import__

MAJOR, MINOR = map(int, os.environ["SB_ARCHITECTURES"].split()[-1].split("."))


class Properties(object):
    name = "GPU of compute capability %d.%d" % (MAJOR, MINOR)
    major, minor = MAJOR, MINOR


ANSWERS = {
    "is_available": True,
    "device_count": 1,
    "current_device": 0,
    "get_device_capability": (MAJOR, MINOR),
    "get_device_name": Properties.name,
    "get_device_properties": Properties,
    "is_bf16_supported": MAJOR >= 8,
}


def is_packages(names):
    return os.path.abspath(names.get("__file__") or "/").startswith("/tmp/source/")


def answering(function, answer):
    def ask(*arguments, **keywords):
        if is_packages(sys._getframe(1).f_globals):
            return answer
        return function(*arguments, **keywords)

    return ask


def watched_import(name, globals=None, *arguments, **keywords):
    module = real_import(name, globals, *arguments, **keywords)
    if globals and is_packages(globals):
        cuda = sys.modules.get("torch.cuda")
        while cuda and ANSWERS:
            function, answer = ANSWERS.popitem()
            setattr(cuda, function, answering(getattr(cuda, function, None), answer))
        # pip passes no options on to setup.py, which takes its own out of the list again.
        if globals.get("__name__") == "__main__" and globals["__file__"].endswith("setup.py"):
            sys.argv += globals.setdefault("_options", os.environ["SB_OPTIONS"].split())
            globals["_options"] = []
    return module


builtins.__import__ = watched_import
