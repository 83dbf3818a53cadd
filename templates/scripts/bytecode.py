"""Compiles the files named on stdin, to the same bytes on any machine. Python 2.7 and up.

What marshal writes depends on all that the process did before, so each fixed batch of the sorted
files is compiled in a fresh fork, however many cores there are.
"""

import marshal
import multiprocessing
import os
import py_compile
import sys
import types
import warnings

BATCH = 200
HEADER = 16 if sys.version_info >= (3, 7) else 12 if sys.version_info >= (3, 3) else 8


def cache_path(source):
    if sys.version_info < (3,):
        return source + "c"
    import importlib.util

    return importlib.util.cache_from_source(source)


def is_stable(value, in_set=False):
    """A set is stored in the order of its hashes, and None's hash is its random address."""
    if isinstance(value, types.CodeType):
        return all(is_stable(constant) for constant in value.co_consts)
    if isinstance(value, (tuple, frozenset)):
        return all(is_stable(item, in_set or isinstance(value, frozenset)) for item in value)
    return not (in_set and (value is None or value is Ellipsis))


def compile_file(source):
    target = cache_path(source)
    try:
        py_compile.compile(source, target, doraise=True)
    except (py_compile.PyCompileError, ValueError):
        return  # written for another Python; pip passes over these too
    if (3,) <= sys.version_info < (3, 11):
        with open(target, "rb") as file:
            if not is_stable(marshal.loads(file.read()[HEADER:])):
                os.remove(target)


def set_times(sources, epoch):
    caches = set(map(cache_path, sources))
    for path in caches.union(map(os.path.dirname, caches.union(sources))):
        if os.path.exists(path):
            os.utime(path, (epoch, epoch))


def main():
    warnings.simplefilter("ignore")
    # With this set, bytecode would be checked by hashing its source at every import.
    epoch = int(os.environ.pop("SOURCE_DATE_EPOCH"))
    sources = sorted(set(map(os.path.normpath, sys.stdin.read().splitlines())))
    cache_path("warm.py")  # import now what every fork needs
    running, failed = 0, 0
    for start in range(0, len(sources), BATCH):
        if running == multiprocessing.cpu_count():
            failed |= os.wait()[1]
            running -= 1
        if os.fork() == 0:
            for source in sources[start : start + BATCH]:
                compile_file(source)
            return 0
        running += 1
    for _ in range(running):
        failed |= os.wait()[1]
    set_times(sources, epoch)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
