"""What one function reads, writes and calls, found by abstract interpretation of its bytecode.

The interpreter runs over the instructions once. In place of each value on the stack it keeps the
set of access paths that the value may have come from, such as "the global `CACHE`, then any
item". It looks at no real object: `state` resolves the paths afterwards.

When in doubt, a value has no source. That is the safe side: a write that is missed costs a key
that moves when it need not, but a write that is imagined would hide a constant from the identity.
For the same reason one pass is enough, and what a loop carries backwards is ignored.
"""

import dis
import functools
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Literal, NamedTuple

from fairtrial.identity.bytecode import JUMPS, BytecodeOp, nested_code, normalise, parameters

ANY: Any = object()  # a key that is not a constant

AccessKind = Literal["attr", "item", "pairs", "values"]


class Access(NamedTuple):
    """One link of a path: `.key`, `[key]`, or a dict's `.items()` ("pairs") or `.values()`."""

    kind: AccessKind
    key: Any = None


class AccessPath(NamedTuple):
    """A variable, and the accesses that lead from it to a value.

    `root` is the variable's name. For a constant it is the value itself, and for an import it is
    the statement's module, imported names and level.
    """

    scope: Literal["global", "cell", "parameter", "import", "constant"]
    root: Any
    accesses: tuple[Access, ...] = ()

    def prefix(self, length: int) -> "AccessPath":
        return AccessPath(self.scope, self.root, self.accesses[:length])

    @property
    def parent(self) -> "AccessPath":
        """The path of the object on which the last access is made."""
        return self.prefix(-1)


AbstractValue = frozenset[AccessPath]


class _Iterator(frozenset[AccessPath]):
    """An iterator, represented by the items that it yields."""


class CallSite(NamedTuple):
    callee: AbstractValue
    args: list[AbstractValue]
    keywords: dict[str, AbstractValue]


@dataclass
class Effects:
    reads: set[AccessPath] = field(default_factory=set)
    writes: set[AccessPath] = field(default_factory=set)  # assigned or deleted
    updates: set[AccessPath] = field(default_factory=set)  # left of `+=`, which may act in place
    calls: list[CallSite] = field(default_factory=list)


_MAX_ACCESSES = 12
_UNKNOWN: AbstractValue = frozenset()
_SLICE = frozenset({AccessPath("constant", ...)})  # indexing by it makes a copy

# Prefixes of the instructions after which the next one does not run, and of those with no result.
_NO_FALL_THROUGH = (
    "JUMP_FORWARD",
    "JUMP_BACKWARD",
    "RETURN_VALUE",
    "RETURN_CONST",
    "RAISE_",
    "RERAISE",
)
_NO_RESULT = ("POP_", "JUMP", "END_FOR", "DELETE_")


@functools.lru_cache(maxsize=4096)
def effects_of(code: CodeType, *, as_released: bool = False) -> Effects:
    """The effects of `code` and of the code nested in it.

    Python 3.13 asks twice for a comprehension's iterator. The first release took that for a
    second loop and so missed writes, which `as_released` repeats for the sake of its keys.
    """
    variables = {name: frozenset({AccessPath("parameter", name)}) for name in parameters(code)}
    variables |= {name: frozenset({AccessPath("cell", name)}) for name in code.co_freevars}
    effects = Effects()
    _Interpreter(code, variables, effects, as_released).run()
    return effects


class _Branch(NamedTuple):
    """What a jump brings to its target."""

    stack: list[AbstractValue]
    variables: dict[str, AbstractValue]


class _Interpreter:
    """Makes one pass over one scope, and adds what it finds to `effects`."""

    def __init__(
        self,
        code: CodeType,
        variables: dict[str, AbstractValue],
        effects: Effects,
        as_released: bool,
    ) -> None:
        self._as_released = as_released
        self._code = code
        self._variables = variables
        self._effects = effects
        self._closure = {name: variables.get(name, _UNKNOWN) for name in code.co_freevars}
        self._stack: list[AbstractValue] = []
        self._keyword_names: tuple[str, ...] = ()  # of the next call
        self._nested_arguments: dict[CodeType, list[AbstractValue]] = {}

    def run(self) -> None:
        branches: dict[int, list[_Branch]] = {}  # by the offset of their target
        reachable = True
        for instruction in dis.get_instructions(self._code):
            for branch in branches.pop(instruction.offset, ()):
                if reachable:
                    self._merge(branch)
                else:
                    self._stack = branch.stack
                    self._variables = branch.variables
                    reachable = True
            if instruction.opcode in JUMPS:
                branches.setdefault(instruction.argval, []).append(self._branch(instruction))
            if instruction.opname == "PUSH_NULL":  # which `normalise` drops
                self._stack.append(_UNKNOWN)
            for op in normalise(self._code, instruction):
                self._execute(op, instruction)
            reachable = not instruction.opname.startswith(_NO_FALL_THROUGH)
            if not reachable:
                self._stack = []

        for inner in nested_code(self._code):
            variables = {name: self._variables.get(name, _UNKNOWN) for name in inner.co_freevars}
            arguments = self._nested_arguments.get(inner, ())
            variables |= zip(parameters(inner), arguments, strict=False)
            _Interpreter(inner, variables, self._effects, self._as_released).run()

    def _branch(self, jump: dis.Instruction) -> _Branch:
        growth = dis.stack_effect(jump.opcode, jump.arg, jump=True)
        if growth < 0:
            stack = self._stack[: len(self._stack) + growth]
        else:
            stack = self._stack + [_UNKNOWN] * growth
        return _Branch(stack, dict(self._variables))

    def _merge(self, branch: _Branch) -> None:
        """Where two paths of control meet, a value may have come by either."""
        if len(branch.stack) == len(self._stack):
            pairs = zip(branch.stack, self._stack, strict=True)
            self._stack = [jumped | fell_through for jumped, fell_through in pairs]
        for name, value in branch.variables.items():
            self._variables[name] = self._variables.get(name, _UNKNOWN) | value

    def _execute(self, op: BytecodeOp, instruction: dis.Instruction) -> None:
        match op.name:
            # Variables
            case "LOAD_CONST" if type(op.arg) is slice:
                self._stack.append(_SLICE)
            case "LOAD_CONST":
                self._stack.append(frozenset({AccessPath("constant", op.arg)}))
            case "LOAD_GLOBAL":
                slots = dis.stack_effect(instruction.opcode, instruction.arg)
                self._push_read(frozenset({AccessPath("global", op.arg)}), slots)
            case "LOAD_FAST" | "LOAD_DEREF":
                self._push_read(self._variables.get(op.arg, _UNKNOWN))
            case "STORE_GLOBAL":
                self._pop()
                self._effects.writes.add(AccessPath("global", op.arg))
            case "DELETE_GLOBAL":
                self._effects.writes.add(AccessPath("global", op.arg))
            case "STORE_DEREF" if AccessPath("cell", op.arg) in self._closure.get(op.arg, ()):
                self._pop()
                self._effects.writes.add(AccessPath("cell", op.arg))
            case "STORE_FAST" | "STORE_DEREF":
                self._variables[op.arg] = self._pop()
            case "IMPORT_NAME":
                level, names = map(_constant, self._pop_many(2))
                self._stack.append(frozenset({AccessPath("import", (op.arg, names or (), level))}))
            case "IMPORT_FROM":
                module = self._pop()
                self._stack += [module, _access(module, "attr", op.arg)]

            # Attributes and items
            case "LOAD_ATTR":
                slots = 1 + dis.stack_effect(instruction.opcode, instruction.arg)
                self._push_read(_access(self._pop(), "attr", op.arg), slots)
            case "STORE_ATTR" | "DELETE_ATTR":
                self._effects.writes |= _access(self._pop(), "attr", op.arg)
                if op.name == "STORE_ATTR":
                    self._pop()
            case "BINARY_SUBSCR":
                self._load_item()
            case "BINARY_OP" if instruction.argrepr == "[]":
                self._load_item()
            case "STORE_SUBSCR" | "DELETE_SUBSCR":
                container, key = self._pop_many(2)
                self._effects.writes |= _access(container, "item", _constant(key))
                if op.name == "STORE_SUBSCR":
                    self._pop()
            case "STORE_SLICE":
                _value, container, _start, _stop = self._pop_many(4)
                self._effects.writes |= _access(container, "item", ANY)
            case "BUILD_SLICE":
                self._pop_many(op.arg)
                self._stack.append(_SLICE)
            case "BINARY_OP" if instruction.argrepr.endswith("="):
                target, _operand = self._pop_many(2)
                self._effects.updates |= target
                self._stack.append(_UNKNOWN)

            # Loops
            case "GET_ITER":
                iterable = self._pop()
                if self._as_released or not isinstance(iterable, _Iterator):
                    iterable = _Iterator(_access(iterable, "item", ANY))
                slots = 1 + dis.stack_effect(instruction.opcode, instruction.arg)  # 2 since 3.15
                self._stack += [iterable] * slots
            case "FOR_ITER":
                iterator = self._pop()
                self._stack += [iterator, frozenset(iterator)]
            case "UNPACK_SEQUENCE":
                items = _access(self._pop(), "item", ANY)
                self._stack += [items] * op.arg

            # Calls
            case "KW_NAMES":
                self._keyword_names = op.arg
            case "CALL":
                self._call(op.arg, self._keyword_names)
            case "CALL_KW":
                self._call(op.arg, _constant(self._pop()))
            case "MAKE_FUNCTION" | "SET_FUNCTION_ATTRIBUTE":  # represented by its code object
                growth = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
                *_options, function = self._pop_many(1 - growth)
                self._stack.append(function)

            # The stack
            case "COPY":
                top = self._pop_many(op.arg)
                self._stack += [*top, top[0]]
            case "SWAP":
                top = self._pop_many(op.arg)
                top[0], top[-1] = top[-1], top[0]
                self._stack += top
            case _:
                self._keep_stack_depth(op, instruction)

    def _load_item(self) -> None:
        container, key = self._pop_many(2)
        if key == _SLICE:
            self._stack.append(_UNKNOWN)
        else:
            self._push_read(_access(container, "item", _constant(key)))

    def _call(self, count: int, keyword_names: tuple[str, ...]) -> None:
        # Under the arguments lie the callable and a NULL, in an order that depends on the version.
        first, second, *values = self._pop_many(count + 2)
        self._keyword_names = ()
        code = _constant(first)
        if isinstance(code, CodeType) and second:  # a comprehension, called with its iterator
            self._nested_arguments[code] = [second]
            self._stack.append(_UNKNOWN)
            return

        callee = first | second
        positional_count = len(values) - len(keyword_names)
        args = values[:positional_count]
        keywords = dict(zip(keyword_names, values[positional_count:], strict=True))
        self._effects.calls.append(CallSite(callee, args, keywords))
        result = _UNKNOWN
        for path in callee:
            if isinstance(path.root, CodeType):  # a function that is defined in this one
                self._nested_arguments[path.root] = args
            else:
                result |= _call_result(path, args)
        self._push_read(result)

    def _keep_stack_depth(self, op: BytecodeOp, instruction: dis.Instruction) -> None:
        """Apply an operation that is not modelled: whatever it produces is unknown."""
        growth = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        if growth > 0:
            self._stack += [_UNKNOWN] * growth
        elif op.name.startswith(_NO_RESULT):
            self._pop_many(-growth)
        else:
            self._pop_many(1 - growth)
            self._stack.append(_UNKNOWN)

    def _pop(self) -> AbstractValue:
        if not self._stack:  # as in an exception handler, which no jump leads to
            return _UNKNOWN
        return self._stack.pop()

    def _pop_many(self, count: int) -> list[AbstractValue]:
        """The top `count` values, the deepest first."""
        popped = [self._pop() for _ in range(count)]
        return popped[::-1]

    def _push_read(self, value: AbstractValue, slots: int = 1) -> None:
        """Push a value that was read. One that is loaded in order to be called takes two slots."""
        self._effects.reads |= value
        self._stack += [_UNKNOWN] * (slots - 1)
        self._stack.append(value)


def _access(value: AbstractValue, kind: AccessKind, key: object = None) -> AbstractValue:
    return frozenset(
        AccessPath(path.scope, path.root, (*path.accesses, Access(kind, key)))
        for path in value
        if path.scope != "constant" and len(path.accesses) < _MAX_ACCESSES
    )


def _constant(value: AbstractValue) -> Any:
    """The constant that `value` certainly is, or else ANY."""
    if len(value) == 1:
        (path,) = value
        if path.scope == "constant":
            return path.root
    return ANY


def _call_result(callee: AccessPath, args: list[AbstractValue]) -> AbstractValue:
    """What `type(x)` and a dict's `get`, `items` and `values` return. Other results are unknown."""
    if callee == AccessPath("global", "type") and len(args) == 1:
        return _access(args[0], "attr", "__class__")
    if not callee.accesses:
        return _UNKNOWN
    method = callee.accesses[-1]
    receiver = frozenset({callee.parent})
    if method == Access("attr", "get") and args:
        return _access(receiver, "item", _constant(args[0]))
    if method == Access("attr", "items"):
        return _access(receiver, "pairs")
    if method == Access("attr", "values"):
        return _access(receiver, "values")
    return _UNKNOWN
