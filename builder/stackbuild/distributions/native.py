"""What building an sdist compiles, as far as its files and the text of its setup.py show.

A *switch* is an environment variable that setup.py reads. The script is followed with some of them
set, on Linux: a test that they decide leads to one branch, and any other test to both.
"""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any, Final

from stackbuild.distributions.declared import Native
from stackbuild.distributions.setup_script import dotted, parse_script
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
_FOR_CUDA = re.compile(
    r"(\w+_)?((FORCE|WITH|USE|ENABLE|BUILD|COMPILE)_(CUDA|GPU)(_EXT\w*|_OPS|_KERNELS)?"
    r"|(CUDA|CPP)_EXT(ENSIONS?)?|FORCE_(BUILD|COMPILE))"
)
_NEGATED = re.compile(r"(\b|_)(NO|NOT|SKIP|DISABLE|WITHOUT)_")
_CUDA_OPTION = re.compile(r"--((cuda|cpp)[_-]ext|(with|force|enable|use)[_-]cuda)")
_ON = ("1", "TRUE", "true", "True", "ON", "on", "yes")
_NAMES_KERNELS = re.compile(r"(\S*[/*\w])?\.cu")
_NAMES_TOOLKIT = re.compile(r"\bnvcc\b|\bcuda\.h|\bcudart\b|CUDA_(HOME|PATH|ROOT)")
_GENCODE = re.compile(r"\b(?:arch=compute|arch=sm|code=sm)_(\d{1,2})(\d)[af]?\b")
_ASKS_FOR_ARCHITECTURES = re.compile(r"TORCH_CUDA_ARCH_LIST|get_device_(capability|properties)")
_CMAKE_CUDA = re.compile(r"^(project\s*\([^)]*|enable_language\s*\(\s*)\bCUDA\b", re.M | re.I)
_RUNS_TO_COMPILE = re.compile(r"cpp_extension(\.| import [^\n]*\b)load(_inline)?\b")
# Build backends, and the programs that they would have pip download.
_DRIVERS = (("scikit-build", ("cmake", "ninja")), ("meson-python", ("ninja",)))
_SHIPPED = ("package_data", "data_files")  # files that go into the wheel as they are
_MOST_SWITCHES = 40
_UNKNOWN: Final = object()
# What every build with nvcc has, to some value. These are no switches.
_GIVEN = dict.fromkeys(
    ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "TORCH_CUDA_ARCH_LIST", "CUDAARCHS"), _UNKNOWN
)
_LINUX = {"sys.platform": "linux", "os.name": "posix", "platform.system()": "Linux"}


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
        script = _Script(files.get("setup.py", ""))
        switches = script.switches_for_cuda()
        if (switched_off := script.switched_off(switches)) is not None:
            run = script.run(switches)
            return replace(_without_cuda(run, files, has_cpp), switched_off=switched_off)
        native = _with_cuda(script, switches, files, own)
        # Its author packed the sdist with the switches off, and so it builds only that way.
        if native.lacking and not (plain := _Run(script, {})).compiles_cuda:
            return replace(_without_cuda(plain, files, has_cpp), lacking=native.lacking)
    except (InputError, RecursionError):
        has_cu = any(path.endswith(".cu") for path in own)
        return Native(cpp=has_cpp, cuda="optional" if has_cu else "none")
    return native


def _without_cuda(run: "_Run", files: Mapping[str, str], has_cpp: bool) -> Native:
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
    script: "_Script", switches: Mapping[str, str], files: Mapping[str, str], own: Sequence[str]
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
    if lacking := None if has_cu else run.lacking(files):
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
            lacking=run.lacking_binding(files) or _lacking_header(absent, files),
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


class _Script:
    def __init__(self, text: str) -> None:
        self.tree = parse_script(text, "setup.py")
        nodes = list(ast.walk(self.tree))
        stores: dict[str, int] = defaultdict(int)
        for node in nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                stores[node.id] += 1
            elif isinstance(node, ast.arg):
                stores[node.arg] += 1
        self.constants = {
            target.id: node.value
            for node in nodes
            if isinstance(node, ast.Assign)
            for target in node.targets
            if isinstance(target, ast.Name) and stores[target.id] == 1
        }
        self.switches = [one for one in _switches(self.tree) if one not in _GIVEN][:_MOST_SWITCHES]
        self.options = [
            node.left.value
            for node in nodes
            if isinstance(node, ast.Compare) and dotted(node.comparators[0]) == "sys.argv"
            if isinstance(node.left, ast.Constant) and isinstance(node.left.value, str)
        ]
        self.mentions_cuda = any(map(_is_cuda_code, nodes))
        lists = (node for node in nodes if isinstance(node, ast.keyword) and node.arg in _SHIPPED)
        self.shipped = {one.id for at in lists for one in ast.walk(at) if isinstance(one, ast.Name)}
        texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
        self._values = [value for value in _ON if value == "1" or value in texts]
        # A switch that renames the package chooses between two packages, as with a lite edition.
        names = (n.value for n in nodes if isinstance(n, ast.keyword) and n.arg == "name")
        self._renaming = {switch for name in names for switch in _switches(name)}

    def run(self, switches: Mapping[str, str]) -> "_Run":
        return _Run(self, {**_GIVEN, **switches})

    def switches_for_cuda(self) -> dict[str, str]:
        """Those whose names ask for CUDA, or for compiling in place of a download. If the script
        then still passes its CUDA code by, the one other switch that leads there."""
        chosen: dict[str, str] = {}
        for name in self.switches:
            if _FOR_CUDA.fullmatch(name) and not _NEGATED.search(name):
                before = self.run(chosen)
                trials = {value: self.run(chosen | {name: value}) for value in self._values}
                value = next((v for v, run in trials.items() if run.tests != before.tests), "1")
                if trials[value].refusals <= before.refusals:
                    chosen[name] = value
                elif name == "FORCE_CUDA":  # which every build gets, unless it is set here
                    chosen[name] = "0"
        leading = self._leading_to_cuda(chosen)
        if len(leading) == 1 and self._renaming.isdisjoint(leading):
            chosen |= leading
        return chosen

    def switched_off(self, switches: Mapping[str, str]) -> tuple[str, ...] | None:
        """None unless the script passes all its CUDA code by. Else the switches that lead to it."""
        if not self.mentions_cuda or self.run(switches).compiles_cuda:
            return None
        leading = self._leading_to_cuda(switches)
        return tuple(leading) if self._renaming.isdisjoint(leading) else ()

    def _leading_to_cuda(self, switches: Mapping[str, str]) -> dict[str, str]:
        if not self.mentions_cuda or self.run(switches).compiles_cuda:
            return {}
        return {
            name: value
            for name in self.switches
            for value in reversed(self._values)
            if self.run({**switches, name: value}).compiles_cuda
        }


class _Run:
    """The parts of the script that may run. Each function counts as called."""

    def __init__(self, script: _Script, switches: Mapping[str, object]) -> None:
        self._script, self._switches = script, switches
        self._known: dict[str, Any] = {}
        self._so_far: dict[str, Any] = {}  # the values of names, outside functions and loops
        self._changing: set[str] = set()  # names that a function assigns
        self._nodes: list[ast.AST] = []
        self._optional: set[ast.AST] = set()  # imports that it can do without
        self.tests: dict[ast.expr, object] = {}
        self.refusals: set[ast.If] = set()  # where it is sure to raise an error
        self._follow(script.tree.body)
        calls = {id(node.func): node for node in self._nodes if isinstance(node, ast.Call)}
        cuda_code = list(filter(_is_cuda_code, self._nodes))
        self.compiles_cuda = bool(cuda_code)
        self.names_kernels = any(isinstance(node, ast.Constant) for node in cuda_code)
        # Each use of PyTorch's CUDAExtension, as the call if it is one.
        self.cuda_extensions = [calls.get(id(one), one) for one in cuda_code if _last_name(one)]
        self.makes_extensions = any(
            isinstance(node, ast.Call) and _last_name(node.func).endswith("Extension")
            for node in self._nodes
        ) or (not script.mentions_cuda and "ext_modules" in ast.dump(script.tree))

    def texts(self) -> list[str]:
        constants = (node.value for node in self._nodes if isinstance(node, ast.Constant))
        return [value for value in constants if isinstance(value, str)]

    def imports(self, optional: bool) -> Iterator[str]:
        for node in self._nodes:
            if optional or node not in self._optional:
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module:
                    yield from (node.module, *(f"{node.module}.{one.name}" for one in node.names))

    def tools(self) -> list[str]:
        """The modules that it can't do without, and the Python programs that it runs."""
        needed = {module.partition(".")[0] for module in self.imports(optional=False)}
        if "torch.utils.cpp_extension" in self.imports(optional=True):
            needed.add("ninja")  # without which one file is compiled at a time
        if self.starts("cmake"):
            needed.add("cmake")
        return sorted(needed)

    def starts(self, program: str) -> bool:
        """Whether one of its texts is that program's name, or a line of shell that runs it."""
        command = re.compile(rf"(^|&&)[ \t]*{program}( |$)", re.M)
        return any(map(command.search, self.texts()))

    def lacking(self, files: Mapping[str, str]) -> str | None:
        """A .cu file that it names in a folder which the sdist does not have."""
        folders = {folder for path in files for folder in path.split("/")[:-1]}
        for text in self.texts():
            folder = posixpath.normpath(text).partition("/")[0]
            if re.fullmatch(r"[\w./-]+/[\w.-]+\.cu", text) and folder not in {*folders, "build"}:
                return text
        return None

    def lacking_binding(self, files: Mapping[str, str]) -> str | None:
        """A C++ file that an extension lists, where the sdist has none, nor Cython to make one."""
        if any(path.endswith((*CPP, ".pyx", ".i", ".cpp.in")) for path in files):
            return None
        parts = (part for call in self.cuda_extensions for part in ast.walk(call))
        texts = (str(part.value) for part in parts if isinstance(part, ast.Constant))
        return next((text for text in texts if re.fullmatch(r"[\w./-]*\w\.cpp", text)), None)

    def oldest_cuda(self) -> str | None:
        """From a test such as `if nvcc_version < Version("11.6"): raise`."""
        for node in self._nodes:
            match node:
                case ast.If(ast.Compare(left, [ast.Lt()], [right]), [ast.Raise()]):
                    subject = ast.unparse(left).lower()
                    version = ".".join(re.findall(r"\d+", ast.unparse(right))[:2])
                    is_cudas = re.search("cuda|nvcc|bare_metal", subject) and "version" in subject
                    if is_cudas and re.fullmatch(r"(9|[12]\d)\.\d", version):
                        return version
        return None

    def _follow(self, statements: Sequence[ast.stmt], is_optional: bool = False) -> bool:
        """Whether what comes after them can be reached."""
        for statement in statements:
            if is_optional:
                self._optional.add(statement)
            if isinstance(statement, ast.If):
                if not self._branch(statement, is_optional):
                    return False
                continue
            match statement:
                case ast.Assign([ast.Name(id=name)], value) if statement in self._script.tree.body:
                    assigned = self._value(value)
                    self._note(statement, is_optional)
                    self._so_far[name] = assigned
                case ast.FunctionDef() | ast.ClassDef() | ast.For() | ast.While():
                    outside, self._so_far = self._so_far, {}
                    self._note(statement, is_optional)
                    self._so_far = outside | self._so_far
                case _:
                    self._note(statement, is_optional or isinstance(statement, ast.Try))
            if isinstance(statement, ast.Return):
                return False
        return True

    def _branch(self, node: ast.If, is_optional: bool) -> bool:
        self._nodes += (node, *ast.walk(node.test))
        holds = self.tests[node.test] = self._truth(node.test)
        if holds is True and any(isinstance(one, ast.Raise) for one in node.body):
            self.refusals.add(node)
        branches = {True: [node.body], False: [node.orelse]}.get(holds, [node.body, node.orelse])
        goes_on = [self._follow(one, is_optional or len(branches) > 1) for one in branches]
        return any(goes_on)

    def _note(self, node: ast.AST, is_optional: bool) -> None:
        self._nodes.append(node)
        match node:
            case ast.Name(id=name, ctx=ast.Store()) if name not in self._script.constants:
                self._so_far[name] = _UNKNOWN
            case ast.Global(names):
                self._changing.update(names)
            case ast.Expr(ast.Constant()):
                return  # a docstring
            case ast.keyword(arg=name) if name in _SHIPPED:
                return
            case (
                ast.Assign([ast.Name(id=name) | ast.Subscript(ast.Name(id=name))])
                | ast.AugAssign(ast.Name(id=name))
                | ast.Call(ast.Attribute(ast.Name(id=name), "append" | "extend"))
            ) if name in self._script.shipped:
                return
            case ast.IfExp(test, body, other) if (holds := self._truth(test)) is not None:
                self.tests[test] = holds
                self._note(body if holds else other, is_optional)
                return
        for _, value in ast.iter_fields(node):
            children = value if isinstance(value, list) else [value]
            if children and isinstance(children[0], ast.stmt):
                self._follow(children, is_optional)
            else:
                for child in (child for child in children if isinstance(child, ast.AST)):
                    self._note(child, is_optional)

    def _truth(self, test: ast.expr) -> Any:
        value = self._value(test)
        return None if value is _UNKNOWN else bool(value)

    def _value(self, node: ast.expr) -> Any:
        if name := _switch(node):
            default = node.args[1] if isinstance(node, ast.Call) and node.args[1:] else None
            return self._switches.get(name) or (self._value(default) if default else None)
        if dotted(node) in _LINUX:
            return _LINUX[dotted(node)]
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name) if name in self._so_far and name not in self._changing:
                return self._so_far[name]
            case ast.Name(id=name) if name in self._script.constants:
                if name not in self._known:
                    self._known[name] = _UNKNOWN  # in case it is made from itself
                    self._known[name] = self._value(self._script.constants[name])
                return self._known[name]
            case ast.UnaryOp(ast.Not(), operand) if (holds := self._truth(operand)) is not None:
                return not holds
            case ast.BoolOp(operator, parts):
                values, decisive = list(map(self._value, parts)), isinstance(operator, ast.Or)
                for value in values:
                    if value is not _UNKNOWN and bool(value) == decisive:
                        return value
                return _UNKNOWN if _UNKNOWN in values else values[-1]
            case ast.Compare(ast.Constant(value=text), [ast.In()], [other]) if _is_environ(other):
                return text in self._switches
            case ast.Compare(left, [operator], [right]):
                return self._compared(self._value(left), operator, right)
            case ast.Call(ast.Name(id="int" | "bool" as kind), [argument]):
                with suppress(TypeError, ValueError, OverflowError):
                    if (value := self._value(argument)) is not _UNKNOWN:
                        return int(value) if kind == "int" else bool(value)
            case ast.Call(ast.Attribute(subject, "lower" | "upper" | "strip" as method), []):
                if isinstance(value := self._value(subject), str):
                    return getattr(value, method)()
        return _UNKNOWN

    def _compared(self, left: Any, operator: ast.cmpop, right: ast.expr) -> Any:
        is_list = isinstance(right, ast.List | ast.Tuple | ast.Set)
        values = list(map(self._value, getattr(right, "elts", [right])))
        if left is _UNKNOWN or _UNKNOWN in values:
            return _UNKNOWN
        if isinstance(operator, (ast.In, ast.NotIn) if is_list else (ast.Eq, ast.NotEq)):
            return (left in values) == isinstance(operator, ast.In | ast.Eq)
        if isinstance(operator, ast.Is | ast.IsNot) and values == [None] and not is_list:
            return (left is None) == isinstance(operator, ast.Is)
        return _UNKNOWN


def _is_cuda_code(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and bool(_NAMES_KERNELS.fullmatch(node.value[-200:]))
    return _last_name(node) == "CUDAExtension"


def _lists_only_cpp(extension: ast.AST) -> bool:
    """Whether it is a call that spells out its sources, and none is CUDA code."""
    if not isinstance(extension, ast.Call):
        return False
    given = [*extension.args[1:2], *(k.value for k in extension.keywords if k.arg == "sources")]
    sources = getattr(given[0], "elts", given) if given else [extension]
    return all(isinstance(one, ast.Constant) and not _is_cuda_code(one) for one in sources)


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _is_environ(node: ast.AST) -> bool:
    return _last_name(node) == "environ"


def _switch(node: ast.AST) -> str | None:
    """The variable that the expression reads."""
    match node:
        case ast.Call(function, [ast.Constant(value=str() as name), *_]):
            is_get = _last_name(function) == "get" and _is_environ(getattr(function, "value", node))
            if is_get or _last_name(function) == "getenv":
                return name
        case ast.Subscript(table, ast.Constant(value=str() as name), ast.Load()):
            return name if _is_environ(table) else None
    return None


def _switches(tree: ast.AST) -> list[str]:
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Compare(ast.Constant(value=str() as name), [ast.In()], [other]):
                names |= {name} if _is_environ(other) else set()
            case _:
                names.add(_switch(node) or "")
    return sorted(name for name in names if re.fullmatch(r"[A-Z][A-Z0-9_]*", name))
