"""Bytecode without what layout, docstrings and the compiler's shortcuts put in it."""

import bisect
import dis
import functools
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from fairtrial.core.address import address

Op = tuple[str, Any]

JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_NOISE = frozenset({"NOP", "RESUME", "EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOT_TAKEN"})
_SAME = {
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
}
_FUSED = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_BOOKKEEPING = (("STORE_NAME", "__doc__"), ("STORE_NAME", "__firstlineno__"))
_SHAPE = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)


def plain(code: CodeType, instruction: dis.Instruction) -> list[Op]:
    """The simple operations that one instruction stands for."""
    name = instruction.opname
    if name in _NOISE:
        return []
    if name in _FUSED:
        return list(zip(_FUSED[name], instruction.argval, strict=True))
    if name == "KW_NAMES":
        return [(name, code.co_consts[instruction.arg or 0])]
    if name == "LOAD_SMALL_INT":
        return [("LOAD_CONST", instruction.argval)]
    return [(_SAME.get(name, name), instruction.argval)]


def operations(code: CodeType) -> list[Op]:
    return [op for each in dis.get_instructions(code) for op in plain(code, each)]


def nested(code: CodeType) -> list[CodeType]:
    """The functions, classes and comprehensions written directly inside `code`."""
    return [each for each in code.co_consts if isinstance(each, CodeType)]


def family(code: CodeType) -> Iterator[CodeType]:
    """`code` and everything nested in it."""
    yield code
    for each in nested(code):
        yield from family(each)


def parameters(code: CodeType) -> tuple[str, ...]:
    """The named parameters, positional ones first."""
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


@functools.lru_cache(maxsize=4096)
def fingerprint(code: CodeType) -> str:
    """A digest of what the code does, which holds for one minor version of Python."""
    kept: list[tuple[int, bool, Op]] = []
    for each in dis.get_instructions(code):
        for op in plain(code, each):
            if op in _BOOKKEEPING and kept and kept[-1][2][0] == "LOAD_CONST":
                kept.pop()
            else:
                kept.append((each.offset, each.opcode in JUMPS, op))
    place = functools.partial(bisect.bisect_left, [offset for offset, _, _ in kept])
    body = [[name, place(arg) if jump else _constant(arg)] for _, jump, (name, arg) in kept]
    handlers = {
        index: [place(entry.target), entry.depth, entry.lasti]
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        for index in range(place(entry.start), place(entry.end))
    }
    shape = [code.co_argcount, code.co_posonlyargcount, code.co_flags & _SHAPE]
    return address("bytecode", [code.co_name, parameters(code), shape, body, handlers])


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return ["code", fingerprint(value)]
    if isinstance(value, tuple):
        return ["tuple", *map(_constant, value)]
    if isinstance(value, frozenset):
        return ["set", *sorted(str(_constant(item)) for item in value)]
    return hex(value) if type(value) is int else ascii(value)
