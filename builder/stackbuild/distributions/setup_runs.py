"""Which parts of a setup.py may run, found without running it.

A *switch* is an environment variable that setup.py reads. A *run* follows the script with some of
them set, on Linux: a test that they decide leads to one branch, and any other test to both.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Final

from stackbuild.distributions.setup_script import dotted, parse_script

_FOR_CUDA = re.compile(
    r"(\w+_)?((FORCE|WITH|USE|ENABLE|BUILD|COMPILE)_(CUDA|GPU)(_EXT\w*|_OPS|_KERNELS)?"
    r"|(CUDA|CPP)_EXT(ENSIONS?)?|FORCE_(BUILD|COMPILE))"
)
_NEGATED = re.compile(r"(\b|_)(NO|NOT|SKIP|DISABLE|WITHOUT)_")
_ON = ("1", "TRUE", "true", "True", "ON", "on", "yes")
_NAMES_KERNELS = re.compile(r"(\S*[/*\w])?\.cu")
_SHIPPED = ("package_data", "data_files")  # files that go into the wheel as they are
_MOST_SWITCHES = 40
_UNKNOWN: Final = object()
# What every build with nvcc has, to some value. These are no switches.
_GIVEN = dict.fromkeys(
    ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "TORCH_CUDA_ARCH_LIST", "CUDAARCHS"), _UNKNOWN
)
_LINUX = {"sys.platform": "linux", "os.name": "posix", "platform.system()": "Linux"}


class SwitchedScript:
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
        self.mentions_cuda = any(map(is_cuda_code, nodes))
        lists = (node for node in nodes if isinstance(node, ast.keyword) and node.arg in _SHIPPED)
        self.shipped = {one.id for at in lists for one in ast.walk(at) if isinstance(one, ast.Name)}
        texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
        self._values = [value for value in _ON if value == "1" or value in texts]
        # A switch that renames the package chooses between two packages, as with a lite edition.
        names = (n.value for n in nodes if isinstance(n, ast.keyword) and n.arg == "name")
        self._renaming = {switch for name in names for switch in _switches(name)}

    def run(self, switches: Mapping[str, str]) -> "Run":
        return Run(self, {**_GIVEN, **switches})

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


class Run:
    """The parts of the script that may run. Each function counts as called."""

    def __init__(self, script: SwitchedScript, switches: Mapping[str, object]) -> None:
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
        cuda_code = list(filter(is_cuda_code, self._nodes))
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


def is_cuda_code(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and bool(_NAMES_KERNELS.fullmatch(node.value[-200:]))
    return _last_name(node) == "CUDAExtension"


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
