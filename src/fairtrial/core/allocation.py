"""Shares slots among experts without seeing any outcome.

Each expert's suggestions form a lane, ordered by rank. Slots are apportioned to the lanes by size,
and each lane's are spread over its ranks. Ranks are never compared across experts.

An allocation is journaled with the address of its request, and anyone can derive it again. It is
computed in integers and fractions, so that it is the same on every machine and for any order of the
suggestions. A change to any rule here needs a new `VERSION`.
"""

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

AllocationMethod = Literal["stratified", "low_discrepancy"]
VERSION = 1
MOST_PARENTS = 8  # of one suggestion

_ADDRESSED_FIELDS = ("id", "expert", "rank", "config", "role", "parent", "scale", "cell")


@dataclass(frozen=True, kw_only=True, slots=True)
class Suggestion:
    """One entry in an expert's lane. Rank 1 is that expert's favourite.

    `config` is the config's address, if known. The other labels count only towards coverage.
    `parents` is for a config that came from several: up to eight, with `parent` if that is set too.
    """

    id: str
    expert: str
    rank: int
    config: str | None = None
    role: str | None = None
    parent: str | None = None
    scale: str | None = None
    cell: str | None = None
    parents: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "rank", _positive("A suggestion's rank", self.rank))
        for name in ("id", "expert", "config", "role", "parent", "scale", "cell"):
            value = getattr(self, name)
            if value is not None or name in ("id", "expert"):
                check_label(f"A suggestion's {name}", value)
        object.__setattr__(self, "parents", checked_parents(self.parents, self.parent))


class Member(Record):
    """A selected suggestion. `place` is its index, from 0, in its lane ordered by rank and id."""

    id: str
    expert: str
    rank: int
    place: int

    _released_fields = "id expert rank place"


class Coverage(Record):
    """How many distinct values of each label the selected suggestions have."""

    experts: int
    roles: int
    parents: int
    scales: int
    cells: int

    _released_fields = "experts roles parents scales cells"


class Allocation(Record):
    """The decision. `request` is the address of all that `allocate` was given but the method."""

    request: str
    scope: str | None
    decision_index: int
    method: AllocationMethod
    version: int
    quotas: dict[str, int]
    members: tuple[Member, ...]
    coverage: Coverage

    _released_fields = "request scope decision_index method version quotas members coverage"

    @property
    def selected(self) -> list[str]:
        return [member.id for member in self.members]

    @property
    def address(self) -> str:
        return address("allocation", self.addressed_content(keep_none=True))

    def check(self, request: Iterable[Suggestion]) -> None:
        """Raise InputError unless these suggestions, in any order, give exactly this decision."""
        again = allocate(
            request,
            slots=len(self.members),
            method=self.method,
            decision_index=self.decision_index,
            scope=self.scope,
        )
        wrong = [name for name, value in again if value != getattr(self, name)]
        if wrong:
            raise InputError(
                f"The allocation {self.address[:12]} does not follow from these suggestions: it "
                f"differs in {', '.join(wrong)}. Check it against the suggestions it was made "
                "from; if these are they, the record was altered."
            )


def allocate(
    suggestions: Iterable[Suggestion],
    *,
    slots: int,
    method: AllocationMethod,
    decision_index: int,
    scope: str | None = None,
) -> Allocation:
    """Select `slots` suggestions. The order in which they are given changes nothing.

    Each expert's lane gets one slot, and the rest go by lane size (D'Hondt). `stratified` spreads
    a lane's picks evenly over its ranks; `low_discrepancy` also moves them on with each
    `decision_index`, from 1, so that every rank gets its turn.
    """
    given = _checked(suggestions)
    slots = _positive("slots", slots)
    index = _positive("decision_index", decision_index)
    if slots > len(given):
        raise InputError(f"slots is {slots}, more than the {len(given)} suggestions. Lower it.")
    if method not in get_args(AllocationMethod):
        raise InputError(
            f"The method {method!r} is unknown. Use one of {get_args(AllocationMethod)}."
        )
    if scope is not None:
        check_label("The scope", scope)

    lanes: dict[str, list[Suggestion]] = {}
    for suggestion in given:
        lanes.setdefault(suggestion.expert, []).append(suggestion)
    experts = sorted(lanes, key=lambda expert: (-len(lanes[expert]), expert))
    sizes = {expert: len(lanes[expert]) for expert in experts}
    quotas = _quotas(sizes, slots)
    places = {expert: _places(method, sizes[expert], quotas[expert], index) for expert in experts}

    # Every lane's first pick is listed before any lane's second.
    selected = []
    members = []
    for turn in range(max(quotas.values())):
        for expert in experts:
            if turn < quotas[expert]:
                place = places[expert][turn]
                pick = lanes[expert][place]
                selected.append(pick)
                members.append(Member(id=pick.id, expert=expert, rank=pick.rank, place=place))

    rows = [_addressed_row(suggestion) for suggestion in given]
    return Allocation(
        request=address("allocation-request", [scope, slots, index, rows]),
        scope=scope,
        decision_index=index,
        method=method,
        version=VERSION,
        quotas=quotas,
        members=tuple(members),
        coverage=_coverage(selected),
    )


def check_label(name: str, value: object) -> None:
    """Raise InputError unless `value` is a non-empty string. `name` starts the message."""
    if not isinstance(value, str) or not value:
        raise InputError(f"{name} is {value!r:.80}, but it must be a non-empty string.")


def checked_parents(parents: object, parent: str | None) -> tuple[str, ...]:
    """The distinct ids in `parents`, sorted, if with `parent` they are not too many."""
    if isinstance(parents, str) or not isinstance(parents, Iterable):
        raise InputError(
            f"parents is {parents!r:.80}, but it must be a list of ids. For one, use parent=."
        )
    ids = list(parents)
    for parent_id in ids:
        check_label("A suggestion's parent", parent_id)
    count = len({*ids, parent} - {None})
    if count > MOST_PARENTS:
        raise InputError(
            f"A suggestion has {count} parents, and at most {MOST_PARENTS} are recorded. "
            "Name those that it takes the most from."
        )
    return tuple(sorted(set(ids)))


def _addressed_row(suggestion: Suggestion) -> list[object]:
    row = [getattr(suggestion, name) for name in _ADDRESSED_FIELDS]
    if suggestion.parents:  # only when set, so that a request without them keeps its address
        row.append(suggestion.parents)
    return row


def _coverage(selected: Sequence[Suggestion]) -> Coverage:
    def distinct(label: str) -> int:
        return len({getattr(suggestion, label) for suggestion in selected} - {None})

    parents: set[str | None] = set()
    for suggestion in selected:
        parents.update([suggestion.parent, *suggestion.parents])
    return Coverage(
        experts=distinct("expert"),
        roles=distinct("role"),
        parents=len(parents - {None}),
        scales=distinct("scale"),
        cells=distinct("cell"),
    )


def _quotas(sizes: Mapping[str, int], slots: int) -> dict[str, int]:
    """Each lane's slots: one each, and then the next to the largest size / (quota + 1).

    `sizes` is in order of precedence: largest first, then by name.
    """
    quotas = dict.fromkeys(sizes, 0)
    for expert in list(sizes)[:slots]:
        quotas[expert] = 1

    def priority(expert: str) -> tuple[Fraction, int, str]:
        return -Fraction(sizes[expert], quotas[expert] + 1), -sizes[expert], expert

    unfilled = [priority(expert) for expert in sizes if quotas[expert] < sizes[expert]]
    heapq.heapify(unfilled)
    for _ in range(slots - len(sizes)):
        _, _, expert = heapq.heappop(unfilled)
        quotas[expert] += 1
        if quotas[expert] < sizes[expert]:
            heapq.heappush(unfilled, priority(expert))
    return quotas


def _places(method: AllocationMethod, size: int, quota: int, index: int) -> list[int]:
    """The indices that are picked in a lane of `size` suggestions."""
    if method == "stratified":
        return [turn * size // quota for turn in range(quota)]
    # The first 2**bits radical inverses are the bit-reversed integers over 2**bits. They are no
    # more than 1/size apart, so they reach every index.
    bits = size.bit_length()
    inverses = (int(f"{number:0{bits}b}"[::-1], 2) for number in range(2**bits))
    order = list(dict.fromkeys((inverse * size) >> bits for inverse in inverses))
    return [order[((index - 1) * quota + turn) % size] for turn in range(quota)]


def _checked(suggestions: Iterable[Suggestion]) -> Sequence[Suggestion]:
    """The suggestions, once they are known to be valid and distinct, by rank and id."""
    given = list(suggestions)
    if not given:
        raise InputError("There are no suggestions to allocate. Give at least one.")
    for suggestion in given:
        if not isinstance(suggestion, Suggestion):
            raise InputError(
                f"{suggestion!r:.80} is not a Suggestion(id=, expert=, rank=). Make it one."
            )
    for label in ("id", "config"):
        for value, count in Counter(getattr(suggestion, label) for suggestion in given).items():
            if count > 1 and value is not None:
                raise InputError(
                    f"{count} suggestions have the {label} {value!r}, so it could take several "
                    "slots. Merge them into one."
                )
    return sorted(given, key=lambda suggestion: (suggestion.rank, suggestion.id))


def _positive(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} is {value!r:.80}, but it must be an integer of at least 1.")
    return int(value)
