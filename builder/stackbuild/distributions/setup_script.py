"""What a setup.py passes to setup(), as far as its text shows. It is parsed and never run."""

import ast
import re
import warnings
from collections import defaultdict
from typing import NamedTuple

from stackbuild.errors import InputError

_MAX_STEPS = 20_000
# Python 2's statements that a setup script is likely to hold.
_PYTHON_2 = (
    (re.compile(r"\b(?:print|exec) +(?!\()(?:>>)?"), "_ = "),
    (re.compile(r"^([ \t]*except [^,\n(]+|[ \t]*except \([^)\n]*\)), *(\w+):", re.M), r"\1 as \2:"),
)
_MARKER_NAMES = {
    "sys.platform": "sys_platform",
    "os.name": "os_name",
    "platform.system()": "platform_system",
}
# Each comparison as a marker writes it, and its opposite.
_OPERATORS: dict[type[ast.cmpop], tuple[str, str]] = {
    ast.Eq: ("==", "!="),
    ast.NotEq: ("!=", "=="),
    ast.Lt: ("<", ">="),
    ast.GtE: (">=", "<"),
    ast.Gt: (">", "<="),
    ast.LtE: ("<=", ">"),
}


class _Value(NamedTuple):
    node: ast.expr
    markers: tuple[str, ...] = ()  # the conditions under which the script gets this far


class SetupScript:
    """A name stands for everything that is assigned or added to it anywhere in the script.

    An `if` on the platform or on Python's version becomes a marker on the requirements below it.
    Under any other `if`, they count.
    """

    def __init__(self, text: str, shown: str) -> None:
        self._nodes: list[ast.AST] = []
        self._bound: dict[str, list[_Value]] = defaultdict(list)
        self._entries: dict[str, list[tuple[str, _Value]]] = defaultdict(list)  # of each dict
        self._calls: list[ast.Call] = []
        self._steps = 0
        pending: list[tuple[ast.AST, tuple[str, ...]]] = [(parse_script(text, shown), ())]
        while pending:
            node, markers = pending.pop()
            self._note(node, markers)
            pending += reversed(_children(node, markers))

    def texts(self, keyword: str) -> list[str]:
        return [text for text in self._all(self._argument(keyword)) if text is not None]

    def requirements(self, keyword: str) -> list[str]:
        """As `texts`, one requirement in each."""
        lines = (line.strip() for text in self.texts(keyword) for line in text.splitlines())
        return list(dict.fromkeys(line for line in lines if line and not line.startswith("#")))

    def is_computed(self, keyword: str) -> bool:
        return None in self._all(self._argument(keyword))

    def extras(self) -> dict[str, list[str]]:
        return self.table("extras_require")

    def table(self, keyword: str) -> dict[str, list[str]]:
        """The texts under each key of a dict."""
        found: dict[str, list[str]] = defaultdict(list)
        for table in self._argument(keyword):
            for name, value in self._items(table):
                found[name] += filter(None, self._all([value]))
        return dict(found)

    def lists(self) -> list[str]:
        """The requirements files that it names, the likeliest first."""
        near = (node for one in self._argument("install_requires") for node in ast.walk(one.node))
        nodes = [*near, *self._nodes]
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
        return [text for text in texts if re.fullmatch(r"[\w./-]*req[\w./-]*\.(txt|in)", text[:99])]

    def imports(self) -> set[str]:
        """The top-level modules that it imports."""
        modules: list[str] = []
        for node in self._nodes:
            if isinstance(node, ast.Import):
                modules += (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                modules.append(node.module)
        return {module.partition(".")[0] for module in modules}

    def _note(self, node: ast.AST, markers: tuple[str, ...]) -> None:
        self._nodes.append(node)
        match node:
            case (
                ast.Assign(targets=[target, *_], value=value)
                | ast.AugAssign(target=target, value=value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.Call(ast.Attribute(target, "append" | "extend" | "insert"), [*_, value])
            ):
                match target:
                    case ast.Name(id=name):
                        self._bound[name].append(_Value(value, markers))
                    case ast.Subscript(ast.Name(id=name), ast.Constant(value=str() as key)):
                        self._entries[name].append((key, _Value(value, markers)))
            case ast.Call(ast.Attribute(ast.Name(id=name), "update"), arguments):
                self._bound[name] += (_Value(one, markers) for one in (node, *arguments))
            case ast.Call(ast.Name(id="setup") | ast.Attribute(attr="setup")):
                self._calls.append(node)

    def _argument(self, keyword: str) -> list[_Value]:
        """What the last call of setup() that has this keyword passes for it."""
        for call in reversed(self._calls):
            tables = [call, *(one.value for one in call.keywords if not one.arg)]
            items = (item for table in tables for item in self._items(_Value(table)))
            if found := [value for name, value in items if name == keyword]:
                return found
        return []

    def _items(self, table: _Value) -> list[tuple[str, _Value]]:
        if not isinstance(table.node, ast.Name):
            return _literal_items(table)
        literal = (item for one in self._bound[table.node.id] for item in _literal_items(one))
        return [*literal, *self._entries[table.node.id]]

    def _all(self, values: list[_Value], through: tuple[str, ...] = ()) -> list[str | None]:
        return [text for value in values for text in self._texts(value, through)]

    def _texts(self, value: _Value, through: tuple[str, ...]) -> list[str | None]:
        """Every text that the expression may hold, with None for each part that is computed."""
        self._steps += 1
        if self._steps > _MAX_STEPS or len(through) > 50:
            return [None]
        node, markers = value
        match node:
            case ast.Constant(value=str() as text):
                return [_marked(text, markers)]
            case ast.Call(ast.Attribute(ast.Constant(value=str() as text), "split" | "splitlines")):
                return [_marked(text, markers)]
            case ast.Name(id=name) if name in through:
                return []
            case ast.Name(id=name) if self._bound[name]:
                bound = [_Value(one.node, markers + one.markers) for one in self._bound[name]]
                return self._all(bound, (*through, name))
            case ast.IfExp(test, body, other) if _marker(test, True):
                both = [_Value(body, _under(markers, test, True))]
                both.append(_Value(other, _under(markers, test, False)))
                return self._all(both, (*through, ""))
            case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Set(elts=parts):
                pass
            case ast.BinOp(left, ast.Add(), right) if not isinstance(left, ast.Constant):
                parts, through = [left, right], (*through, "")
            case ast.Starred(value=part) | ast.IfExp(body=part):
                parts = [part]
            case _:
                return [None]
        return self._all([_Value(part, markers) for part in parts], through)


def _literal_items(table: _Value) -> list[tuple[str, _Value]]:
    node, markers = table
    pairs: list[tuple[object, ast.expr]] = []
    if isinstance(node, ast.Dict):
        items = zip(node.keys, node.values, strict=True)
        pairs = [(key.value, value) for key, value in items if isinstance(key, ast.Constant)]
    elif isinstance(node, ast.Call):
        pairs = [(keyword.arg, keyword.value) for keyword in node.keywords if keyword.arg]
    return [(str(key), _Value(value, markers)) for key, value in pairs]


def _children(node: ast.AST, markers: tuple[str, ...]) -> list[tuple[ast.AST, tuple[str, ...]]]:
    if not isinstance(node, ast.If):
        return [(child, markers) for child in ast.iter_child_nodes(node)]
    then, otherwise = _under(markers, node.test, True), _under(markers, node.test, False)
    return [
        (node.test, markers),
        *((child, then) for child in node.body),
        *((child, otherwise) for child in node.orelse),
    ]


def _under(markers: tuple[str, ...], test: ast.expr, holds: bool) -> tuple[str, ...]:
    marker = _marker(test, holds)
    return (*markers, marker) if marker else markers


def _marker(test: ast.expr, holds: bool) -> str | None:
    """The marker that is true when the test has that outcome, if there is one."""
    match test:
        case ast.Call(ast.Attribute(subject, "startswith"), [ast.Constant(value=str() as start)]):
            if name := _MARKER_NAMES.get(dotted(subject)):
                return f"{start!r} {'in' if holds else 'not in'} {name}"
        case ast.Compare(subject, [operator], [other]) if type(operator) in _OPERATORS:
            sign = _OPERATORS[type(operator)][0 if holds else 1]
            if (name := _MARKER_NAMES.get(dotted(subject))) and isinstance(other, ast.Constant):
                return f"{name} {sign} {str(other.value)!r}"
            return _python_marker(subject, sign, other)
    return None


def _python_marker(subject: ast.expr, sign: str, other: ast.expr) -> str | None:
    is_part = isinstance(subject, ast.Subscript) or dotted(subject).endswith(".major")
    whole = getattr(subject, "value", None) if is_part else subject
    if not isinstance(whole, ast.expr) or dotted(whole) not in (
        "sys.version_info",
        "version_info",
    ):
        return None
    if isinstance(subject, ast.Subscript) and getattr(subject.slice, "value", 0) != 0:
        return None  # the minor version alone
    parts = other.elts if isinstance(other, ast.Tuple) else [other]
    numbers = [getattr(part, "value", None) for part in parts]
    if not numbers or not all(type(number) is int for number in numbers):
        return None
    version = ".".join(map(str, numbers))
    if sign in ("==", "!="):
        return f"python_full_version {sign} '{version}.*'"
    if is_part and sign in (">", "<="):  # as a part, 3.6.9 is equal to (3, 6); as a whole, above it
        version = ".".join(map(str, [*numbers[:-1], int(str(numbers[-1])) + 1]))
    return f"python_full_version {'>=' if '>' in sign else '<'} '{version}'"


def dotted(node: ast.expr) -> str:
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(ast.Name(id=module), name):
            return f"{module}.{name}"
        case ast.Attribute(ast.Attribute(ast.Name(id=module), name), part):
            return f"{module}.{name}.{part}"
        case ast.Call(ast.Attribute(ast.Name(id=module), name), []):
            return f"{module}.{name}()"
    return ""


def _marked(text: str, markers: tuple[str, ...]) -> str:
    if not markers:
        return text
    lines = []
    for line in filter(str.strip, text.splitlines()):
        requirement, _, own = line.partition(";")
        conditions = [f"({own.strip()})", *markers] if own else markers
        lines.append(f"{requirement.strip()} ; {' and '.join(conditions)}")
    return "\n".join(lines)


def parse_script(text: str, shown: str) -> ast.Module:
    modern = text.expandtabs(8)
    for pattern, replacement in _PYTHON_2:
        modern = pattern.sub(replacement, modern)
    where = shown
    for attempt in (text, modern):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(attempt)
        except SyntaxError as error:
            where = f"{shown}:{error.lineno}"
        except (ValueError, RecursionError, MemoryError):
            break
    raise InputError("this is not Python that can be read without running it", where=where)
