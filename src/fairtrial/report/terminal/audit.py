"""Verifications and pins, for the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from fairtrial.audit.pinning import Pinned
from fairtrial.audit.verifying import Verification
from fairtrial.report.terminal.layout import LabelledText, screen
from fairtrial.report.words import counted, dollars

_LONGEST_LIST = 24  # rows


def verification_view(verification: Verification) -> Text:
    study = verification.study
    if verification.difference is not None:
        rows = [("First", verification.difference)]
        return screen(f"{study}: the record DIFFERS.", rows, style="bold red")

    rows = [
        ("Journal", f"{verification.entries:,} entries, chained to {verification.head}"),
        ("Results", f"{verification.results:,}, each matching its address"),
        ("Search", f"{counted(verification.rounds_derived, 'round')} derived again"),
    ]
    for reason in verification.not_derived:
        rows.append(("Search", f"Not derived: {reason}"))
    verdict = "none yet"
    if verification.verdict:
        verdict = f"{verification.verdict}, derived again from the recorded outcomes"
    rows.append(("Verdict", verdict))
    if verification.checks:
        counts = Counter(verification.checks.values())
        verdicts = ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))
        rows.append(("Checks", f"{verdicts}, each derived again from its recorded runs"))
        if not verification.entries:  # the study has never searched or proven anything
            rows = [row for row in rows if row[0] in ("Results", "Checks")]
    return screen(f"{study}: the record is whole.", rows, style="bold green")


def pinned_view(pinned: Pinned) -> Text:
    rows = list(shortened_list("Problem", pinned.problems))
    rows.append(("Ran", f"{counted(pinned.steps, 'step')} on {pinned.platform}"))
    if pinned.spent_usd:
        rows.append(("Spent", dollars(pinned.spent_usd)))
    for platform in pinned.other_platforms:
        rows.append(("Others", platform))

    if not pinned.ok:
        return screen(f"{pinned.file} does not match, and is unchanged.", rows, style="bold red")
    if pinned.written:
        return screen(f"{pinned.file} is written.", rows)
    return screen(f"{pinned.file} matches.", rows)


def shortened_list(label: str, lines: Sequence[str]) -> Iterator[LabelledText]:
    for line in lines[:_LONGEST_LIST]:
        yield label, line
    if len(lines) > _LONGEST_LIST:
        yield label, f"and {len(lines) - _LONGEST_LIST:,} more, which --json lists"
