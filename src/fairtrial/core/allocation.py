"""Cold-start allocation: slots shared among experts, blind to outcomes."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral
from typing import Literal, get_args

from fairtrial.core.address import address
from fairtrial.core.errors import InputError
from fairtrial.core.record import Record

Method = Literal["stratified", "low_discrepancy"]
VERSION = 1


@dataclass(frozen=True, kw_only=True, slots=True)
class Suggestion:
    """One entry in an expert's lane. Rank 1 is that expert's favourite.

    `config` is the config's address, if known. The other labels count only towards coverage.
    """

    id: str
    expert: str
    rank: int
    config: str | None = None
    role: str | None = None
    parent: str | None = None
    scale: str | None = None
    cell: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "rank", _positive("A suggestion's rank", self.rank))
        for name in ("id", "expert", "config", "role", "parent", "scale", "cell"):
            value = getattr(self, name)
            if value is not None or name in ("id", "expert"):
                check_label(f"A suggestion's {name}", value)


class Member(Record):
    """A selected suggestion. `place` is its index, from 0, in its lane ordered by rank and id."""

    id: str
    expert: str
    rank: int
    place: int


class Coverage(Record):
    """How many distinct values of each label the selected suggestions have."""

    experts: int
    roles: int
    parents: int
    scales: int
    cells: int


class Allocation(Record):
    """The decision. `request` is the address of all that `allocate` was given but the method."""

    request: str
    scope: str | None
    decision_index: int
    method: Method
    version: int
    quotas: dict[str, int]
    members: tuple[Member, ...]
    coverage: Coverage

    @property
    def selected(self) -> list[str]:
        return [member.id for member in self.members]

    @property
    def address(self) -> str:
        return address("allocation", self.to_json())

    def check(self, request: Iterable[Suggestion]) -> None:
        """Raise InputError unless these suggestions, in any order, give exactly this decision."""
        again = allocate(
            request,
            slots=len(self.members),
            method=self.method,
            decision_index=self.decision_index,
            scope=self.scope,
        )
        if wrong := [name for name, value in again if value != getattr(self, name)]:
            raise InputError(
                f"The allocation {self.address[:12]} does not follow from these suggestions: it "
                f"differs in {', '.join(wrong)}. Check it against the suggestions it was made "
                "from; if these are they, the record was altered."
            )


def allocate(
    suggestions: Iterable[Suggestion],
    *,
    slots: int,
    method: Method,
    decision_index: int,
    scope: str | None = None,
) -> Allocation:
    """Select `slots` suggestions. The order in which they are given changes nothing.

    Each expert's lane gets one slot, and the rest go by lane size (D'Hondt). `stratified` spreads
    a lane's picks evenly over its ranks; `low_discrepancy` also moves them on with each
    `decision_index`, from 1, so that every rank gets its turn.
    """
    given = _checked(suggestions)
    slots, index = _positive("slots", slots), _positive("decision_index", decision_index)
    if slots > len(given):
        raise InputError(f"slots is {slots}, more than the {len(given)} suggestions. Lower it.")
    if method not in get_args(Method):
        raise InputError(f"The method {method!r} is unknown. Use one of {get_args(Method)}.")
    if scope is not None:
        check_label("The scope", scope)

    lanes: dict[str, list[Suggestion]] = {}
    for each in given:
        lanes.setdefault(each.expert, []).append(each)
    sizes = {name: len(lanes[name]) for name in sorted(lanes, key=lambda n: (-len(lanes[n]), n))}
    quotas = _quotas(sizes, slots)
    places = {name: _places(method, sizes[name], quotas[name], index) for name in sizes}
    picks = [
        (lanes[name][places[name][j]], places[name][j])
        for j in range(max(quotas.values()))
        for name in sizes
        if j < quotas[name]
    ]
    rows = [[s.id, s.expert, s.rank, s.config, s.role, s.parent, s.scale, s.cell] for s in given]
    return Allocation(
        request=address("allocation-request", [scope, slots, index, rows]),
        scope=scope,
        decision_index=index,
        method=method,
        version=VERSION,
        quotas=quotas,
        members=tuple(Member(id=s.id, expert=s.expert, rank=s.rank, place=at) for s, at in picks),
        coverage=Coverage(
            **{
                f"{label}s": len({getattr(each, label) for each, _ in picks} - {None})
                for label in ("expert", "role", "parent", "scale", "cell")
            }
        ),
    )


def check_label(name: str, value: object) -> None:
    if not isinstance(value, str) or not value:
        raise InputError(f"{name} is {value!r:.80}, but it must be a non-empty string.")


def _quotas(sizes: Mapping[str, int], slots: int) -> dict[str, int]:
    """`sizes` is in order of precedence: largest first, then by name."""
    quotas = {name: int(place < slots) for place, name in enumerate(sizes)}
    queue = [(-Fraction(size, 2), -size, name) for name, size in sizes.items() if size > 1]
    heapq.heapify(queue)
    for _ in range(slots - len(sizes)):
        name = heapq.heappop(queue)[2]
        quotas[name] += 1
        if quotas[name] < sizes[name]:
            heapq.heappush(queue, (-Fraction(sizes[name], quotas[name] + 1), -sizes[name], name))
    return quotas


def _places(method: Method, size: int, quota: int, index: int) -> list[int]:
    if method == "stratified":
        return [j * size // quota for j in range(quota)]
    # The first 2**bits radical inverses are the bit-reversed integers over 2**bits. They are no
    # more than 1/size apart, so they reach every index.
    bits = size.bit_length()
    inverses = (int(f"{n:0{bits}b}"[::-1], 2) for n in range(2**bits))
    order = list(dict.fromkeys(inverse * size >> bits for inverse in inverses))
    return [order[((index - 1) * quota + j) % size] for j in range(quota)]


def _checked(suggestions: Iterable[Suggestion]) -> Sequence[Suggestion]:
    """The suggestions by rank and id."""
    given = list(suggestions)
    if not given:
        raise InputError("There are no suggestions to allocate. Give at least one.")
    for each in given:
        if not isinstance(each, Suggestion):
            raise InputError(f"{each!r:.80} is not a Suggestion(id=, expert=, rank=). Make it one.")
    for label in ("id", "config"):
        for value, count in Counter(getattr(each, label) for each in given).items():
            if count > 1 and value is not None:
                raise InputError(
                    f"{count} suggestions have the {label} {value!r}, so it could take several "
                    "slots. Merge them into one."
                )
    return sorted(given, key=lambda each: (each.rank, each.id))


def _positive(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} is {value!r:.80}, but it must be an integer of at least 1.")
    return int(value)
