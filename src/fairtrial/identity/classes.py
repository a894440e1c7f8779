"""What counts in a class of the user's: its behaviour, and the fields or members it declares."""

import dataclasses
import inspect
from enum import Enum
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from pydantic import BaseModel

from fairtrial.identity.bytecode import family
from fairtrial.identity.objects import innermost, is_a, is_dunder
from fairtrial.identity.origin import Origin

_VALIDATORS = ("field_validators", "model_validators", "validators", "root_validators")
_BOOKKEEPING = frozenset(
    {"_abc_impl", "_is_protocol", "_is_runtime_protocol", "_field_defaults", "model_config"}
)
_FIELD = (
    "annotation default default_factory metadata alias validation_alias serialization_alias "
    "title description examples discriminator exclude json_schema_extra"
)


def behaviour(cls: Any, origin: Origin, *, validators: bool) -> dict[str, Any]:
    """The methods and constants written in the body of `cls`, by name."""
    private = getattr(cls, "__private_attributes__", {}) if issubclass(cls, BaseModel) else {}
    left_out = {*getattr(cls, "__dataclass_fields__", ()), *getattr(cls, "_fields", ())}
    left_out -= _class_variables(cls)
    if issubclass(cls, Enum):
        left_out |= {name for name in vars(cls) if name[0] == name[-1] == "_"}
        left_out = (left_out | set(cls.__members__)) - {"_missing_"}
    checks = {} if validators else _validators(cls)
    found = {name: [each.default, each.default_factory] for name, each in private.items()}
    for name, member in vars(cls).items():
        inner = innermost(member)
        if is_a(inner, FunctionType) and name not in left_out - _dunders(cls):
            # A validator that fills a private attribute leaves no trace in the config.
            fills = any(set(code.co_names) & set(private) for code in family(inner.__code__))
            if _is_written(name, inner, origin) and (name not in checks or fills):
                found[name] = member
        elif not (
            is_dunder(name)
            or name in left_out
            or name in _BOOKKEEPING
            or is_a(member, MemberDescriptorType | GetSetDescriptorType)
        ):
            found[name] = member
    return dict(sorted(found.items()))


def declaration(cls: Any) -> object:
    """The members of an Enum, or the fields of a model or a record; None for any other class."""
    if issubclass(cls, Enum):
        return [(name, member._value_) for name, member in cls.__members__.items()]
    if issubclass(cls, BaseModel):
        fields = [
            (name, [getattr(field, part) for part in _FIELD.split()])
            for name, field in cls.model_fields.items()
        ]
        return [fields, sorted(cls.model_config.items()), sorted(_validators(cls).items())]
    if dataclasses.is_dataclass(cls):
        options = vars(cls).get("__dataclass_params__")
        return [
            [getattr(options, name, None) for name in ("eq", "order", "frozen", "repr")],
            [
                (each.name, each.default, each.default_factory, each.repr, each.compare)
                for each in dataclasses.fields(cls)
            ],
        ]
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return [cls._fields, getattr(cls, "_field_defaults", None)]
    if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):
        return list(inspect.get_annotations(cls))
    return None


def field_defaults(cls: Any) -> object:
    """What a model's constructor fills in; None for any other class."""
    if not issubclass(cls, BaseModel):
        return None
    return {name: (each.default, each.default_factory) for name, each in cls.model_fields.items()}


def _is_written(name: str, fn: FunctionType, origin: Origin) -> bool:
    """False for what `dataclass`, `Enum` and the like add, which differs between Pythons."""
    if not origin.owns(fn):
        return not name.startswith("_") and name != "model_post_init"
    generated = (
        fn.__code__.co_qualname.startswith("__create_fn__") or "_tuple_new" in fn.__globals__
    )
    return not generated and not name.startswith("__annotate")


def _dunders(cls: type) -> set[str]:
    return set(filter(is_dunder, vars(cls)))


def _class_variables(cls: Any) -> set[str]:
    """A dataclass lists its class variables among its fields."""
    if not dataclasses.is_dataclass(cls):
        return set()
    return set(cls.__dataclass_fields__) - {each.name for each in dataclasses.fields(cls)}


def _validators(cls: type) -> dict[str, object]:
    decorators = vars(cls).get("__pydantic_decorators__")
    return {
        name: (getattr(each.info, "fields", None), each.info.mode)
        for kind in _VALIDATORS
        for name, each in getattr(decorators, kind, {}).items()
    }
