"""Makes setuptools compile an extension's files side by side, as many as MAX_JOBS.

Without ninja it takes one at a time, and many extensions switch ninja off. Each file gets a
process, not a thread, since the compiler object is changed for each .cu file. Python 2.7 and up.
"""

import os
import sys
import traceback

builtins = sys.modules.get("builtins") or sys.modules["__builtin__"]
real_import = builtins.__import__


def start(work, *arguments, **keywords):
    sys.stdout.flush()
    child = os.fork()
    if child:
        return child
    status = 0
    try:
        work(*arguments, **keywords)
    except BaseException as error:
        sys.stderr.writelines(traceback.format_exception_only(type(error), error))
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def side_by_side(compile_all):
    def compile(self, sources, output_dir=None, *arguments, **keywords):
        # With threads, the package has a plan of its own.
        if len(sources) < 2 or len(sys._current_frames()) > 1:
            return compile_all(self, sources, output_dir, *arguments, **keywords)
        waiting, running, failed = list(sources), {}, []
        while running or (waiting and not failed):
            if waiting and not failed and len(running) < max(1, int(os.environ["MAX_JOBS"])):
                source = waiting.pop(0)
                child = start(compile_all, self, [source], output_dir, *arguments, **keywords)
                running[child] = source
            else:
                child, status = os.wait()
                source = running.pop(child, None)
                if source and status:
                    failed.append(source)
        if failed:
            raise sys.modules["distutils.errors"].CompileError("%s did not compile" % failed[0])
        return self.object_filenames(sources, output_dir=output_dir or self.output_dir or "")

    return compile


def watched_import(*arguments, **keywords):
    module = real_import(*arguments, **keywords)
    compiler = getattr(sys.modules.get("distutils.ccompiler"), "CCompiler", None)
    # Only the original: NumPy and pybind11 put their own in its place.
    if compiler and compiler.compile.__module__.startswith(("distutils.", "setuptools.")):
        compiler.compile = side_by_side(compiler.compile)
    return module


builtins.__import__ = watched_import
