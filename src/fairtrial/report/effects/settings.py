"""The settings that differ among some configs, and each config as a row of features."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairtrial.core.address import canonical
from fairtrial.core.arrays import Floats

_MOST_KNOTS = 5

ConfigDump = Mapping[str, Any]


@dataclass(frozen=True)
class VariedSetting:
    """A field with several values. A nested model is a setting, and so is each field within it.

    A number's effect is a broken line through `knots`. Any other value has a column of its own.
    """

    path: str
    values: Sequence[Any]  # an example of each level that was tried
    knots: Sequence[float]
    categories: Sequence[str]  # by `level_of`
    reference: Any  # the baseline's value, or if it lacks the field, the commonest one

    def features(self, fields: Mapping[str, Any]) -> Floats:
        """`fields` is a flattened config. One that lacks the field counts as at the reference."""
        value = fields.get(self.path, self.reference)
        row = np.zeros(len(self.knots) + len(self.categories))
        if self.knots and is_number(value):
            for position, peak in enumerate(np.eye(len(self.knots))):
                row[position] = np.interp(value, self.knots, peak)
        elif (level := level_of(value)) in self.categories:
            row[len(self.knots) + self.categories.index(level)] = 1
        return row


def varied_settings(configs: Sequence[ConfigDump]) -> list[VariedSetting]:
    """The first config is the baseline."""
    flat = [flattened(config) for config in configs]
    settings = []
    for path in dict.fromkeys(path for fields in flat for path in fields):
        if not _varies_within_its_model(path, flat):
            continue
        values = [fields[path] for fields in flat if path in fields]
        examples = {level_of(value): value for value in reversed(values)}
        numbers = sorted({value for value in values if is_number(value)})
        knots = (
            np.quantile(numbers, np.linspace(0, 1, min(len(numbers), _MOST_KNOTS)))
            if numbers
            else []
        )
        ((commonest, _),) = Counter(map(level_of, values)).most_common(1)
        setting = VariedSetting(
            path=path,
            values=list(examples.values()),
            knots=[float(knot) for knot in knots],
            categories=[level for level, value in examples.items() if not is_number(value)],
            reference=flat[0].get(path, examples[commonest]),
        )
        settings.append(setting)
    return settings


def flattened(config: ConfigDump) -> dict[str, Any]:
    """Every value by its dotted path, nested models included."""
    return dict(_fields(config, prefix=""))


def level_of(value: Any) -> str:
    """What equal values share. Nested models are alike if they have the same fields."""
    if _is_model(value):
        return f"model with {sorted(value)}"
    return canonical(float(value) if is_number(value) else value)


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_model(value: Any) -> bool:
    return isinstance(value, dict) and not any("." in name for name in value)


def _fields(config: ConfigDump, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        yield prefix + name, value
        if _is_model(value):
            yield from _fields(value, f"{prefix}{name}.")


def _varies_within_its_model(path: str, flat: Sequence[Mapping[str, Any]]) -> bool:
    """A field that only tells one kind of nested model from another is no setting of its own."""
    parent, _, _ = path.rpartition(".")
    levels = defaultdict(set)
    for fields in flat:
        if path in fields:
            levels[level_of(fields.get(parent))].add(level_of(fields[path]))
    return any(len(of_model) > 1 for of_model in levels.values())
