"""What a function's code writes to and calls, found by following names through its bytecode.

A value is the set of places that it may have come from. When in doubt it is the empty set: a
write that is missed costs a key that moves, but a write that is imagined would hide a constant.
"""

import dis
import functools
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from fairtrial.identity.bytecode import JUMPS, nested, parameters, plain

ANY: Any = object()  # a key that is not a constant

Step = tuple[str, Any]  # ("attr", name), ("item", key), ("pairs", None) or ("values", None)


class Place(NamedTuple):
    """`scope` is "global", "cell", "parameter", "import" or "constant"."""

    scope: str
    name: Any
    steps: tuple[Step, ...] = ()


Value = frozenset[Place]
_UNKNOWN: Value = frozenset()
_SLICE = frozenset({Place("constant", ...)})
_ENDS = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RAISE_", "RERAISE")
_NO_RESULT = ("POP_", "JUMP", "END_FOR", "DELETE_")


@dataclass
class Effects:
    reads: set[Place] = field(default_factory=set)
    writes: set[Place] = field(default_factory=set)  # assigned or deleted
    updates: set[Place] = field(default_factory=set)  # the left of `+=`, which may act in place
    calls: list[tuple[Value, list[Value], dict[str, Value]]] = field(default_factory=list)


@functools.lru_cache(maxsize=4096)
def effects(code: CodeType) -> Effects:
    """The effects of `code` and of the code nested in it."""
    names = {name: frozenset({Place("parameter", name)}) for name in parameters(code)}
    names |= {name: frozenset({Place("cell", name)}) for name in code.co_freevars}
    found = Effects()
    _Frame(code, names, found).run()
    return found


def _step(value: Value, kind: str, key: object) -> Value:
    return frozenset(
        place._replace(steps=(*place.steps, (kind, key)))
        for place in value
        if place.scope != "constant" and len(place.steps) < 12
    )


def _constant(value: Value) -> Any:
    places = list(value)
    return places[0].name if len(places) == 1 and places[0].scope == "constant" else ANY


class _Frame:
    """One pass over one scope, in order, joining what forward jumps bring."""

    def __init__(self, code: CodeType, names: dict[str, Value], found: Effects) -> None:
        self.code, self.names, self.found = code, names, found
        self.cells = {name: names.get(name, _UNKNOWN) for name in code.co_freevars}
        self.stack: list[Value] = []
        self.keywords: tuple[str, ...] = ()
        self.arguments: dict[CodeType, list[Value]] = {}

    def run(self) -> None:
        arrivals: dict[int, list[tuple[list[Value], dict[str, Value]]]] = {}
        ended = False
        for each in dis.get_instructions(self.code):
            for stack, names in arrivals.pop(each.offset, ()):
                self._join(stack, names, replace=ended)
                ended = False
            if each.opcode in JUMPS:
                change = dis.stack_effect(each.opcode, each.arg, jump=True)
                stack = self.stack[: len(self.stack) + change] + [_UNKNOWN] * change
                arrivals.setdefault(each.argval, []).append((stack, dict(self.names)))
            if each.opname == "PUSH_NULL":
                self.stack.append(_UNKNOWN)
            for op, arg in plain(self.code, each):
                if not (self._name(op, arg, each) or self._object(op, arg, each)):
                    self._other(op, arg, each)
            if ended := each.opname.startswith(_ENDS):
                self.stack = []
        for inner in nested(self.code):
            names = {name: self.names.get(name, _UNKNOWN) for name in inner.co_freevars}
            names |= zip(parameters(inner), self.arguments.get(inner, ()), strict=False)
            _Frame(inner, names, self.found).run()

    def _join(self, stack: list[Value], names: dict[str, Value], *, replace: bool) -> None:
        if replace:
            self.stack, self.names = stack, names
            return
        if len(stack) == len(self.stack):
            self.stack = [one | other for one, other in zip(stack, self.stack, strict=True)]
        for name, value in names.items():
            self.names[name] = self.names.get(name, _UNKNOWN) | value

    def _pop(self, count: int = 1) -> list[Value]:
        popped = [self.stack.pop() if self.stack else _UNKNOWN for _ in range(count)]
        return popped[::-1]

    def _read(self, value: Value, width: int = 1) -> None:
        self.found.reads |= value
        self.stack += [_UNKNOWN] * (width - 1) + [value]

    def _name(self, op: str, arg: Any, each: dis.Instruction) -> bool:
        if op == "LOAD_CONST":
            self.stack.append(_SLICE if type(arg) is slice else frozenset({Place("constant", arg)}))
        elif op == "LOAD_GLOBAL":
            self._read(frozenset({Place("global", arg)}), dis.stack_effect(each.opcode, each.arg))
        elif op in ("LOAD_FAST", "LOAD_DEREF"):
            self._read(self.names.get(arg, _UNKNOWN))
        elif op in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            self._pop(op == "STORE_GLOBAL")
            self.found.writes.add(Place("global", arg))
        elif op == "STORE_DEREF" and Place("cell", arg) in self.cells.get(arg, ()):
            self._pop()
            self.found.writes.add(Place("cell", arg))
        elif op in ("STORE_FAST", "STORE_DEREF"):
            (self.names[arg],) = self._pop()
        elif op == "IMPORT_NAME":
            level, names = map(_constant, self._pop(2))
            self.stack.append(frozenset({Place("import", (arg, names or (), level))}))
        elif op == "IMPORT_FROM":
            (module,) = self._pop()
            self.stack += [module, _step(module, "attr", arg)]
        else:
            return False
        return True

    def _object(self, op: str, arg: Any, each: dis.Instruction) -> bool:
        if op == "LOAD_ATTR":
            width = 1 + dis.stack_effect(each.opcode, each.arg)
            self._read(_step(self._pop()[0], "attr", arg), width)
        elif op in ("STORE_ATTR", "DELETE_ATTR"):
            self.found.writes |= _step(self._pop(1 + (op == "STORE_ATTR"))[-1], "attr", arg)
        elif op == "BINARY_SUBSCR" or (op == "BINARY_OP" and each.argrepr == "[]"):
            holder, key = self._pop(2)
            self._read(_UNKNOWN if key == _SLICE else _step(holder, "item", _constant(key)))
        elif op in ("STORE_SUBSCR", "DELETE_SUBSCR"):
            *_, holder, key = self._pop(2 + (op == "STORE_SUBSCR"))
            self.found.writes |= _step(holder, "item", _constant(key))
        elif op == "STORE_SLICE":
            self.found.writes |= _step(self._pop(4)[1], "item", ANY)
        elif op == "BUILD_SLICE":
            self._pop(arg)
            self.stack.append(_SLICE)
        elif op == "BINARY_OP" and each.argrepr.endswith("="):
            self.found.updates |= self._pop(2)[0]
            self.stack.append(_UNKNOWN)
        elif op in ("GET_ITER", "UNPACK_SEQUENCE"):
            self.stack += [_step(self._pop()[0], "item", ANY)] * (arg or op == "GET_ITER")
        elif op == "KW_NAMES":
            self.keywords = arg
        elif op in ("CALL", "CALL_KW"):
            self._call(arg, _constant(self._pop()[0]) if op == "CALL_KW" else self.keywords)
        else:
            return False
        return True

    def _call(self, count: int, keywords: tuple[str, ...]) -> None:
        first, second, *values = self._pop(count + 2)
        split = len(values) - len(keywords)
        self.keywords = ()
        if isinstance(code := _constant(first), CodeType) and second:  # a comprehension
            self.arguments[code] = [second]
            self.stack.append(_UNKNOWN)
            return
        callee, args = first | second, values[:split]
        self.found.calls.append((callee, args, dict(zip(keywords, values[split:], strict=True))))
        result = _UNKNOWN
        for place in callee:
            if isinstance(place.name, CodeType):
                self.arguments[place.name] = args
            elif place == Place("global", "type") and len(args) == 1:
                result |= _step(args[0], "attr", "__class__")
            elif place.steps:
                holder = frozenset({place._replace(steps=place.steps[:-1])})
                if place.steps[-1] == ("attr", "get") and args:
                    result |= _step(holder, "item", _constant(args[0]))
                elif place.steps[-1] == ("attr", "items"):
                    result |= _step(holder, "pairs", None)
                elif place.steps[-1] == ("attr", "values"):
                    result |= _step(holder, "values", None)
        self._read(result)

    def _other(self, op: str, arg: Any, each: dis.Instruction) -> None:
        if op in ("COPY", "SWAP", "FOR_ITER"):
            top = self._pop(1 if op == "FOR_ITER" else arg)
            if op == "SWAP":
                top[0], top[-1] = top[-1], top[0]
            self.stack += top if op == "SWAP" else [*top, top[0]]
            return
        change = dis.stack_effect(each.opcode, each.arg, jump=False)
        if op in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
            self.stack.append(self._pop(1 - change)[-1])
        elif change > 0 or op.startswith(_NO_RESULT):
            self._pop(-change)
            self.stack += [_UNKNOWN] * change
        else:
            self._pop(1 - change)
            self.stack.append(_UNKNOWN)
