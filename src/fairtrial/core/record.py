"""The base of everything that is stored or printed as JSON, and the rule for its address.

A stored address must never move, or finished work would look stale and be paid for again. Yet an
option that a user sets must move it, or an old verdict would answer a new question. So a record
that has an address lists the fields that it was released with, and those are always hashed. A
field that is added later is left off the list, and is hashed only while it differs from its
default. Its default must therefore mean what the record meant without it, and must never change.
"""

from functools import cache
from typing import Any, ClassVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from fairtrial.core.added_fields import added_fields
from fairtrial.core.address import address
from fairtrial.core.errors import InputError


class Record(BaseModel):
    """An immutable value that survives a round trip through JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    # The names of the fields that its address always covers, separated by spaces.
    _released_fields: ClassVar[str] = ""

    def to_json(self) -> dict[str, Any]:
        """The record as plain JSON values."""
        return self.model_dump(mode="json")

    def addressed_content(self, *, keep_none: bool = False) -> dict[str, Any]:
        """The JSON that an address or a signature covers.

        Fields that are None are left out, except in the few addresses that were released with them.
        """
        content = self.model_dump(mode="json", exclude_none=not keep_none)
        _omit_unset_additions(self, content)
        return content

    def address_as(self, domain: str) -> str:
        """The record's address among values of the kind that `domain` names."""
        return address(domain, self.addressed_content())


class Options(Record):
    """A record that users fill in. A wrong or misspelt field is an `InputError`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InputError(_first_problem(type(self), error)) from None


def _first_problem(kind: type[Options], error: ValidationError) -> str:
    problem = error.errors()[0]
    argument = ".".join(map(str, problem["loc"]))
    if argument and problem["type"] not in ("missing", "too_long"):
        argument += f"={problem['input']!r:.80}"
    if problem["type"] == "extra_forbidden":
        cause = f"There is no such option. Use {', '.join(kind.model_fields)}"
    else:
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{kind.__name__}({argument}): {cause}."


def _omit_unset_additions(value: object, content: Any) -> None:
    """Remove from `content`, the JSON of `value`, each added field that holds its default."""
    if isinstance(value, Record):
        for name, default in _added_fields(type(value)).items():
            if getattr(value, name) == default:
                content.pop(name, None)
            elif getattr(value, name) is None:
                content[name] = None  # it must not look like the default
        for name in _nested_fields(type(value)):
            if name in content:
                _omit_unset_additions(getattr(value, name), content[name])
    elif isinstance(value, dict):
        for item, item_content in zip(value.values(), content.values(), strict=True):
            _omit_unset_additions(item, item_content)
    elif isinstance(value, tuple | list):
        for item, item_content in zip(value, content, strict=True):
            _omit_unset_additions(item, item_content)


@cache
def _added_fields(kind: type[Record]) -> dict[str, object]:
    """The default of each field that was added after the record's release."""
    if not kind._released_fields:
        raise TypeError(f"{kind.__name__} has an address, so it must list its _released_fields.")
    return added_fields(kind)


@cache
def _nested_fields(kind: type[Record]) -> list[str]:
    return [name for name, field in kind.model_fields.items() if _holds_record(field.annotation)]


def _holds_record(annotation: object) -> bool:
    if arguments := get_args(annotation):
        return any(map(_holds_record, arguments))
    return isinstance(annotation, type) and issubclass(annotation, Record)
