"""Bytecode, normalised so that layout, docstrings and the compiler's shortcuts do not show.

Each version of CPython adds fused and specialised instructions. `normalise` maps them back to a
few simple operations, so that `references` and `effects` need to know only those. `fingerprint`
digests the result: it tells whether a source file still matches the loaded code, and stands in
for the syntax tree of a function that has no source.
"""

import bisect
import dis
import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from fairtrial.core.address import address

JUMPS = frozenset(dis.hasjrel + dis.hasjabs)

_IGNORED = frozenset({"NOP", "RESUME", "EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOT_TAKEN"})
_ALIASES = {
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_SMALL_INT": "LOAD_CONST",
}
if sys.version_info >= (3, 15):  # where it also loads None, True and the like
    _ALIASES["LOAD_COMMON_CONSTANT"] = "LOAD_CONST"
_FUSED = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
# How a class body records its docstring and its line number.
_CLASS_METADATA = (("STORE_NAME", "__doc__"), ("STORE_NAME", "__firstlineno__"))
_SIGNATURE_FLAGS = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)


class BytecodeOp(NamedTuple):
    """One simple operation, such as `("LOAD_GLOBAL", "TOP_K")`."""

    name: str
    arg: Any


def normalise(code: CodeType, instruction: dis.Instruction) -> list[BytecodeOp]:
    """The simple operations that one instruction of `code` stands for."""
    name = instruction.opname
    if name in _IGNORED:
        return []
    if name in _FUSED:
        return list(map(BytecodeOp, _FUSED[name], instruction.argval))
    if name == "KW_NAMES":  # whose argument `dis` does not resolve
        return [BytecodeOp(name, code.co_consts[instruction.arg or 0])]
    return [BytecodeOp(_ALIASES.get(name, name), instruction.argval)]


def operations(code: CodeType) -> list[BytecodeOp]:
    """The simple operations of `code`, without those of the code nested in it."""
    return [op for instruction in dis.get_instructions(code) for op in normalise(code, instruction)]


def nested_code(code: CodeType) -> list[CodeType]:
    """The functions, classes and comprehensions written directly inside `code`."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """`code` and everything nested in it, at any depth."""
    yield code
    for inner in nested_code(code):
        yield from walk_code(inner)


def parameters(code: CodeType) -> tuple[str, ...]:
    """The named parameters of `code`, positional ones first."""
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


@functools.lru_cache(maxsize=4096)
def fingerprint(code: CodeType) -> str:
    """A digest of what the code does, which holds for one minor version of Python."""
    ops: list[BytecodeOp] = []
    instructions: list[dis.Instruction] = []  # the one that each operation came from
    for instruction in dis.get_instructions(code):
        for op in normalise(code, instruction):
            if op in _CLASS_METADATA and ops and ops[-1].name == "LOAD_CONST":
                ops.pop()
                instructions.pop()
            else:
                ops.append(op)
                instructions.append(instruction)

    # Byte offsets shift with the instructions that were dropped, and indexes do not.
    offsets = [instruction.offset for instruction in instructions]
    index_at = functools.partial(bisect.bisect_left, offsets)
    body: list[list[object]] = []
    for op, instruction in zip(ops, instructions, strict=True):
        if instruction.opcode in JUMPS:
            body.append([op.name, index_at(op.arg)])
        else:
            body.append([op.name, _constant_token(op.arg)])
    handlers = {
        index: [index_at(entry.target), entry.depth, entry.lasti]
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        for index in range(index_at(entry.start), index_at(entry.end))
    }
    signature = [code.co_argcount, code.co_posonlyargcount, code.co_flags & _SIGNATURE_FLAGS]
    return address("bytecode", [code.co_name, parameters(code), signature, body, handlers])


def _constant_token(value: object) -> object:
    if isinstance(value, CodeType):
        return ["code", fingerprint(value)]
    if isinstance(value, tuple):
        return ["tuple", *map(_constant_token, value)]
    if isinstance(value, frozenset):
        return ["set", *sorted(str(_constant_token(item)) for item in value)]
    if type(value) is int:
        return hex(value)
    return ascii(value)
