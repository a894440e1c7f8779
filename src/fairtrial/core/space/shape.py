"""A model's fields as a tree, which counts its configs and turns a dump back into input."""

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


class Shape:
    """One model. It starts at the baseline's values, or where it is absent there, its defaults."""

    def __init__(
        self,
        model: type[BaseModel],
        config: BaseModel | None,
        prefix: str = "",
        outer: tuple[type[BaseModel], ...] = (),
    ) -> None:
        self.model, self.prefix = model, prefix
        values = {} if config is None else fields_of(config)
        extra = sorted(values.keys() - model.model_fields.keys())
        fields = model.model_fields | {name: FieldInfo.from_annotation(object) for name in extra}
        self.slots = {
            name: Slot(name, info, values.get(name, _UNSET), prefix, (*outer, model))
            for name, info in fields.items()
        }
        self.start = {name: s.start for name, s in self.slots.items() if s.start is not _UNSET}
        self.complete = len(self.start) == len(self.slots)
        tags = {name: slot.start for name, slot in self.slots.items() if slot.is_tag}
        self.variant = Variant(frozenset(self.slots), tags)
        self.size = math.prod(slot.size for slot in self.slots.values())

    def walk(self, conditions: Conditions = ()) -> Iterator[tuple["Slot", Conditions]]:
        """Every field, outer ones first, with the models that must be chosen for it to exist."""
        for slot in self.slots.values():
            yield slot, conditions
            for shape in slot.shapes:
                yield from shape.walk((*conditions, (slot.path, shape.variant)))

    def nth(self, index: int) -> Dump:
        dump = {}
        for name, slot in self.slots.items():
            index, digit = divmod(index, int(slot.size))
            dump[name] = slot.nth(digit)
        return dump

    def input(self, dump: Dump) -> dict[str, Any]:
        """What to validate. Fields that `dump` leaves out keep their starting values."""
        if unknown := dump.keys() - self.slots.keys():
            raise ValueError(
                f"{self.prefix}{min(unknown)} is not a field; those of {self.model.__name__} are "
                f"{', '.join(self.slots)}"
            )
        values = {s.key: s.input(dump.get(name, s.start)) for name, s in self.slots.items()}
        return {key: value for key, value in values.items() if value is not _UNSET}

    def build(self, dump: Dump) -> BaseModel:
        # Lax even for a strict model: JSON has no tuples, paths or dates of its own.
        return self.model.model_validate(
            self.input(dump), strict=False, by_alias=True, by_name=True
        )


class Slot:
    """One field: its constants, its range and its nested models."""

    def __init__(
        self,
        name: str,
        info: FieldInfo,
        value: Any,
        prefix: str,
        outer: tuple[type[BaseModel], ...],
    ) -> None:
        self.path, self.key = prefix + name, _input_key(name, info)
        self.hidden = hidden(outer[-1]).get(name)
        self.locked = self.hidden or ("frozen" if info.frozen else None)
        self.value = _default(info) if value is _UNSET else value
        self.start = _UNSET if self.value is _UNSET else plain_field(outer[-1], name, self.value)

        found = allowed(self.path, info)
        self.declared, self.other = found.models, found.other
        self.constants = [(plain(each), each) for each in found.constants if not self.hidden]
        self.range = None if self.locked else found.range
        self.shapes = [] if self.hidden else self._shapes(outer)
        self.is_tag = len(self.constants) == 1 and not (found.range or found.models or found.other)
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
        self.size += self.range.size if self.range else 0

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
        for text, constant in self.constants:
            if same(text, value):
                return constant
        return _copy(value)

    def _shapes(self, outer: tuple[type[BaseModel], ...]) -> list[Shape]:
        """The starting value's model first, then the others, short of endless recursion."""
        held = isinstance(self.value, BaseModel) and not isinstance(self.value, RootModel)
        shapes = [Shape(type(self.value), self.value, f"{self.path}.", outer)] if held else []
        for model in self.declared:
            if model not in outer and not isinstance(self.value, model):
                shape = Shape(model, None, f"{self.path}.", outer)
                if all(shape.variant != other.variant for other in shapes):
                    shapes.append(shape)
        return shapes

    def _shape_of(self, value: Dump) -> Shape | None:
        whole = [shape for shape in self.shapes if shape.variant.holds(value)]
        partial = whole or [shape for shape in self.shapes if shape.variant.admits(value)]
        return next(iter(partial or ([] if self.other else self.shapes)), None)

    def _values(self) -> list[Any]:
        return list({canonical(text): text for text, _ in self.constants}.values())

    def _covers(self, value: Any) -> bool:
        if self.range and type(value) in (int, float):
            return True
        held = any(shape.variant.holds(value) for shape in self.options)
        return held or any(same(value, each) for each in self.values)


def _input_key(name: str, info: FieldInfo) -> str:
    """The alias if there is a plain one, since validators and `__init__` may look for it."""
    alias = info.validation_alias
    aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((each for each in aliases if isinstance(each, str)), name)


def _default(info: FieldInfo) -> Any:
    if info.is_required() or info.default_factory_takes_validated_data:
        return _UNSET
    return info.get_default(call_default_factory=True)


def _copy(value: Any) -> Any:
    """So that an agent that changes its config's lists changes no other config."""
    return deepcopy(value) if isinstance(value, list | dict | set) else value
