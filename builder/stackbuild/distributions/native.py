"""What building an sdist compiles, as far as its files and the runs of its setup.py show."""

import ast
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from stackbuild.distributions.declared import Native
from stackbuild.distributions.setup_runs import Run, SwitchedScript, is_cuda_code
from stackbuild.errors import InputError

CPP = (".cc", ".cpp", ".cxx")
CODE = (".c", ".pyx", ".cu", *CPP)
C_FILES = (*CODE, ".h", ".hpp", ".cuh")
CUDA_WORDS = re.compile(rb"CUDAExtension|nvcc|\.cu\b")

_CUDA_HEADER = re.compile(rb"#\s*include\s*[<\"](cuda|cublas|cudnn|curand)\w*\.h")
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_DIRECTIVE = re.compile(
    rb"^[ \t]*#[ \t]*(?:(if)|(endif)|include[ \t]*"
    rb'(<(?:torch|ATen|c10|THC?)/[\w./]+>|"[\w.]+\.(?:h|hpp|cuh)"))',
    re.M,
)
_OTHER_DEVICES = re.compile(r"(\b|_)(hip|rocm|mps|metal|xpu|sycl|musa|mlu|npu)(\b|_)")
_SIDE_FOLDERS = {"test", "tests", "doc", "docs", "examples"}
_CUDA_OPTION = re.compile(r"--((cuda|cpp)[_-]ext|(with|force|enable|use)[_-]cuda)")
_NAMES_TOOLKIT = re.compile(r"\bnvcc\b|\bcuda\.h|\bcudart\b|CUDA_(HOME|PATH|ROOT)")
_GENCODE = re.compile(r"\b(?:arch=compute|arch=sm|code=sm)_(\d{1,2})(\d)[af]?\b")
_ASKS_FOR_ARCHITECTURES = re.compile(r"TORCH_CUDA_ARCH_LIST|get_device_(capability|properties)")
_CMAKE_CUDA = re.compile(r"^(project\s*\([^)]*|enable_language\s*\(\s*)\bCUDA\b", re.M | re.I)
_RUNS_TO_COMPILE = re.compile(r"cpp_extension(\.| import [^\n]*\b)load(_inline)?\b")
# Build backends, and the programs that they would have pip download.
_DRIVERS = (("scikit-build", ("cmake", "ninja")), ("meson-python", ("ninja",)))


def includes(code: bytes) -> str:
    """The word `cuda` if C code includes one of CUDA's headers, and then what it includes outside
    any #if, as it is written: PyTorch's headers, and those from its own folder."""
    found, depth = ["cuda"] if _CUDA_HEADER.search(code) else [], 0
    if any(header for _, _, header in _DIRECTIVE.findall(code)):
        for opens, closes, header in _DIRECTIVE.findall(_COMMENT.sub(b"", code)):
            depth += bool(opens) - bool(closes)
            if header and not depth:
                found.append(header.decode())
    return " ".join(found)


def includes_cuda(files: Mapping[str, str], path: str) -> bool:
    return path.endswith(C_FILES) and "cuda" in files[path].split()


def read_native(files: Mapping[str, str]) -> Native:
    """`files` has every path. Build scripts come with their text, and C with its `includes`."""
    own = [path for path in files if _SIDE_FOLDERS.isdisjoint(path.split("/"))]
    has_cpp = any(path.endswith(CPP) for path in own)
    try:
        script = SwitchedScript(files.get("setup.py", ""))
        switches = script.switches_for_cuda()
        if (switched_off := script.switched_off(switches)) is not None:
            run = script.run(switches)
            return replace(_without_cuda(run, files, has_cpp), switched_off=switched_off)
        native = _with_cuda(script, switches, files, own)
        # Its author packed the sdist with the switches off, and so it builds only that way.
        if native.lacking and not (plain := Run(script, {})).compiles_cuda:
            return replace(_without_cuda(plain, files, has_cpp), lacking=native.lacking)
    except (InputError, RecursionError):
        has_cu = any(path.endswith(".cu") for path in own)
        return Native(cpp=has_cpp, cuda="optional" if has_cu else "none")
    return native


def _without_cuda(run: Run, files: Mapping[str, str], has_cpp: bool) -> Native:
    driven = {
        tool
        for backend, its in _DRIVERS
        if backend in files.get("pyproject.toml", "")
        for tool in its
    }
    return Native(
        cpp=has_cpp and run.makes_extensions,
        imports=tuple(sorted({module.partition(".")[0] for module in run.imports(optional=True)})),
        tools=tuple(sorted({*run.tools(), *driven})),
    )


def _with_cuda(
    script: SwitchedScript,
    switches: Mapping[str, str],
    files: Mapping[str, str],
    own: Sequence[str],
) -> Native:
    has_cu = any(path.endswith(".cu") for path in own)
    has_cpp = any(path.endswith(CPP) for path in own)
    run = script.run(switches)
    texts = run.texts()
    absent = _sure_includes(files, own, texts)
    helpers = [_helper(module, files) for module in run.imports(optional=True)]
    is_delegated = any("CUDAExtension" in one for one in helpers) and not any(
        map(_RUNS_TO_COMPILE.search, helpers)
    )
    names_toolkit = any(map(_NAMES_TOOLKIT.search, texts))
    has_headers = any(includes_cuda(files, path) for path in own)
    is_forced = any(name.endswith("FORCE_CUDA") for name in switches)
    by_cmake = bool(_CMAKE_CUDA.search(files.get("CMakeLists.txt", "")))
    native = replace(
        _without_cuda(run, files, has_cpp),
        cpp=has_cpp or "c++" in texts,
        switches=tuple(sorted(switches.items())),
        options=tuple(sorted(set(filter(_CUDA_OPTION.fullmatch, script.options)))),
        programs=("git",) if run.starts("git") else (),
        torch_headers=tuple((one[1:-1], path) for one, path in absent.items() if one[0] == "<"),
    )
    if lacking := None if has_cu else _lacking_kernels(run, files):
        return replace(native, cuda="kernels", lacking=lacking)
    has_builder = run.makes_extensions or names_toolkit or "CMakeLists.txt" in files
    is_named = run.names_kernels and (run.cuda_extensions or (has_cu and has_builder))
    is_implied = not all(map(_lists_only_cpp, run.cuda_extensions))
    if is_named or (has_cu and (is_implied or is_delegated or is_forced or by_cmake)):
        listed = {f"{a}.{b}" for text in texts for a, b in _GENCODE.findall(text)}
        is_fixed = not _ASKS_FOR_ARCHITECTURES.search(files.get("setup.py", ""))
        return replace(
            native,
            cuda="kernels",
            architectures=tuple(sorted(listed, key=float)) if is_fixed else (),
            oldest_cuda=run.oldest_cuda(),
            lacking=_lacking_binding(run, files) or _lacking_header(absent, files),
        )
    if run.cuda_extensions or (has_headers and names_toolkit):
        return replace(native, cuda="toolkit", oldest_cuda=run.oldest_cuda())
    may_compile = run.makes_extensions or "setup.py" not in files or "CMakeLists.txt" in files
    return replace(native, cuda="optional") if has_cu and may_compile else native


def has_code(files: Mapping[str, str]) -> bool:
    """Whether building it may take a C compiler."""
    return any(path.endswith(CODE) and _SIDE_FOLDERS.isdisjoint(path.split("/")) for path in files)


def _sure_includes(
    files: Mapping[str, str], own: Sequence[str], texts: Sequence[str]
) -> dict[str, str]:
    """Those that the sdist has no file for, each with a file that includes it. Only of files whose
    folders and name the script spells, as unused ones are left about."""
    parts = {part for text in texts for part in text.split("/")}
    patterns = {posixpath.basename(text) for text in texts if len(text) < 200}
    if "torch.__version__" in files.get("setup.py", ""):  # and so it may choose a file by that
        patterns = {one for one in patterns if "*" in one}
    found: dict[str, str] = {}
    for path in sorted(one for one in own if one.endswith((".cu", *CPP)) and files[one]):
        *folders, name = path.split("/")
        if _OTHER_DEVICES.search(f"{path} {files[path]}"):
            continue
        if parts.issuperset(folders) and any(fnmatchcase(name, one) for one in patterns):
            found = dict.fromkeys(set(files[path].split()) - {"cuda"}, path) | found
    return {
        include: path
        for include, path in sorted(found.items())
        if not any(other.endswith(include[1:-1]) for other in files)
    }


def _lacking_kernels(run: Run, files: Mapping[str, str]) -> str | None:
    """A .cu file that the script names in a folder which the sdist does not have."""
    folders = {folder for path in files for folder in path.split("/")[:-1]}
    for text in run.texts():
        folder = posixpath.normpath(text).partition("/")[0]
        if re.fullmatch(r"[\w./-]+/[\w.-]+\.cu", text) and folder not in {*folders, "build"}:
            return text
    return None


def _lacking_binding(run: Run, files: Mapping[str, str]) -> str | None:
    """A C++ file that an extension lists, where the sdist has none, nor Cython to make one."""
    if any(path.endswith((*CPP, ".pyx", ".i", ".cpp.in")) for path in files):
        return None
    parts = (part for call in run.cuda_extensions for part in ast.walk(call))
    texts = (str(part.value) for part in parts if isinstance(part, ast.Constant))
    return next((text for text in texts if re.fullmatch(r"[\w./-]*\w\.cpp", text)), None)


def _lacking_header(absent: Iterable[str], files: Mapping[str, str]) -> str | None:
    """setuptools packs an extension's sources and not its headers. A header is known for the
    package's own by the ending .cuh, or by a source file of its name."""
    if any(path.endswith((".h", ".hpp", ".cuh", ".h.in", ".pyx")) for path in files):
        return None
    stems = {PurePosixPath(path).stem for path in files if path.endswith(CODE)}
    headers = (PurePosixPath(one.strip('"')) for one in absent if one.startswith('"'))
    # A short name such as math.h may be the system's.
    own = (h for h in headers if h.suffix == ".cuh" or ("_" in h.stem and h.stem in stems))
    return next(map(str, own), None)


def _helper(module: str, files: Mapping[str, str]) -> str:
    """The text of a module of the sdist's own."""
    path = module.replace(".", "/")
    return files.get(f"{path}.py") or files.get(f"{path}/__init__.py", "")


def _lists_only_cpp(extension: ast.AST) -> bool:
    """Whether it is a call that spells out its sources, and none is CUDA code."""
    if not isinstance(extension, ast.Call):
        return False
    given = [*extension.args[1:2], *(k.value for k in extension.keywords if k.arg == "sources")]
    sources = getattr(given[0], "elts", given) if given else [extension]
    return all(isinstance(one, ast.Constant) and not is_cuda_code(one) for one in sources)
