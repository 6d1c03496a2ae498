"""Goes through a setup.py, and the project's modules that it imports, as Python would. Nothing is run.

It follows assignments, `if`, loops over lists that are written out, and calls of the project's functions.
Branches that would not run are read too, since they show which environment variables there are.
"""

import ast
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuforge.init import setup_values as values
from gpuforge.init.cmake_flow import Truth
from gpuforge.init.setup_modules import LocalModules, parse
from gpuforge.init.setup_values import Value, derived

_ENVIRONMENT = ("os.environ", "environ")
_READERS = (
    "os.getenv",
    "getenv",
    *(f"{table}.{way}" for table in _ENVIRONMENT for way in ("get", "setdefault")),
)
_ON_LINUX = {"sys.platform": "linux", "os.name": "posix", "platform.system": "Linux"}
_MOST_STEPS = 200_000
_DEEPEST = 8  # calls and imports, within each other


@dataclass
class Variable:
    """An environment variable that is read."""

    name: str
    file: Path  # the first that reads it
    default: str | None = None  # None if it has none, or one that is worked out
    words: list[str] = field(default_factory=list)  # those that it is compared with
    is_number: bool = False
    separator: str = ""  # what it is split at


@dataclass
class Trace:
    """What the reading found."""

    variables: dict[str, Variable] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)  # the project's modules that were read
    imports: list[str] = field(default_factory=list)  # the other modules, where they may be needed
    results: dict[ast.expr, Value] = field(default_factory=dict)  # of each expression that may run
    texts: list[tuple[Value, Truth]] = field(default_factory=list)  # each string, and whether its code runs


@dataclass(frozen=True)
class _Place:
    """Where the reading stands."""

    file: Path
    scope: ChainMap[str, Value]
    runs: Truth = True
    is_sure: bool = True  # whether it runs whenever its function does
    depth: int = 0
    is_guarded: bool = False  # by a `try`
    returns: list[Value] = field(default_factory=list)

    def under(self, condition: Truth) -> "_Place":
        if condition is None:
            return replace(self, runs=self.runs and None, is_sure=False)
        if not condition:  # nothing that happens there is kept
            return replace(self, scope=self.scope.new_child(), runs=False, is_sure=True, returns=[])
        return self


def follow(path: Path, tree: ast.Module, environment: Mapping[str, str]) -> Trace:
    """Read the file as if only the variables in `environment` were set."""
    reader = _Reader(LocalModules(path.parent, tree), environment)
    reader.read(path, tree)
    return reader.trace


class _Reader:
    """All modules share one namespace here, so a name needs no import to be found."""

    def __init__(self, modules: LocalModules, environment: Mapping[str, str]) -> None:
        self.trace = Trace()
        self._modules, self._environment = modules, environment
        self._globals = {"__name__": Value("__main__")}
        self._functions: dict[str, tuple[ast.FunctionDef, Path]] = {}
        self._methods: list[tuple[ast.FunctionDef, _Place]] = []
        self._called: set[ast.FunctionDef] = set()
        self._written: set[str] = set()  # the environment variables that it sets itself
        self._steps = 0

    def read(self, path: Path, tree: ast.Module) -> None:
        top = _Place(path, ChainMap(self._globals))
        self._block(tree.body, top)
        # setuptools calls the methods, and may be given any function that nothing here calls.
        for method, place in self._methods:
            if method not in self._called:
                self._enter(method, place.file, [], {}, place)
        for function, file in list(self._functions.values()):
            if file == path and function not in self._called:
                self._enter(function, file, [], {}, top.under(None))

    def _block(self, statements: Sequence[ast.stmt], place: _Place) -> bool:
        """Return whether the block is sure to leave its function."""
        has_left = False
        for statement in statements:
            if self._statement(statement, place) and not has_left:
                has_left, place = True, place.under(False)
        return has_left

    def _statement(self, statement: ast.stmt, place: _Place) -> bool:
        match statement:
            case ast.If(test=test, body=body, orelse=other):
                holds = self._value(test, place).truth
                first = self._block(body, place.under(holds))
                second = self._block(other, place.under(None if holds is None else not holds))
                return first and second if holds is None else first if holds else second
            case ast.Return(value=value):
                result = self._value(value, place) if value else Value(None)
                place.returns.append(result if place.is_sure else Value())
                return True
            case ast.Assign(targets=targets, value=value):
                result = self._value(value, place)
                for target in targets:
                    self._assign(target, result, place)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, self._value(value, place), place)
            case ast.AugAssign(target=ast.Name(id=name), op=ast.Add(), value=value):
                self._extend(name, self._value(value, place), place)
            case ast.For(target=target, iter=items, body=body):
                for inner in self._rounds(target, items, place):
                    self._block(body, inner)
            case ast.Try(body=body, handlers=handlers, orelse=other, finalbody=last):
                self._block(body, replace(place, is_guarded=True))
                for part in (*(handler.body for handler in handlers), other):
                    self._block(part, replace(place.under(None), is_guarded=True))
                self._block(last, place)
            case ast.With(items=items, body=body):
                for item in items:
                    self._value(item.context_expr, place)
                return self._block(body, place)
            case ast.FunctionDef(name=name):
                self._functions[name] = (statement, place.file)
            case ast.ClassDef(body=body):
                self._methods += [(member, place) for member in body if isinstance(member, ast.FunctionDef)]
            case ast.Import() | ast.ImportFrom():
                self._import(statement, place)
            case _:
                self._children(statement, place)
        return False

    def _children(self, node: ast.AST, place: _Place) -> None:
        """Read the parts of something whose own meaning is not followed."""
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self._value(child, place)
            elif isinstance(child, ast.stmt):
                self._statement(child, place.under(None))
            else:
                self._children(child, place)

    def _import(self, statement: ast.Import | ast.ImportFrom, place: _Place) -> None:
        if place.runs is False:
            return
        paths = self._modules.imported_by(statement, place.file)
        if not paths and not place.is_guarded:
            if isinstance(statement, ast.Import):
                self.trace.imports += [alias.name for alias in statement.names]
            elif statement.module and not statement.level:
                self.trace.imports.append(statement.module)
        for path in paths:
            # What a helper imports from another folder is the library, whose variables are for its users.
            is_helper = path.is_relative_to(place.file.parent)
            if is_helper and path not in self.trace.files and place.depth < _DEEPEST:
                self.trace.files.append(path)
                scope = ChainMap({"__name__": Value(path.stem)}, self._globals)
                self._block(parse(path).body, _Place(path, scope, place.runs, depth=place.depth + 1))
                self._globals |= {**scope.maps[0], **self._globals}

    def _assign(self, target: ast.expr, value: Value, place: _Place) -> None:
        match target:
            case ast.Name(id=name) if place.is_sure:
                place.scope[name] = value
            case ast.Name(id=name):
                # A switch says what the user wants. It stands, though a probe of the machine may overrule it.
                own = ChainMap(*place.scope.maps[:-1]) if place.depth else place.scope
                before = own.get(name, value)
                stands = name in own and before.is_switched
                place.scope[name] = before if stands else replace(before, is_guess=True)
            case ast.Tuple(elts=targets):
                fits = isinstance(value.data, list) and len(value.data) == len(targets)
                for index, element in enumerate(targets):
                    self._assign(element, derived(value.data[index], [value]) if fits else Value(), place)
            case ast.Subscript(value=table, slice=ast.Constant(value=str(name))):
                if ast.unparse(table) in _ENVIRONMENT:
                    self._written.add(name)

    def _extend(self, name: str, more: Value, place: _Place) -> None:
        before = place.scope.get(name, Value())
        place.scope[name] = values.added(before, more) if place.is_sure else replace(before, is_guess=True)

    def _rounds(self, target: ast.expr, items: ast.expr, place: _Place) -> Iterator[_Place]:
        """Yield the place once for each item of a loop, with the item assigned."""
        listed = self._value(items, place)
        if not isinstance(listed.data, list) or not listed.data:
            self._assign(target, Value(), replace(place, is_sure=True))
            yield place.under(False if listed.truth is False else None)
            return
        for item in listed.data:
            if self._steps < _MOST_STEPS:
                self._assign(target, derived(item, [listed]), replace(place, is_sure=True))
                yield place

    def _value(self, node: ast.expr, place: _Place) -> Value:
        self._steps += 1
        result = self._evaluate(node, place)
        if place.runs is not False:
            self.trace.results[node] = result
        if isinstance(result.data, str) and isinstance(node, ast.Constant | ast.JoinedStr | ast.BinOp):
            self.trace.texts.append((result, place.runs))
        return result

    def _evaluate(self, node: ast.expr, place: _Place) -> Value:
        match node:
            case ast.Constant(value=data):
                return Value(data)
            case ast.Name(id=name):
                return place.scope.get(name, Value())
            case ast.Attribute() if ast.unparse(node) in _ON_LINUX:
                return Value(_ON_LINUX[ast.unparse(node)])
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return Value([self._value(item, place).data for item in items])
            case ast.Dict(keys=keys, values=items):
                pairs = zip(keys, [self._value(item, place).data for item in items], strict=True)
                return Value({key.value: item for key, item in pairs if isinstance(key, ast.Constant)})
            case ast.ListComp(elt=item, generators=[ast.comprehension(ifs=[]) as loop]):
                rounds = self._rounds(loop.target, loop.iter, replace(place, scope=place.scope.new_child()))
                found = [(self._value(item, inner).data, inner) for inner in rounds]
                is_known = all(inner.runs == place.runs for _, inner in found)
                return Value([data for data, _ in found]) if is_known else Value()
            case ast.JoinedStr(values=parts):
                return values.formatted([self._evaluate(part, place) for part in parts])
            case ast.FormattedValue(value=inner, conversion=-1, format_spec=None):
                return self._value(inner, place)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return values.added(self._value(left, place), self._value(right, place))
            case ast.BoolOp(op=operator, values=operands):
                return values.combined(operator, [self._value(operand, place) for operand in operands])
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                value = self._value(operand, place)
                return Value() if value.truth is None else derived(not value.truth, [value])
            case ast.IfExp(test=test, body=body, orelse=other):
                condition = self._value(test, place)
                holds = condition.truth
                first = self._value(body, place.under(holds))
                second = self._value(other, place.under(None if holds is None else not holds))
                chosen = first if holds else second
                return (
                    Value() if holds is None else derived(chosen.data, [condition, chosen], chosen.variable)
                )
            case ast.Compare(left=left, ops=[operator], comparators=[right]):
                return self._compare(self._value(left, place), operator, right, place)
            case ast.Subscript(value=table, slice=key) if ast.unparse(table) in _ENVIRONMENT:
                return self._read_variable(self._value(key, place), Value(), place)
            case ast.Call():
                return self._call(node, place)
        self._children(node, place)
        return Value()

    def _compare(self, left: Value, operator: ast.cmpop, other: ast.expr, place: _Place) -> Value:
        if ast.unparse(other) in _ENVIRONMENT:
            content = self._read_variable(left, Value(None), place)
            return values.compared(
                content, ast.IsNot() if isinstance(operator, ast.In) else ast.Is(), Value(None)
            )
        right = self._value(other, place)
        for side, against in ((left, right), (right, left)):
            if variable := self.trace.variables.get(side.variable):
                words = against.data if isinstance(against.data, list) else [against.data]
                variable.words += [word for word in words if isinstance(word, str)]
        return values.compared(left, operator, right)

    def _read_variable(self, name: Value, default: Value, place: _Place) -> Value:
        key = name.data
        if not isinstance(key, str) or not re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII):
            return Value()
        if key in self._written and key not in self.trace.variables:
            return Value()
        variable = self.trace.variables.setdefault(key, Variable(key, place.file))
        if variable.default is None and isinstance(default.data, str | int) and not default.is_guess:
            variable.default = str(default.data)
        if key in self._environment:
            return Value(self._environment[key], key, is_switched=True)
        return Value(default.data, key, is_switched=True, is_guess=default.is_guess)

    def _call(self, call: ast.Call, place: _Place) -> Value:
        arguments = [self._value(argument, place) for argument in call.args]
        keywords = {keyword.arg or "": self._value(keyword.value, place) for keyword in call.keywords}
        name = ast.unparse(call.func)
        if name in _READERS and arguments:
            default = arguments[1] if arguments[1:] else keywords.get("default", Value(None))
            return self._read_variable(arguments[0], default, place)
        if name in _ON_LINUX:
            return Value(_ON_LINUX[name])
        module, _, function = name.rpartition(".")
        is_local = not module or any(module.rpartition(".")[2] == path.stem for path in self.trace.files)
        if is_local and function in self._functions:
            return self._enter(*self._functions[function], arguments, keywords, place)
        if isinstance(call.func, ast.Attribute):
            return self._call_method(call.func, arguments, place)
        if len(arguments) != 1:
            return Value()
        if name == "int" and (variable := self.trace.variables.get(arguments[0].variable)):
            variable.is_number = True
        return values.converted(name, arguments[0])

    def _call_method(self, method: ast.Attribute, arguments: Sequence[Value], place: _Place) -> Value:
        owner = self._value(method.value, place)
        if isinstance(method.value, ast.Name) and method.attr in ("append", "extend") and arguments:
            more = arguments[0] if method.attr == "extend" else Value([arguments[0].data])
            self._extend(method.value.id, more, place)
        variable = self.trace.variables.get(owner.variable)
        if variable and method.attr == "split":
            variable.separator = (
                arguments[0].data if arguments and isinstance(arguments[0].data, str) else " "
            )
        return values.text_method(owner, method.attr, arguments)

    def _enter(
        self,
        function: ast.FunctionDef,
        file: Path,
        arguments: Sequence[Value],
        keywords: Mapping[str, Value],
        caller: _Place,
    ) -> Value:
        """Return what a call of one of the project's functions gives."""
        if caller.depth >= _DEEPEST or self._steps >= _MOST_STEPS:
            return Value()
        self._called.add(function)
        place = _Place(file, ChainMap({}, self._globals), caller.runs, depth=caller.depth + 1)
        place = replace(place, is_guarded=caller.is_guarded)
        signature = function.args
        names = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
        place.scope.update(
            dict.fromkeys([*names, *(parameter.arg for parameter in signature.kwonlyargs)], Value())
        )
        defaults = [
            *zip(reversed(names), reversed(signature.defaults), strict=False),
            *zip((parameter.arg for parameter in signature.kwonlyargs), signature.kw_defaults, strict=True),
        ]
        place.scope.update({name: self._value(node, place) for name, node in defaults if node})
        place.scope.update({**dict(zip(names, arguments, strict=False)), **keywords})
        self._block(function.body, place)
        return place.returns[0] if place.returns else Value()
