"""Splits a module into statements, each with a digest and the names that it binds and uses.

A digest leaves out comments, layout and credentials, and is the same under every version of
Python. Unlike an identity it keeps docstrings and annotations, from which frameworks make tool
descriptions and schemas. It is part of the stored format.

The statements are those at the top of the module. A block or a function that makes a study or a
step is split further, so that a study's options can be told from its agent, and one step from the
next. `program` decides which statements count.
"""

import ast
import copy
import inspect
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from fairtrial.core.address import address
from fairtrial.reads import secrets

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef
_LAYOUT_FIELDS = frozenset({"ctx", "kind", "type_comment", "simple"})
_CODE_OPTIONS = ("agent", "score")


@dataclass(frozen=True)
class Statement:
    """One statement, or one name of an import."""

    label: str  # for people
    digest: str  # empty if it only connects others
    lines: range
    binds: frozenset[str] = frozenset()
    uses: frozenset[str] = frozenset()  # names from outside it
    attributes: frozenset[tuple[str, str]] = frozenset()  # each with the name that it is taken from
    whole: frozenset[str] = frozenset()  # the names that it uses other than for an attribute
    passes: frozenset[str] = frozenset()  # names and attributes that it uses other than to call
    digest_if_only_called: str = ""  # of a function, without its docstring and annotations
    acts_on: frozenset[str] = frozenset()  # names that it calls for an effect, or assigns into
    calls: bool = False
    is_definition: bool = False
    imports: tuple[str, ...] = ()  # the modules that it may import, with dots first if relative
    is_import: bool = False
    study_options: frozenset[str] | None = None  # if it makes a study, the names in its options
    methods: "Statement | None" = None  # of a class: itself without its fields


@lru_cache(maxsize=1024)
def parse_module(source: str | bytes) -> tuple[Statement, ...]:
    """A module's statements in order. There are none if it is not Python."""
    tree = _parse(source)
    return tuple(_split(tree.body, inside=None)) if tree else ()


def module_digest(source: str) -> str:
    """One digest for all of a module."""
    tree = _parse(source)
    return _digest(tree) if tree else address("source", secrets.without_settings(source))


def _parse(source: str | bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # the import has shown them already
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


# Splitting


def _split(body: Sequence[ast.stmt], inside: str | None) -> Iterator[Statement]:
    """`inside` names the function that makes a step, and that is made of these statements."""
    for node in body:
        for statement in _statements_of(node, inside):
            if inside is None:
                yield statement
            else:  # it has an effect only when that function is called
                binds = statement.binds | statement.acts_on | {inside}
                yield replace(statement, binds=binds, acts_on=frozenset())


def _statements_of(node: ast.stmt, inside: str | None) -> Iterator[Statement]:
    study_calls = [call for call in ast.walk(node) if _is_call_of(call, "Study")]
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from _imports(node)
    elif isinstance(node, _Function) and (study_calls or _makes_step(node)):
        yield from _split_function(node, makes_study=bool(study_calls))
    elif isinstance(node, ast.If | ast.With | ast.AsyncWith | ast.For) and (
        study_calls or _is_main_block(node)
    ):
        header = copy.copy(node)
        header.body = []
        if isinstance(header, ast.If | ast.For):
            header.orelse = []
        lines = range(node.lineno, node.body[0].lineno)
        yield replace(_statement(header), lines=lines, calls=False)
        yield from _split([*node.body, *getattr(node, "orelse", ())], inside)
    elif study_calls and not isinstance(node, ast.ClassDef | ast.Try | ast.While):
        yield from _split_study(node, study_calls)
    else:
        yield _statement(node)


def _split_function(node: _Function, *, makes_study: bool) -> Iterator[Statement]:
    """Its parameters stand for whatever calls it, which `program` finds by the name `call of`."""
    parameters = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
    header = copy.copy(node)
    header.body = []
    signature = _statement(header)
    yield replace(
        signature,
        lines=range(0),
        binds=frozenset(parameters if makes_study else parameters | {node.name}),
        uses=signature.uses | {f"call of {node.name}"},
    )
    if makes_study:
        name = frozenset({node.name})
        yield Statement(node.name, "", range(0), binds=name, study_options=frozenset())
    yield from _split(node.body, inside=None if makes_study else node.name)


def _split_study(node: ast.stmt, calls: list[ast.AST]) -> Iterator[Statement]:
    """A study's options are in its addresses already. Only its agent and its scorer are code."""
    options: set[str] = set()
    for call in calls:
        assert isinstance(call, ast.Call)
        code = list(call.args)
        for keyword in call.keywords:
            if keyword.arg in _CODE_OPTIONS:
                code.append(keyword.value)
            else:
                options |= _free_names(keyword.value)
        for expression in code:
            statement = _statement(ast.copy_location(ast.Expr(expression), expression))
            digest = "" if isinstance(expression, ast.Name | ast.Attribute) else statement.digest
            lines = statement.lines if digest else range(0)
            binds = frozenset({"study code"})
            yield replace(
                statement,
                label="the study's agent or scorer",
                digest=digest,
                lines=lines,
                binds=binds,
                passes=statement.passes if digest else frozenset(),
                acts_on=frozenset(),
            )
    whole = _statement(node)
    yield Statement("", "", whole.lines, whole.binds, study_options=frozenset(options))


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[Statement]:
    for alias in node.names:
        single = copy.copy(node)
        single.names = [alias]
        name = alias.asname or alias.name.partition(".")[0]
        yield Statement(
            label=f"the import of {name}",
            digest=_digest(single),
            lines=_lines(node),
            binds=frozenset({name}),
            uses=frozenset({alias.name}),
            passes=frozenset({alias.name} if alias.asname else ()),
            imports=tuple(_imported_modules(single)),
            is_import=True,
        )


def _statement(node: ast.stmt) -> Statement:
    nodes = list(ast.walk(node))
    uses = _free_names(node)
    attributes = set()
    bases = set()
    for inner in nodes:
        if isinstance(inner, ast.Attribute):
            bases.add(id(inner.value))
            if root := _root_name(inner):
                attributes.add((root, inner.attr))
        elif isinstance(inner, ast.ImportFrom):
            uses |= {alias.name for alias in inner.names}
        elif isinstance(inner, ast.Import):
            uses |= {alias.asname or alias.name.partition(".")[0] for alias in inner.names}
        for hint in (getattr(inner, "annotation", None), getattr(inner, "returns", None)):
            uses |= _names_in_quotes(hint)
    whole = {inner.id for inner in nodes if isinstance(inner, ast.Name) and id(inner) not in bases}
    binds = _bound_names(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        binds = {"__doc__"}
    acts_on = set(_acted_on(node))
    names = sorted(binds or acts_on)
    return Statement(
        label=", ".join(names[:3]),
        digest=_digest(node),
        lines=_lines(node),
        binds=frozenset(binds),
        uses=frozenset(uses),
        attributes=frozenset(attributes),
        whole=frozenset(whole & uses),
        passes=frozenset(_passed_names(nodes)),
        digest_if_only_called=_without_descriptions(node) if isinstance(node, _Function) else "",
        acts_on=frozenset(acts_on),
        calls=any(isinstance(inner, ast.Call) for inner in nodes),
        is_definition=isinstance(node, _Definition),
        imports=tuple(module for inner in nodes for module in _imported_modules(inner)),
        methods=_without_fields(node) if isinstance(node, ast.ClassDef) else None,
    )


def _without_descriptions(node: _Function) -> str:
    """The digest of a function's code alone. Empty if a decorator might read more than that."""
    if not all(map(_is_step_decorator, node.decorator_list)):
        return ""
    function = copy.copy(node)
    function.returns = None
    function.args = copy.deepcopy(node.args)
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if ast.get_docstring(node) is not None:
        function.body = node.body[1:]
    return _digest(function)


def _without_fields(node: ast.ClassDef) -> Statement:
    """A config class as far as it is code. Its fields and validators only make up the space."""
    methods: list[ast.stmt] = [
        member
        for member in node.body
        if isinstance(member, _Function)
        and not any("validator" in ast.unparse(decorator) for decorator in member.decorator_list)
    ]
    block = ast.copy_location(ast.If(ast.Constant(True), methods, []), node)
    statement = _statement(block)
    return replace(
        statement,
        label=node.name,
        digest=statement.digest if methods else "",
        binds=frozenset({node.name}),
        acts_on=frozenset(),
        is_definition=True,
    )


def _is_call_of(node: ast.AST, name: str) -> bool:
    if not isinstance(node, ast.Call):
        return False
    function = node.func.value if isinstance(node.func, ast.Subscript) else node.func
    return name in (getattr(function, "id", None), getattr(function, "attr", None))


def _makes_step(function: _Function) -> bool:
    return any(
        _is_step_decorator(decorator)
        for node in ast.walk(function)
        if isinstance(node, _Function) and node is not function
        for decorator in node.decorator_list
    )


def _is_step_decorator(decorator: ast.expr) -> bool:
    return ast.unparse(decorator).partition("(")[0].rpartition(".")[2] == "step"


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


# Names


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """`node` and all in it, without what is inside a function, a class or a comprehension."""
    pending = [node]
    while pending:
        inner = pending.pop()
        yield inner
        if not isinstance(inner, _Definition | ast.Lambda | ast.comprehension):
            pending += ast.iter_child_nodes(inner)


def _bound_names(node: ast.AST) -> set[str]:
    names = set()
    for inner in _own_nodes(node):
        if isinstance(inner, ast.Name) and not isinstance(inner.ctx, ast.Load):
            names.add(inner.id)
        elif isinstance(inner, _Definition):
            names.add(inner.name)
        elif isinstance(inner, ast.alias):
            names.add(inner.asname or inner.name.partition(".")[0])
    return names


def _free_names(node: ast.AST) -> set[str]:
    """The names that `node` takes from outside. In doubt, a name is included."""
    names = set()
    pending: list[tuple[ast.AST, frozenset[str]]] = [(node, frozenset())]
    while pending:
        inner, local = pending.pop()
        if isinstance(inner, ast.Name):
            if isinstance(inner.ctx, ast.Load) and inner.id not in local:
                names.add(inner.id)
        elif isinstance(inner, _Function | ast.Lambda):
            body = inner.body if isinstance(inner.body, list) else [inner.body]
            own = {arg.arg for arg in ast.walk(inner.args) if isinstance(arg, ast.arg)}
            own.update(*map(_bound_names, body))
            for declaration in ast.walk(inner):
                if isinstance(declaration, ast.Global | ast.Nonlocal):
                    own.difference_update(declaration.names)
            for child in ast.iter_child_nodes(inner):
                pending.append((child, local | own if child in body else local))
        else:
            targets = [loop.target for loop in getattr(inner, "generators", ())]
            if isinstance(inner, ast.With):
                targets += [item.optional_vars for item in inner.items if item.optional_vars]
            local = local.union(*map(_bound_names, targets))
            pending += [(child, local) for child in ast.iter_child_nodes(inner)]
    return names


def _passed_names(nodes: list[ast.AST]) -> Iterator[str]:
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute) and id(node) not in called:
            yield node.id if isinstance(node, ast.Name) else node.attr
        elif isinstance(node, ast.alias) and node.asname:
            yield node.name


def _acted_on(node: ast.stmt) -> Iterator[str]:
    """`BOT` in `BOT.add(x)`, `BOT.limit = 3`, or a function that is decorated with `@BOT.tool`."""
    for inner in _own_nodes(node):
        targets: list[ast.expr] = []
        if isinstance(inner, _Definition):
            targets = inner.decorator_list
        elif isinstance(inner, ast.Expr):
            targets = [inner.value]
        elif isinstance(inner, ast.Attribute | ast.Subscript):
            targets = [] if isinstance(inner.ctx, ast.Load) else [inner]
        yield from filter(None, map(_root_name, targets))


def _root_name(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call | ast.Await):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def _names_in_quotes(hint: ast.AST | None) -> set[str]:
    texts = [node.value for node in ast.walk(hint or ast.Pass()) if isinstance(node, ast.Constant)]
    trees = [_parse(text) for text in texts if isinstance(text, str)]
    return set().union(*(_free_names(tree) for tree in trees if tree))


def _imported_modules(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        package = "." * node.level + (node.module or "")
        yield package
        separator = "." if node.module else ""
        yield from (package + separator + alias.name for alias in node.names)


# Digests


def _digest(tree: ast.AST) -> str:
    """The address of a tree in prefix order."""
    tokens = []
    credentials: set[int] = set()
    pending: list[object] = [tree]
    while pending:  # a long chain of operators would overflow a recursive walk
        item = pending.pop()
        if isinstance(item, list):
            tokens.append(f"[{len(item)}")
            pending += reversed(item)
        elif isinstance(item, ast.AST):
            credentials.update(map(id, _credentials_in(item)))
            fields = {} if id(item) in credentials else _fields(item)
            tokens.append(f"{type(item).__name__}({','.join(fields)})")
            pending += reversed(fields.values())
        elif isinstance(item, str):
            tokens.append(ascii(secrets.without_shapes(item)))
        else:
            tokens.append(hex(item) if type(item) is int else ascii(item))
    return address("source", tokens)


def _fields(node: ast.AST) -> dict[str, object]:
    if isinstance(node, ast.JoinedStr):  # versions of Python split its text differently
        pieces: list[object] = [""]
        for part in node.values:
            if isinstance(part, ast.Constant):
                pieces[-1] = f"{pieces[-1]}{part.value!s}"
            else:
                pieces += [part, ""]
        return {"values": pieces}
    if isinstance(node, ast.Expr) and isinstance(text := getattr(node.value, "value", None), str):
        lines = inspect.cleandoc(text).strip().splitlines()  # formatters indent docstrings
        return {"docstring": [line.rstrip() for line in lines]}
    # Leaving out what is empty also leaves out the fields that newer versions add.
    return {
        name: value
        for name, value in sorted(ast.iter_fields(node))
        if name not in _LAYOUT_FIELDS and value is not None and value != []
    }


def _credentials_in(node: ast.AST) -> Iterator[ast.AST]:
    """The literals directly in `node` that it gives the name of a credential."""
    pairs: list[tuple[object, ast.AST | None]] = []
    if isinstance(node, ast.keyword):
        pairs = [(node.arg, node.value)]
    elif isinstance(node, ast.Assign):
        pairs = [(target, node.value) for target in node.targets]
    elif isinstance(node, ast.AnnAssign):
        pairs = [(node.target, node.value)]
    elif isinstance(node, ast.Dict):
        pairs = list(zip(node.keys, node.values, strict=True))
    elif isinstance(node, ast.arguments):
        positional = reversed([*node.posonlyargs, *node.args])
        pairs += zip(positional, reversed(node.defaults), strict=False)
        pairs += zip(node.kwonlyargs, node.kw_defaults, strict=True)
    elif isinstance(node, ast.Call) and len(node.args) == 2:  # as in getenv("API_KEY", "default")
        if any(_is_call_of(node, name) for name in ("get", "getenv", "setdefault")):
            pairs = [(node.args[0], node.args[1])]
    elif isinstance(node, ast.Call) and _is_call_of(node, "SecretStr"):
        yield from (value for value in node.args if isinstance(value, ast.Constant))
    for name, value in pairs:
        if isinstance(value, ast.Constant) and isinstance(value.value, str):
            text = _text_of_name(name)
            if secrets.is_secret(text, value.value, is_variable=text.isupper()):
                yield value


def _text_of_name(name: object) -> str:
    if isinstance(name, ast.Subscript):
        name = name.slice
    for attribute in ("id", "attr", "arg", "value"):
        if isinstance(text := getattr(name, attribute, None), str):
            return text
    return name if isinstance(name, str) else ""
