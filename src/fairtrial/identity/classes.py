"""What counts in one of the user's classes.

A class has a *behaviour*, which is the methods and constants written in its body, and may have a
*declaration*, which is its fields or its members. They are kept apart because a config class
counts by its behaviour alone: adding an option to the space must not make stored runs stale.

What `dataclass`, `Enum`, `NamedTuple` and pydantic generate is left out, since it differs between
their versions.
"""

import dataclasses
import inspect
from enum import Enum
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from pydantic import BaseModel

from fairtrial.core.added_fields import added_fields
from fairtrial.identity.bytecode import walk_code
from fairtrial.identity.objects import innermost, is_a, is_dunder
from fairtrial.identity.ownership import Ownership

_VALIDATOR_KINDS = ("field_validators", "model_validators", "validators", "root_validators")
_GENERATED_NAMES = frozenset(
    {"_abc_impl", "_is_protocol", "_is_runtime_protocol", "_field_defaults", "model_config"}
)
_FIELD_OPTIONS = (
    "annotation",
    "default",
    "default_factory",
    "metadata",
    "alias",
    "validation_alias",
    "serialization_alias",
    "title",
    "description",
    "examples",
    "discriminator",
    "exclude",
    "json_schema_extra",
)


def behaviour(cls: Any, ownership: Ownership, *, validators: bool) -> dict[str, Any]:
    """The methods and constants written in the body of `cls`, by name.

    Without `validators`, pydantic's validators are left out. One that names a private attribute
    counts all the same, since what it puts there leaves no trace in the config.
    """
    private = getattr(cls, "__private_attributes__", {}) if issubclass(cls, BaseModel) else {}
    declared_names = _declared_names(cls)
    ignored_validators = {} if validators else _validators(cls)

    members: dict[str, Any] = {
        name: [attribute.default, attribute.default_factory] for name, attribute in private.items()
    }
    for name, member in vars(cls).items():
        function = innermost(member)
        is_method = is_a(function, FunctionType) and (name not in declared_names or is_dunder(name))
        if is_method:
            is_ignored = name in ignored_validators and not _mentions_any(function, set(private))
            if _is_handwritten(name, function, ownership) and not is_ignored:
                members[name] = member
        elif name not in declared_names and not _is_generated_attribute(name, member):
            members[name] = member
    return dict(sorted(members.items()))


def declaration(cls: Any) -> object:
    """The members of an Enum, or the fields of a model or a record; None for any other class."""
    if issubclass(cls, Enum):
        return [(name, member._value_) for name, member in cls.__members__.items()]
    if issubclass(cls, BaseModel):
        fields = [
            (name, [getattr(field, option) for option in _FIELD_OPTIONS])
            for name, field in cls.model_fields.items()
            if name not in added_fields(cls)
        ]
        return [fields, sorted(cls.model_config.items()), sorted(_validators(cls).items())]
    if dataclasses.is_dataclass(cls):
        options = vars(cls).get("__dataclass_params__")
        return [
            [getattr(options, name, None) for name in ("eq", "order", "frozen", "repr")],
            [
                (field.name, field.default, field.default_factory, field.repr, field.compare)
                for field in dataclasses.fields(cls)
                if field.name not in added_fields(cls)
            ],
        ]
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):  # a NamedTuple
        return [cls._fields, getattr(cls, "_field_defaults", None)]
    if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):  # a TypedDict
        return list(inspect.get_annotations(cls))
    return None


def field_defaults(cls: Any) -> object:
    """What a pydantic model's constructor fills in; None for any other class."""
    if not issubclass(cls, BaseModel):
        return None
    return {
        name: (field.default, field.default_factory) for name, field in cls.model_fields.items()
    }


def _declared_names(cls: Any) -> set[str]:
    """The attributes of `cls` that belong to its declaration."""
    names = {*getattr(cls, "__dataclass_fields__", ()), *getattr(cls, "_fields", ())}
    if dataclasses.is_dataclass(cls):  # which lists its class variables among its fields
        instance_fields = {field.name for field in dataclasses.fields(cls)}
        names -= set(cls.__dataclass_fields__) - instance_fields
    if issubclass(cls, Enum):
        names.update(cls.__members__)
        names.update(name for name in vars(cls) if name.startswith("_") and name.endswith("_"))
        names.discard("_missing_")  # a hook that the user writes
    return names


def _is_handwritten(name: str, function: FunctionType, ownership: Ownership) -> bool:
    """Whether the user put this method in the class, and not a decorator or a metaclass."""
    if not ownership.owns(function):
        return not name.startswith("_") and name != "model_post_init"
    from_dataclass = function.__code__.co_qualname.startswith("__create_fn__")
    from_named_tuple = "_tuple_new" in function.__globals__
    return not (from_dataclass or from_named_tuple or name.startswith("__annotate"))


def _is_generated_attribute(name: str, member: object) -> bool:
    is_slot = is_a(member, MemberDescriptorType | GetSetDescriptorType)
    return is_slot or is_dunder(name) or name in _GENERATED_NAMES


def _mentions_any(function: FunctionType, names: set[str]) -> bool:
    return any(names.intersection(code.co_names) for code in walk_code(function.__code__))


def _validators(cls: type) -> dict[str, object]:
    """The fields and the mode of each of a pydantic model's validators, by its name."""
    decorators = vars(cls).get("__pydantic_decorators__")
    return {
        name: (getattr(validator.info, "fields", None), validator.info.mode)
        for kind in _VALIDATOR_KINDS
        for name, validator in getattr(decorators, kind, {}).items()
    }
