"""The space: what can vary, and the way between configs and their dumps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import Any

from pydantic import BaseModel, RootModel, ValidationError

from fairtrial.core.address import address
from fairtrial.core.errors import InputError
from fairtrial.core.space.dimensions import Dimension, met
from fairtrial.core.space.dumps import Dump, diff, patch, plain, same, value_at
from fairtrial.core.space.shape import FieldShape, ModelShape


class Rejected(InputError):
    """The space does not hold a config. `why` is short, and is the validator's own if one spoke."""

    def __init__(self, why: str) -> None:
        super().__init__(why)
        self.why = why

    def __str__(self) -> str:
        return f"The config is not in the space: {self.why}. Change the config, or the model."


class Space:
    """Every config that the baseline's model allows.

    `dimensions` can be drawn at random. `fixed` maps the dotted path of each other field to the
    reason. `size` counts the combinations of the dimensions, before validators reject any.
    """

    def __init__(self, baseline: BaseModel) -> None:
        _check_instance(baseline)
        self.baseline, self.model = baseline, type(baseline)
        self._shape = ModelShape(self.model, baseline)
        self._validated = self._reloaded(plain(baseline))
        self._shape = ModelShape(self.model, self._validated)
        self._start: Dump = plain(self._validated)
        self.baseline_id = self.id(self._start)
        self.size = self._shape.size

        walked = list(self._shape.walk())
        self._locked = [(field, conditions) for field, conditions in walked if field.locked]
        reachable = set(_reachable(self._shape))
        self.dimensions = tuple(
            Dimension(field.path, field.choices, field.range, conditions)
            for field, conditions in walked
            if field in reachable and (field.range or len(field.choices) > 1)
        )
        self.fixed = {
            field.path: field.why_fixed
            for field, conditions in walked
            if field in reachable and field.size == 1 and not field.options
            if not (field.is_tag and conditions)
        }

    def describe(self) -> Dump:
        """A JSON value that changes with the fields, their ranges or the baseline.

        It does not cover the validators' code.
        """
        dimensions = [
            {
                "path": dimension.path,
                "choices": dimension.choices,
                "range": astuple(dimension.range) if dimension.range else None,
            }
            for dimension in self.dimensions
        ]
        locked = [field.path for field, _ in self._locked]
        return dict(plain({"baseline": self._start, "dimensions": dimensions, "locked": locked}))

    def dump(self, config: BaseModel) -> Dump:
        """`config` as JSON values by field name, with secrets masked."""
        if not isinstance(config, self.model):
            raise Rejected(f"it is a {type(config).__name__}, not a {self.model.__name__}")
        dump: Dump = plain(config)
        # A default is not validated, so the baseline may hold 1 where every other config has 1.0.
        if dump == self._start and not diff(dump, self._start):
            dump = plain(self._validated)
        return dump

    def load(self, dump: Mapping[str, Any]) -> BaseModel:
        """The validated config. Secrets, and fields that are left out, are the baseline's."""
        try:
            return self._shape.build(dict(dump))
        except Exception as error:  # a validator may raise anything
            raise Rejected(_why(error)) from None

    @staticmethod
    def id(dump: Mapping[str, Any]) -> str:
        return address("config", dump)

    def settle(self, config: object) -> Dump:
        """The dump of a suggested config once validators have had their say; or `Rejected`.

        `config` is an instance of the model, or a dict of changes to the baseline, nested or by
        dotted path. The result loads to a config that dumps to the same again.
        """
        if not isinstance(config, BaseModel | Mapping):
            raise Rejected(
                f"it is a {type(config).__name__}, not a {self.model.__name__} or a dict of changes"
            )
        try:
            given = self.dump(config) if isinstance(config, BaseModel) else plain(config)
        except Rejected:
            raise
        except InputError:
            raise Rejected("one of its values cannot be written as JSON") from None
        given = patch(self._start, given)
        dump = self.dump(self.load(given))
        if dump != given and (drift := diff(dump, self.dump(self.load(dump)))):
            path, _, _ = drift[0]
            raise Rejected(f"a validator changes {path} again each time it is loaded")
        for field, conditions in self._locked:
            # Loading restores a hidden field, so only what was asked for shows a change to it.
            value = value_at(given if field.hidden else dump, field.path)
            left_out = field.hidden and value is None
            if met(conditions, dump) and not left_out and not same(value, field.start):
                raise Rejected(f"{field.path} is {field.why_fixed}")
        return dump

    def at(self, point: Sequence[float]) -> Dump:
        """The combination at a point of the unit cube, one uniform a dimension; not validated."""
        dump = self._start
        for dimension, u in zip(self.dimensions, point, strict=True):
            if dimension.active(dump):
                dump = patch(dump, {dimension.path: dimension.at(u)})
        return dict(dump)

    def nth(self, index: int) -> Dump:
        """Combination `index`, from 0, of a space of finite size; not validated."""
        return self._shape.nth(index)

    def _reloaded(self, dump: Dump) -> BaseModel:
        try:
            config = self.load(dump)
        except Rejected as error:
            raise InputError(
                f"The baseline does not pass its own model's validation: {error.why}. Defaults are "
                "not validated when a config is made, so check those first."
            ) from None
        if changes := diff(dump, plain(config)):
            path, old, new = changes[0]
            raise InputError(
                f"The baseline does not survive being stored: {path} is {old!r:.80}, but comes "
                f"back as {new!r:.80}. Make its validators leave a valid value as it is, and write "
                "its default as they would return it."
            )
        return config


def _reachable(shape: ModelShape) -> Iterator[FieldShape]:
    """The fields that a draw can reach: none inside a frozen field or an unfillable model."""
    for field in shape.fields.values():
        yield field
        for option in field.options:
            yield from _reachable(option)


def _check_instance(baseline: object) -> None:
    if isinstance(baseline, type) and issubclass(baseline, BaseModel):
        raise InputError(
            f"The baseline is the class {baseline.__name__}, but it must be the config that is in "
            f"production. Pass an instance, such as {baseline.__name__}()."
        )
    if not isinstance(baseline, BaseModel) or isinstance(baseline, RootModel):
        raise InputError(
            f"The baseline is a {type(baseline).__name__}, but it must be an instance of a "
            "pydantic model with named fields, whose types say what may vary. Declare `class "
            "Config(BaseModel)` with fields such as `top_k: int = Field(8, ge=1, le=20)`, and pass "
            "Config()."
        )


def _why(error: Exception) -> str:
    """The validators' messages, without the input, which may hold secrets."""
    if type(error) is ValueError:
        return str(error)
    if not isinstance(error, ValidationError):
        return f"{type(error).__name__}: {error}"
    messages = []
    for problem in error.errors(include_url=False, include_input=False, include_context=False):
        path = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        messages.append(f"{path}: {message}" if path else message)
    return "; ".join(messages)
