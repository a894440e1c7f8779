"""A change that is up for approval, and a canary's state, for the terminal."""

from collections.abc import Iterator
from datetime import UTC, datetime

from rich.text import Text

from fairtrial.core.records.assessment import Assessment
from fairtrial.report import words
from fairtrial.report.effects import effect_rows
from fairtrial.report.layout import Row, page
from fairtrial.report.words import counted, dollars
from fairtrial.rollout.bets import chance
from fairtrial.rollout.decisions import Release
from fairtrial.rollout.desk import Status

_HEADLINES = {
    "running": "the canary is running.",
    "passed": "the canary passed. The baseline is served until `fairtrial adopt`.",
    "inconclusive": "the canary ended without a proof. The baseline is served.",
    "rolled_back": "the canary was rolled back. The baseline is served.",
    "adopted": "the candidate is adopted and served. `fairtrial adopt --undo` takes that back.",
    "undone": "the adoption was undone. What was served before it is served again.",
}


def review_view(release: Release, found: Assessment) -> Text:
    assert found.finding is not None
    caveats = (each.message for each in found.reasons if not each.code.endswith("_proven"))
    rows = [
        *_change(release),
        *effect_rows(found.finding),
        *(("Note", each) for each in caveats),
        ("Evidence", f"{release.evidence[:16]}, of the proposal {release.proposal[:16]}"),
        ("Evidence", f"Assessed again just now. It expires on {_date(release.expires_at)}."),
        *_limits(release, chance(release)),
    ]
    return page(f"{release.study}: this change passed. A yes lets its canary start.", rows)


def canary_view(status: Status) -> Text:
    return page(f"{status.study}: {canary_headline(status)}", canary_rows(status))


def canary_headline(status: Status) -> str:
    return _HEADLINES[status.stage]


def canary_rows(status: Status) -> Iterator[Row]:
    yield from _change(status.release)
    if status.reason:
        yield "Why", status.reason.message
    for label, users in (("Candidate", status.candidate), ("Control", status.control)):
        quality = "" if users.quality is None else f", with quality {users.quality:.1%}"
        yield label, f"{counted(users.admitted, 'user')}; {users.reported:,} reported{quality}"
    guessed = f", of which {status.unmeasured_runs:,} at the proof's mean cost"
    runs = counted(status.runs, "run") + guessed * bool(status.unmeasured_runs)
    yield "Spent", f"{dollars(status.spend_usd)} in {runs}"
    yield "Scopes", ", ".join(status.scopes)
    if status.stage == "running":
        yield from _limits(status.release, status.chance)
        yield "Ends", f"By {_date(status.ends_at)}"


def _change(release: Release) -> Iterator[Row]:
    old, new = release.baseline, release.candidate
    for pair in ((old.config, new.config), ({"limits": old.limits}, {"limits": new.limits})):
        yield from (("Change", line) for line in words.changes(*pair, whole=True))


def _limits(release: Release, passing: float) -> Iterator[Row]:
    bounds = release.bounds
    yield (
        "Canary",
        f"{100 * bounds.share:g}% of users, up to {bounds.max_admissions:,} of them, "
        f"{words.duration(bounds.max_seconds)} and {dollars(bounds.max_spend_usd)}; a run up to "
        f"{dollars(bounds.max_cost_usd)} and {words.duration(bounds.max_latency_ms / 1000)}; "
        f"a loss of at most {100 * bounds.margin:g} points" + "; strict" * release.strict,
    )
    yield (
        "Chance",
        f"{passing:.0%} that an equally good candidate passes, if "
        f"{bounds.max_admissions / bounds.share:,.0f} users come in time and all are reported.",
    )


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
