"""The identity of each step, and of the code among its arguments, worked out once."""

import dataclasses
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from types import BuiltinFunctionType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from fairtrial.core.address import canonical
from fairtrial.core.text import stored_text
from fairtrial.identity import Identity, identify_methods
from fairtrial.identity.foreign import settings
from fairtrial.steps.codec import ArgumentEncoder, Encoder, Unstorable, decode
from fairtrial.steps.entry import StepEntry

_CODE = (FunctionType, MethodType, BuiltinFunctionType, functools.partial, type)
_MOST = 2048  # closures and instances may be made afresh in every run


class Implementations:
    """An identity is taken again only when a name that the code reads has been bound anew."""

    def __init__(self, identify: Callable[..., Identity]) -> None:
        self._identify = identify
        self._known: dict[tuple[int, int], tuple[object, Identity]] = {}
        self._methods: dict[type, str] = {}
        self._failures: dict[str, Exception] = {}
        self._classes: dict[str, type] = {}
        self.arguments = ArgumentEncoder(self._argument_class, self._described)
        self.results = Encoder(self._result_class)

    def of(self, code: Any, owner: object = None, *, local: bool = False) -> Identity:
        """The identity of `code`, as a method of `owner` if there is one.

        A method's object, or a `local` function's closure, may have been made from the config.
        """
        if isinstance(code, MethodType):
            code, owner = code.__func__, code.__self__
        known = self._known.get((id(code), id(owner)))
        if known is None or not known[1].bindings.hold():
            if len(self._known) >= _MOST:
                self._known.clear()
            bound = code if owner is None else MethodType(code, owner)
            # Holding the objects keeps their ids from being reused.
            identity = self._identify(bound, local=local or owner is not None)
            known = self._known[id(code), id(owner)] = bound, identity
        return known[1]

    def ambient(self, identity: Identity) -> dict[str, str]:
        """What is in the context variables and thread-locals that the code reads."""
        texts = {}
        for place, holder in enumerate(identity.ambient):
            value = holder.get(None) if isinstance(holder, ContextVar) else dict(vars(holder))
            with suppress(Unstorable):  # such as a connection
                texts[f"context {place + 1}"] = self.arguments.text(value)
        return texts

    def failure_text(self, key: str, error: Exception) -> str:
        self._failures[key] = error
        if len(self._failures) > _MOST:
            self._failures.pop(next(iter(self._failures)), None)
        return canonical([self._result_class(type(error)), stored_text(str(error))])

    def failure(self, entry: StepEntry, identity: Identity) -> BaseException:
        """The error itself, or in another process one of its class with its message."""
        if (error := self._failures.get(entry.key)) is None:
            name, message = json.loads(entry.value)
            try:
                kind: Any = self._find(identity, *name)
            except Unstorable:
                kind = RuntimeError
            error = kind.__new__(kind) if issubclass(kind, Exception) else RuntimeError()
            error.args = (message,)
        return error

    def decode(self, text: str, identity: Identity) -> Any:
        """A result of the step with this identity."""
        return decode(text, lambda name: self._find(identity, *name))

    def _result_class(self, kind: type) -> object:
        self._classes[f"{kind.__module__}:{kind.__qualname__}"] = kind
        return [kind.__module__, kind.__qualname__, _fields(kind)]

    def _argument_class(self, kind: type) -> object:
        if kind not in self._methods:  # the step may call them
            self._methods[kind] = identify_methods(kind).address
            self._classes[kind.__qualname__] = kind
        return [kind.__name__, self._methods[kind]]

    def _described(self, value: Any) -> object:
        if isinstance(value, SecretStr | SecretBytes | Secret):
            return "secret"
        if isinstance(value, _CODE):
            return self.of(value).address
        if isinstance(value, SimpleNamespace):
            return self.arguments.text(vars(value))
        if isinstance(value, range | os.PathLike):
            return str(value)
        if type(value).__module__.partition(".")[0] in ("openai", "anthropic"):
            return settings(value) or _refuse(value)
        return _refuse(value)

    def _find(self, identity: Identity, module: str, name: str, fields: list[str]) -> type:
        for kind in self._candidates(identity, module, name):
            if isinstance(kind, type) and (kind.__qualname__, _fields(kind)) == (name, fields):
                return kind
        raise Unstorable(name)

    def _candidates(self, identity: Identity, module: str, name: str) -> Iterator[object]:
        # The user's module has another name under `python study.py`. Nothing is imported for it.
        same = [kind for kind in identity.classes if kind.__qualname__ == name]
        yield from sorted(same, key=lambda kind: kind.__module__ != module)
        yield self._classes.get(f"{module}:{name}")
        yield functools.reduce(
            lambda a, b: getattr(a, b, None), name.split("."), sys.modules.get(module)
        )
        yield self._classes.get(name)
        models = [BaseModel]
        for model in models:  # a generic model, once given its arguments, is in no module
            models += model.__subclasses__()
            if model.__module__ == module:
                yield model


def _fields(kind: Any) -> list[str]:
    if issubclass(kind, BaseModel):
        return list(kind.model_fields)
    if dataclasses.is_dataclass(kind):
        return [each.name for each in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ()))


def _refuse(value: object) -> object:
    raise Unstorable(value)
