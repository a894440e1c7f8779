"""What steps need to know about the user's code: its identity, and its classes.

Working out an identity reads source and walks all that the code refers to, which is far too slow
to repeat on every call. So identities are kept, and one is taken again only when a name that the
code reads has been bound anew.

Classes matter in both directions. An argument's class counts by the identity of its methods, since
the step may call them. A result's class is stored by name and fields, and has to be found again
among the loaded classes, perhaps in another process, without importing anything.
"""

import dataclasses
import functools
import json
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from types import BuiltinFunctionType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from fairtrial.core.added_fields import added_fields
from fairtrial.core.address import canonical
from fairtrial.core.text import stored_text
from fairtrial.identity import Identity, identify_methods
from fairtrial.identity.dialect import PORTABLE
from fairtrial.identity.foreign import settings
from fairtrial.steps.codec import ArgumentEncoder, Encoder, Unstorable, decode
from fairtrial.steps.entry import StepEntry

_CODE_TYPES = (FunctionType, MethodType, BuiltinFunctionType, functools.partial, type)
_MAX_KEPT = 2048  # closures, instances and errors may be made afresh in every run


class _KeptIdentity(NamedTuple):
    identity: Identity
    code: object  # held, so that no other object gets the `id` under which this is kept


class Implementations:
    """Identifies steps' code, and encodes and decodes their values. One serves a whole command."""

    def __init__(self, identify: Callable[..., Identity]) -> None:
        self._identify = identify
        self._dialect = PORTABLE  # that of the steps, which are identified before their arguments
        self._identities: dict[tuple[int, int], _KeptIdentity] = {}
        self._method_addresses: dict[type, str] = {}
        self._failures: dict[str, Exception] = {}  # by step key, oldest first
        self._seen_classes: dict[str, type] = {}
        self.arguments = ArgumentEncoder(self._name_argument_class, self._describe_argument)
        self.results = Encoder(self._name_result_class)

    def of(self, code: Any, owner: object = None, *, local: bool = False) -> Identity:
        """The identity of `code`, as a method of `owner` if there is one.

        A method's object, or a `local` function's closure, may have been made from the config.
        """
        if isinstance(code, MethodType):
            owner = code.__self__
            code = code.__func__
        ids = (id(code), id(owner))
        kept = self._identities.get(ids)
        if kept is not None and kept.identity.bindings.hold():
            return kept.identity
        if len(self._identities) >= _MAX_KEPT:
            self._identities.clear()
        if owner is not None:
            code = MethodType(code, owner)
            local = True
        identity = self._identify(code, local=local)
        self._dialect = identity.dialect
        self._identities[ids] = _KeptIdentity(identity, code)
        return identity

    def ambient_texts(self, identity: Identity) -> dict[str, str]:
        """The context variables and thread-locals that the code reads, as further arguments."""
        texts = {}
        for number, holder in enumerate(identity.ambient, start=1):
            value = holder.get(None) if isinstance(holder, ContextVar) else dict(vars(holder))
            with suppress(Unstorable):  # such as a connection
                texts[f"context {number}"] = self.arguments.text(value)
        return texts

    def decode(self, text: str, identity: Identity) -> Any:
        """Read a result of the step with this identity."""
        return decode(text, lambda class_name: self._find_class(identity, *class_name))

    def decode_by_name(self, text: str, identity: Identity) -> Any:
        """Read a value that another revision wrote, whose classes may have had other fields."""

        def find_class(class_name: list[Any]) -> type:
            module, name, _ = class_name
            for cls in self._candidate_classes(identity, module, name):
                if isinstance(cls, type) and cls.__qualname__ == name:
                    return cls
            raise Unstorable(name)

        return decode(text, find_class)

    def encode_failure(self, key: str, error: Exception) -> str:
        """The stored text of a step's error: its class and its message."""
        self._failures[key] = error
        if len(self._failures) > _MAX_KEPT:
            oldest_key = next(iter(self._failures))
            self._failures.pop(oldest_key, None)
        return canonical([self._name_result_class(type(error)), stored_text(str(error))])

    def decode_failure(self, entry: StepEntry, identity: Identity) -> BaseException:
        """The error itself, or in another process one of its class with its message."""
        error = self._failures.get(entry.key)
        if error is not None:
            return error
        class_name, message = json.loads(entry.value)
        try:
            cls = self._find_class(identity, *class_name)
        except Unstorable:
            cls = RuntimeError
        if not issubclass(cls, Exception):
            cls = RuntimeError
        error = cls.__new__(cls)  # its constructor may take any arguments
        error.args = (message,)
        return error

    def _name_result_class(self, cls: type) -> object:
        self._seen_classes[f"{cls.__module__}:{cls.__qualname__}"] = cls
        return [cls.__module__, cls.__qualname__, _field_names(cls)]

    def _name_argument_class(self, cls: type) -> object:
        if cls not in self._method_addresses:
            self._method_addresses[cls] = identify_methods(cls, self._dialect).address
            self._seen_classes[cls.__qualname__] = cls
        return [cls.__name__, self._method_addresses[cls]]

    def _describe_argument(self, value: Any) -> object:
        """What stands in the key for an argument that is not data."""
        if isinstance(value, SecretStr | SecretBytes | Secret):
            return "secret"
        if isinstance(value, _CODE_TYPES):
            return self.of(value).address
        if isinstance(value, SimpleNamespace):
            return self.arguments.text(vars(value))
        if isinstance(value, range | os.PathLike):
            return str(value)
        package = type(value).__module__.partition(".")[0]
        if package in ("openai", "anthropic") and (client_settings := settings(value)):
            return client_settings
        raise Unstorable(value)

    def _find_class(self, identity: Identity, module: str, name: str, fields: list[str]) -> type:
        for cls in self._candidate_classes(identity, module, name):
            if isinstance(cls, type) and cls.__qualname__ == name and _field_names(cls) == fields:
                return cls
        raise Unstorable(name)

    def _candidate_classes(self, identity: Identity, module: str, name: str) -> Iterator[object]:
        """Whatever a stored class name may mean, the likeliest first."""
        # The user's module has another name under `python study.py`, so the module need not match.
        namesakes = [cls for cls in identity.classes if cls.__qualname__ == name]
        yield from sorted(namesakes, key=lambda cls: cls.__module__ != module)
        yield self._seen_classes.get(f"{module}:{name}")

        member: object = sys.modules.get(module)
        for attribute in name.split("."):
            member = getattr(member, attribute, None)
        yield member
        if module.startswith("fairtrial."):
            yield from _own_classes_named(name)
        yield self._seen_classes.get(name)

        # A generic pydantic model, once given its arguments, is in no module.
        models = deque([BaseModel])
        while models:
            model = models.popleft()
            models.extend(model.__subclasses__())
            if model.__module__ == module:
                yield model


def _own_classes_named(name: str) -> Iterator[object]:
    """fairtrial's own classes of this name, which a release may have moved to another module."""
    yield getattr(sys.modules["fairtrial"], name, None)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("fairtrial."):
            yield vars(module).get(name)


def _field_names(cls: Any) -> list[str]:
    """The fields by which a stored class is recognised."""
    names = list(getattr(cls, "_fields", ()))
    if issubclass(cls, BaseModel):
        names = list(cls.model_fields)
    elif dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    return [name for name in names if name not in added_fields(cls)]
