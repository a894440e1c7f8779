"""A config's changes as facts, each with a diff if it is a long text."""

from collections.abc import Iterable, Iterator, Sequence

from fairtrial.report.changes import FieldChange, describe_change
from fairtrial.report.differences import DiffLine, TextSpan
from fairtrial.report.wording.facts import Fact, FactKind
from fairtrial.report.words import counted


def change_facts(changes: Iterable[FieldChange]) -> Iterator[Fact]:
    """The short changes come first, since one could be missed after a diff."""
    for change in sorted(changes, key=lambda change: change.is_text):
        if not change.is_text:
            yield Fact(FactKind.CHANGE, describe_change(change))
            continue
        old, new = change.texts
        length = f"from {len(old):,} to {counted(len(new), 'character')}"
        yield Fact(FactKind.CHANGE, f"{change.path}, {length}:", change.diff())


def abridged(diff: Sequence[DiffLine], *, most_characters: int) -> list[DiffLine]:
    """The start of a diff, for a view with little room. It says how much is left out."""
    shown: list[DiffLine] = []
    room = most_characters
    for line in diff:
        spans = []
        for span in line.spans:
            spans.append(TextSpan(span.text[:room], span.differs))
            room = max(room - len(span.text), 0)
        shown.append(DiffLine(line.kind, spans))
        room -= 20  # so that many short lines count too
        if room <= 0:
            break
    if left_out := sum(len(line.text) for line in diff) - sum(len(line.text) for line in shown):
        note = f"[{counted(left_out, 'more character')}, which the report's page shows]"
        shown.append(DiffLine("skipped", [TextSpan(note)]))
    return shown


def plain_lines(fact: Fact) -> list[str]:
    """A fact with its diff, for a format that has no colour."""
    return [f"{fact.kind}: {fact.text}", *(f"  {line.sign} {line.text}" for line in fact.diff)]
