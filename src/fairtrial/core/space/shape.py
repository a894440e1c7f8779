"""A model's fields as a tree, which counts its configs and turns a dump back into input.

A `ModelShape` has a `FieldShape` for each field, and a field that may hold nested models has a
`ModelShape` for each of them. Loading a config's dump must give that config again. A dump has lost
its secrets, its Enum members and which member of a union it was, so the tree puts them back before
pydantic sees it. The order of fields and choices decides what a draw means.
"""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from pydantic import AliasChoices, BaseModel, RootModel
from pydantic.fields import FieldInfo

from fairtrial.core.address import canonical
from fairtrial.core.space.annotations import allowed
from fairtrial.core.space.dimensions import Conditions, Variant
from fairtrial.core.space.dumps import MASK, Dump, fields_of, hidden, plain, plain_field, same

_UNSET: Any = object()


class ModelShape:
    """One model's fields. They start at the values of `config`, or without one at their defaults.

    Attributes:
        start: The starting dump, without the fields that have no starting value.
        complete: Whether every field has one, so that a config can be drawn.
        size: How many configs can be drawn.
    """

    def __init__(
        self,
        model: type[BaseModel],
        config: BaseModel | None,
        prefix: str = "",
        outer: tuple[type[BaseModel], ...] = (),
    ) -> None:
        self.model = model
        self.prefix = prefix
        values = {} if config is None else fields_of(config)
        extra = sorted(values.keys() - model.model_fields.keys())
        infos = model.model_fields | {name: FieldInfo.from_annotation(object) for name in extra}
        self.fields = {
            name: FieldShape(name, info, values.get(name, _UNSET), prefix, (*outer, model))
            for name, info in infos.items()
        }
        self.start = {
            name: field.start for name, field in self.fields.items() if field.start is not _UNSET
        }
        self.complete = len(self.start) == len(self.fields)
        tags = {name: field.start for name, field in self.fields.items() if field.is_tag}
        self.variant = Variant(frozenset(self.fields), tags)
        self.size = math.prod(field.size for field in self.fields.values())

    def walk(self, conditions: Conditions = ()) -> Iterator[tuple["FieldShape", Conditions]]:
        """Every field, outer ones first, with the models that must be chosen for it to exist."""
        for field in self.fields.values():
            yield field, conditions
            for shape in field.shapes:
                yield from shape.walk((*conditions, (field.path, shape.variant)))

    def nth(self, index: int) -> Dump:
        """The config at `index`, read as a number with one digit for each field."""
        dump = {}
        for name, field in self.fields.items():
            index, digit = divmod(index, int(field.size))
            dump[name] = field.nth(digit)
        return dump

    def input(self, dump: Dump) -> dict[str, Any]:
        """The input for pydantic. Fields that `dump` leaves out keep their starting values."""
        if unknown := dump.keys() - self.fields.keys():
            raise ValueError(
                f"{self.prefix}{min(unknown)} is not a field; those of {self.model.__name__} are "
                f"{', '.join(self.fields)}"
            )
        values = {
            field.key: field.input(dump.get(name, field.start))
            for name, field in self.fields.items()
        }
        return {key: value for key, value in values.items() if value is not _UNSET}

    def build(self, dump: Dump) -> BaseModel:
        # Lax even for a strict model: JSON has no tuples, paths or dates of its own.
        return self.model.model_validate(
            self.input(dump), strict=False, by_alias=True, by_name=True
        )


class FieldShape:
    """One field: its constants, its range and its nested models.

    Attributes:
        value: The starting value as the model holds it; `start` is its dump.
        hidden: Why no dump may hold the value, if so.
        locked: Why the field must keep its starting value, if so.
        shapes: The models that it may hold; `options` are those that can be drawn.
        is_tag: Whether it has one possible value, which tells its model from others in a union.
    """

    def __init__(
        self,
        name: str,
        info: FieldInfo,
        value: Any,
        prefix: str,
        outer: tuple[type[BaseModel], ...],
    ) -> None:
        model = outer[-1]
        self.path = prefix + name
        self.key = _input_key(name, info)
        self.hidden = hidden(model).get(name)
        self.locked = self.hidden or ("frozen" if info.frozen else None)
        self.value = _default(info) if value is _UNSET else value
        self.start = _UNSET if self.value is _UNSET else plain_field(model, name, self.value)

        permitted = allowed(self.path, info)
        self.declared = permitted.models
        self.other = permitted.other
        self.constants = [
            (plain(constant), constant) for constant in permitted.constants if not self.hidden
        ]
        self.range = None if self.locked else permitted.range
        self.shapes = [] if self.hidden else self._shapes(outer)
        self.is_tag = len(self.constants) == 1 and not (
            permitted.range or permitted.models or permitted.other
        )
        if self.start is not _UNSET and not self.shapes and MASK in canonical(self.start):
            self.locked = self.locked or "secret"  # inside a list or a dict

        # What can be drawn: `values` as they are, `range`, and the configs of `options`.
        self.options = [] if self.locked else [shape for shape in self.shapes if shape.complete]
        self.values = [] if self.locked else self._values()
        if self.start is _UNSET:
            starts = [*self.values, *(shape.start for shape in self.options), _UNSET]
            self.start = self.range.at(0.5) if self.range else starts[0]
        elif not self._covers(self.start):
            self.values.append(self.start)
        self.size: float = len(self.values) + sum(shape.size for shape in self.options)
        if self.range:
            self.size += self.range.size

    @property
    def choices(self) -> tuple[Any, ...]:
        return (*self.values, *(shape.start for shape in self.options))

    @property
    def why_fixed(self) -> str:
        if self.locked:
            return f"{self.locked}, so it keeps the baseline's value"
        if self.declared and not self.options:
            return "a model that only an expert can fill in; give its fields defaults or bounds"
        return self.other or "its type has only one value"

    def nth(self, index: int) -> Any:
        if index < len(self.values):
            return self.values[index]
        index -= len(self.values)
        for shape in self.options:
            if index < shape.size:
                return shape.nth(index)
            index -= int(shape.size)
        assert self.range is not None
        return self.range.nth(index)

    def input(self, value: Any) -> Any:
        if self.hidden:
            return self.value
        if isinstance(value, dict) and (shape := self._shape_of(value)):
            # Given a dict, pydantic could take it for another member of a union, or a base class.
            return shape.input(value) if self.declared == [shape.model] else shape.build(value)
        if self.value is not _UNSET and same(value, self.start):
            return _copy(self.value)
        for dumped, constant in self.constants:
            if same(dumped, value):
                return constant
        return _copy(value)

    def _shapes(self, outer: tuple[type[BaseModel], ...]) -> list[ModelShape]:
        """The starting value's model first, then the others, short of endless recursion."""
        shapes = []
        if isinstance(self.value, BaseModel) and not isinstance(self.value, RootModel):
            shapes.append(ModelShape(type(self.value), self.value, f"{self.path}.", outer))
        for model in self.declared:
            if model not in outer and not isinstance(self.value, model):
                shape = ModelShape(model, None, f"{self.path}.", outer)
                if all(shape.variant != other.variant for other in shapes):
                    shapes.append(shape)
        return shapes

    def _shape_of(self, value: Dump) -> ModelShape | None:
        """The model that `value` is a dump of, or else the first that it could be part of."""
        for shape in self.shapes:
            if shape.variant.holds(value):
                return shape
        for shape in self.shapes:
            if shape.variant.admits(value):
                return shape
        if self.shapes and not self.other:  # it will reject the value, and say why
            return self.shapes[0]
        return None

    def _values(self) -> list[Any]:
        return list({canonical(dumped): dumped for dumped, _ in self.constants}.values())

    def _covers(self, value: Any) -> bool:
        if self.range and type(value) in (int, float):
            return True
        is_option = any(shape.variant.holds(value) for shape in self.options)
        return is_option or any(same(value, listed) for listed in self.values)


def _input_key(name: str, info: FieldInfo) -> str:
    """The alias if there is a plain one, since validators and `__init__` may look for it."""
    alias = info.validation_alias
    aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((choice for choice in aliases if isinstance(choice, str)), name)


def _default(info: FieldInfo) -> Any:
    if info.is_required() or info.default_factory_takes_validated_data:
        return _UNSET
    return info.get_default(call_default_factory=True)


def _copy(value: Any) -> Any:
    """A copy of a mutable value, so that an agent that edits its config changes no other."""
    return deepcopy(value) if isinstance(value, list | dict | set) else value
