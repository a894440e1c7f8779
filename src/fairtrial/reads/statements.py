"""Splits a module into statements, each with a digest and the names that it binds and uses.

The statements are those at the top of the module. A block or a function that makes a study or a
step is split further, so that a study's options can be told from its agent, and one step from the
next. `program` decides which statements count.
"""

import ast
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from fairtrial.reads.source_digests import tree_digest
from fairtrial.reads.syntax import (
    DefinitionNode,
    FunctionNode,
    acted_on,
    bound_names,
    free_names,
    imported_modules,
    is_call_of,
    names_in_quotes,
    parse,
    passed_names,
    root_name,
)

STUDY_CODE = "study code"  # stands for a study's agent and scorer among the names that are bound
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
    tree = parse(source)
    return tuple(_split(tree.body, inside=None)) if tree else ()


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
    study_calls = [call for call in ast.walk(node) if is_call_of(call, "Study")]
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from _imports(node)
    elif isinstance(node, FunctionNode) and (study_calls or _makes_step(node)):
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


def _split_function(node: FunctionNode, *, makes_study: bool) -> Iterator[Statement]:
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
                options |= free_names(keyword.value)
        for expression in code:
            statement = _statement(ast.copy_location(ast.Expr(expression), expression))
            digest = "" if isinstance(expression, ast.Name | ast.Attribute) else statement.digest
            lines = statement.lines if digest else range(0)
            binds = frozenset({STUDY_CODE})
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
            digest=tree_digest(single),
            lines=_lines(node),
            binds=frozenset({name}),
            uses=frozenset({alias.name}),
            passes=frozenset({alias.name} if alias.asname else ()),
            imports=tuple(imported_modules(single)),
            is_import=True,
        )


def _statement(node: ast.stmt) -> Statement:
    nodes = list(ast.walk(node))
    uses = free_names(node)
    attributes = set()
    bases = set()
    for inner in nodes:
        if isinstance(inner, ast.Attribute):
            bases.add(id(inner.value))
            if root := root_name(inner):
                attributes.add((root, inner.attr))
        elif isinstance(inner, ast.ImportFrom):
            uses |= {alias.name for alias in inner.names}
        elif isinstance(inner, ast.Import):
            uses |= {alias.asname or alias.name.partition(".")[0] for alias in inner.names}
        for hint in (getattr(inner, "annotation", None), getattr(inner, "returns", None)):
            uses |= names_in_quotes(hint)
    whole = {inner.id for inner in nodes if isinstance(inner, ast.Name) and id(inner) not in bases}
    binds = bound_names(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        binds = {"__doc__"}
    acts_on = set(acted_on(node))
    names = sorted(binds or acts_on)
    return Statement(
        label=", ".join(names[:3]),
        digest=tree_digest(node),
        lines=_lines(node),
        binds=frozenset(binds),
        uses=frozenset(uses),
        attributes=frozenset(attributes),
        whole=frozenset(whole & uses),
        passes=frozenset(passed_names(nodes)),
        digest_if_only_called=_without_descriptions(node) if isinstance(node, FunctionNode) else "",
        acts_on=frozenset(acts_on),
        calls=any(isinstance(inner, ast.Call) for inner in nodes),
        is_definition=isinstance(node, DefinitionNode),
        imports=tuple(module for inner in nodes for module in imported_modules(inner)),
        methods=_without_fields(node) if isinstance(node, ast.ClassDef) else None,
    )


def _without_descriptions(node: FunctionNode) -> str:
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
    return tree_digest(function)


def _without_fields(node: ast.ClassDef) -> Statement:
    """A config class as far as it is code. Its fields and validators only make up the space."""
    methods: list[ast.stmt] = [
        member
        for member in node.body
        if isinstance(member, FunctionNode)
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


def _makes_step(function: FunctionNode) -> bool:
    return any(
        _is_step_decorator(decorator)
        for node in ast.walk(function)
        if isinstance(node, FunctionNode) and node is not function
        for decorator in node.decorator_list
    )


def _is_step_decorator(decorator: ast.expr) -> bool:
    return ast.unparse(decorator).partition("(")[0].rpartition(".")[2] == "step"


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
