"""The base of everything that is stored or printed as JSON."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from fairtrial.core.address import address
from fairtrial.core.errors import InputError


class Record(BaseModel):
    """An immutable value that survives a round trip through JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_json(self) -> dict[str, Any]:
        """The record as plain JSON values."""
        return self.model_dump(mode="json")

    def address_as(self, domain: str) -> str:
        """Fields that are None are left out, so that one added later moves no stored address."""
        return address(domain, self.model_dump(mode="json", exclude_none=True))


class Options(Record):
    """A record that users fill in. A wrong or misspelt field is an `InputError`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            first, kind = error.errors()[0], type(self)
            place = ".".join(map(str, first["loc"]))
            why = first["msg"].removeprefix("Value error, ").rstrip(".")
            if first["type"] == "extra_forbidden":
                why = f"There is no such option. Use {', '.join(kind.model_fields)}"
            shown = "" if first["type"] in ("missing", "too_long") else f"={first['input']!r:.80}"
            raise InputError(f"{kind.__name__}({place and place + shown}): {why}.") from None
