"""Tells text that differs on every run from text that was edited, and shows a short diff.

Texts are compared word by word. A stretch that differs from the recording is *volatile* if

- it also differs between two replays, as a random id does; or
- it is a date or a time, and the recording has the date or time at which it was made. Two replays
  cannot show that, since they fall within one day and often within one second.

Anything else is an edit, so an agent with a timestamp in its prompt is still checked in the rest.

What is set aside can hide an edit, as when a prompt is now drawn at random from a list. So the
methods that set text aside say whether it was plainly an id, or the clock's, on both sides.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from difflib import SequenceMatcher
from typing import NamedTuple

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]*day)?"
_DATE = (
    r"\d{4}[-/.]\d\d[-/.]\d\d|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?|20\d\d[01]\d[0-3]\d"
    rf"|{_MONTH} +\d\d?(?:,? \d{{4}})?|\d\d? {_MONTH}(?:,? \d{{4}})?|{_MONTH} \d{{4}}"
    rf"|{_WEEKDAY}"
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?:Z|[+-]\d\d:?\d\d)?"
_EPOCH = r"1\d{9}(?:\d{3}){0,3}(?:\.\d+)?"
_CLOCK = re.compile(rf"(?P<date>{_DATE})(?:[T ]{_TIME})?|(?P<time>{_TIME})|(?P<epoch>{_EPOCH})")
_UUID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_ID = re.compile(r"(?=.*\d)[\w.-]{6,}|[0-9a-f]{6,}")
_DIGEST = re.compile(r"[0-9a-f]{64}")  # stands for an argument's bytes
# An escape, such as \n in JSON, must not join the word after it.
_WORD = re.compile(rf"\\.|(?:{_CLOCK.pattern})(?!\w)|-?\w+(?:[-.]\w+)*|\s+|.", re.DOTALL)
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y%m%d", "%m-%d-%Y", "%d-%m-%Y", "%m-%d-%y", "%d-%m-%y", "%A", "%a"),
    *(
        date_format.replace("%B", month)
        for date_format in ("%B %d %Y", "%d %B %Y", "%B %d", "%d %B", "%B %Y")
        for month in ("%B", "%b")
    ),
)
_SLACK_SECONDS = 120  # a time may be rounded down to the minute
_CONTEXT = 30  # characters
_LONGEST_SHOWN = 120


class WordChange(NamedTuple):
    """The words `old` of one text became the words `new` of another, at position `start`."""

    old: list[str]
    new: list[str]
    start: int


class TextChanges:
    """How the text of a replay differs from that of its recording."""

    def __init__(self, recorded: str, replayed: str) -> None:
        self._words = _words(replayed)
        self.changes = list(_changes(_words(recorded), self._words))

    def drop_clock_readings(self, began: float, ended: float, now: float) -> bool:
        """Set aside the dates and times that the recorded run took from the clock.

        Returns whether the replay plainly took its own from the clock too. A weekday alone does not
        show that, since any of them is often today's by chance.
        """
        dropped = self._drop(
            lambda change: _swaps(change, _CLOCK) and _are_readings(change.old, began, ended)
        )
        words = [word for change in dropped for word in change.new]
        only_weekdays = bool(words) and all(re.fullmatch(_WEEKDAY, word) for word in words)
        return _are_readings(words, now, now) and not only_weekdays

    def drop_dates_and_ids(self) -> None:
        """Set aside every date, time and UUID that has taken the place of another."""
        self._drop(lambda change: _swaps(change, _CLOCK) or _swaps(change, _UUID))

    def drop_unstable(self, other_replays: Iterable[str]) -> bool:
        """Set aside what is not the same in all replays. Returns whether that was only ids."""
        unstable: set[int] = set()  # positions of words
        gaps: set[int] = set()  # positions at which another replay has more words
        for other in other_replays:
            for change in _changes(_words(other), self._words):
                unstable.update(range(change.start, change.start + len(change.new)))
                gaps.update((change.start, change.start + len(change.new)))

        def is_unstable(change: WordChange) -> bool:
            positions = [
                position
                for position, word in enumerate(change.new, change.start)
                if not word.isspace()
            ]
            if not positions:
                return change.start in gaps or change.start in unstable
            return unstable.issuperset(positions)

        return all(map(self._swaps_ids, self._drop(is_unstable)))

    def diff(self) -> str:
        """The first change that is left, with a little of the text around it."""
        if not self.changes:
            return "in a credential, which is not shown"
        old, new, start = self.changes[0]
        before = "".join(self._words[:start])
        after = "".join(self._words[start + len(new) :])
        if len(before) > _CONTEXT:
            before = "…" + before[-_CONTEXT:]
        if len(after) > _CONTEXT:
            after = after[:_CONTEXT] + "…"
        was, now = (f"{before}{_short(''.join(words))}{after}" for words in (old, new))
        text = f"was `{was}` and is now `{now}`".replace("\n", " ")
        if len(self.changes) > 1:
            text += f", with {len(self.changes) - 1} more"
        return text

    def _drop(self, is_dropped: Callable[[WordChange], bool]) -> list[WordChange]:
        dropped = list(filter(is_dropped, self.changes))
        self.changes = [change for change in self.changes if not is_dropped(change)]
        return dropped

    def _swaps_ids(self, change: WordChange) -> bool:
        """A digest looks like an id, but stands for content: bytes, or the end of a long text."""
        is_cut_off_end = self._words[change.start - 2 : change.start] == ["…", " "]
        is_digest = is_cut_off_end or any(map(_DIGEST.fullmatch, change.new))
        return _swaps(change, _ID) and not (is_digest or _swaps(change, _CLOCK))


def reads_clock(text: str, now: float) -> bool:
    """Whether `text` holds the present date or time."""
    clock_words = filter(_CLOCK.fullmatch, _words(text))
    return any(_is_reading(word, now, now) for word in clock_words)


def _words(text: str) -> list[str]:
    return [match[0] for match in _WORD.finditer(text)]


def _changes(old: list[str], new: list[str]) -> Iterator[WordChange]:
    # Matching is quadratic, so the ends that the texts share are cut off first.
    shortest = min(len(old), len(new))
    head = 0
    while head < shortest and old[head] == new[head]:
        head += 1
    tail = 0
    while tail < shortest - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    for kind, old_start, old_end, start, end in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            continue
        if old_end - old_start != end - start:
            yield WordChange(old[old_start:old_end], new[start:end], head + start)
            continue
        # Word by word, since the matcher leaves spaces and other common words inside a stretch.
        for offset in range(end - start):
            if old[old_start + offset] != new[start + offset]:
                yield WordChange(
                    [old[old_start + offset]], [new[start + offset]], head + start + offset
                )


def _swaps(change: WordChange, shape: re.Pattern[str]) -> bool:
    """Whether the change replaces words of this shape with others of it."""
    return len(change.old) == len(change.new) and all(map(shape.fullmatch, change.old + change.new))


def _are_readings(words: list[str], began: float, ended: float) -> bool:
    return all(_is_reading(word, began, ended) for word in words)


def _is_reading(word: str, began: float, ended: float) -> bool:
    """Whether a word of the shape `_CLOCK` is what a clock showed between those two moments."""
    match = _CLOCK.fullmatch(word)
    assert match is not None
    if match["epoch"]:
        return began - _SLACK_SECONDS <= int(word[:10]) <= ended + _SLACK_SECONDS
    start = datetime.fromtimestamp(began, UTC)
    if match["date"]:
        # The days on either side allow for any time zone.
        days = [start + timedelta(hours=hours) for hours in (-12, 0, 14)]
        dates = {_parts(day.strftime(form)) for day in days for form in _DATE_FORMATS}
        return _parts(match["date"]) in dates
    hour, minute = map(int, re.findall(r"\d+", word)[:2])
    for clock in (start, start.astimezone()):
        minutes_later = (60 * (hour - clock.hour) + minute - clock.minute + 1) % (12 * 60)
        if 60 * minutes_later <= ended - began + _SLACK_SECONDS:
            return True
    return False


def _parts(date: str) -> tuple[str, ...]:
    """A date without its punctuation and leading zeros."""
    return tuple(part.lstrip("0") for part in re.findall(r"\w+", date))


def _short(text: str) -> str:
    if len(text) <= _LONGEST_SHOWN:
        return text
    return text[:_LONGEST_SHOWN] + "…"
