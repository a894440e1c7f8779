"""The reasons that come from how a study went, and not from the proof's arithmetic."""

from collections import Counter

from fairtrial.core.budget import Spent
from fairtrial.core.goal import Goal, Reason
from fairtrial.engine.sizing import ProofSizing
from fairtrial.store.events import SearchStopped

_RAISE_THE_BUDGET = "Raise the budget and run the study again: it goes on from here."


def nothing_to_prove(stopped: SearchStopped, spent: Spent) -> Reason:
    if stopped.why != "done" and not stopped.leaders and not stopped.broken:
        return Reason(
            code="budget_spent",
            message=f"Search's share of the budget ran out after {_so_far(spent)}, counting every "
            "command run under this study's name. The rest is kept for the proof.",
            remedy=_RAISE_THE_BUDGET,
        )
    aim = "on the baseline"
    if any(leader.worth > 0 for leader in stopped.leaders):
        aim = "enough to be provable"
    if stopped.why == "done":
        message = f"Of {stopped.tried} tried, no config gains {aim}"
        remedy = "Widen the space or the margin, or add tasks."
    else:
        message = (
            f"Search's share of the budget ran out. Of {stopped.tried} tried, no config is known "
            f"to gain {aim}"
        )
        remedy = _RAISE_THE_BUDGET
    message += " at the quality required, so no held-out task was used."
    if stopped.broken:
        error = Counter(stopped.broken.values()).most_common(1)[0][0]
        message += f" {len(stopped.broken)} completed no run, most often with: {error}."
        remedy += " If that error is an outage, name it in retry_on= and run the study again."
    return Reason(code="nothing_to_prove", message=message, remedy=remedy)


def baseline_scores_nothing(stopped: SearchStopped, goal: Goal) -> Reason:
    return Reason(
        code="baseline_quality_too_low",
        message=f"The baseline's mean quality is {stopped.baseline.quality:.3g} on "
        f"{stopped.baseline.tasks} search tasks, so at margin {goal.margin:g} a config that does "
        "nothing would pass.",
        remedy="Check the scorer against an output (`fairtrial explain`), or narrow the margin.",
    )


def earlier_verdict(verdict: str) -> Reason:
    return Reason(
        code="earlier_verdict",
        message=f"An earlier proof in this study ended in {verdict!r}. It is set aside because "
        "it has expired, or its tasks or the study's options have since changed.",
    )


def margin_ignored(margin: float) -> Reason:
    return Reason(
        code="margin_ignored",
        message=f'margin={margin:g} is ignored with maximize="quality": a pass needs quality that '
        "is higher than the baseline's, by any amount. To allow a loss, minimize a metric instead.",
    )


def canary_frozen() -> Reason:
    return Reason(
        code="canary_frozen",
        message="The study's canary= has changed since the freeze. The frozen limits apply.",
    )


def tasks_changed(then: int, now: int) -> Reason:
    return Reason(
        code="tasks_changed",
        message=f"The held-out tasks have changed since this verdict ({then:,} then, {now:,} now). "
        "It says nothing about those that were added.",
        remedy="To test on them, give the study a new name=, which reuses every stored run.",
    )


def held_out_reused(sizing: ProofSizing) -> Reason:
    return Reason(
        code="held_out_reused",
        message=f"Only {sizing.units} held-out {sizing.noun} have results that nobody has seen, "
        f"and a proof needs {sizing.least}. A change made after seeing results cannot be "
        "proven on them.",
        remedy=f"Add new {sizing.noun} and run the study again.",
    )


def no_budget_for_proof(spent: Spent, sizing: ProofSizing) -> Reason:
    return Reason(
        code="budget_spent",
        message=f"After {_so_far(spent)}, the rest of the budget does not pay for the "
        f"{sizing.least} held-out {sizing.noun} that a proof needs.",
        remedy=_RAISE_THE_BUDGET,
    )


def budget_spent(spent: Spent) -> Reason:
    return Reason(
        code="budget_spent",
        message=f"The budget ran out after {_so_far(spent)}, counting every command run under "
        "this study's name.",
        remedy=_RAISE_THE_BUDGET,
    )


def baseline_crashed(crashes: Counter[str]) -> Reason:
    commonest = crashes.most_common(1)[0][0]
    return Reason(
        code="baseline_crashed",
        message=f"The baseline crashed in {crashes.total()} held-out runs, most often with "
        f"{commonest}. Each counts as missing, which weighs against a pass.",
        remedy="If it fails like that in production too, name the exception in fail_on=.",
    )


def repetitions_chosen(repetitions: int, noise: float | None) -> Reason:
    times = "once" if repetitions == 1 else f"{repetitions} times"
    measured = "The agent's own noise was not measured."
    if noise is not None:
        measured = f"In search, about {noise:.0%} of the disagreement was the agent's own noise."
    message = f'Under repetitions="auto", the proof runs each task {times}. {measured}'
    return Reason(code="repetitions_chosen", message=message)


def repetitions_would_help(
    noise: float | None, *, repetitions: int, units: int, noun: str, price: Spent
) -> Reason:
    if noise is None:
        message = (
            "If the agent's runs vary, repetitions would average that out. Its noise was not "
            'measured, which repetitions="auto" does before a freeze.'
        )
        condition = ", if half of the disagreement is the agent's own noise"
    else:
        message = f"About {noise:.0%} of the disagreement is the agent's own noise."
        condition = ""
    cost = f"{price.runs:,} runs"
    if price.usd:
        cost = f"{_dollars(price.usd)}, for {cost}"
    return Reason(
        code="repetitions_would_help",
        message=message,
        remedy=f"Or set repetitions={repetitions}, and start a new proof with `fairtrial prove "
        f"--set`: roughly {units:,} new {noun} give an even chance{condition}. The price is about "
        f"{cost}. The {noun} of this proof are spent, and do not count in that one.",
    )


def _so_far(spent: Spent) -> str:
    dollars = f", {_dollars(spent.usd)}" if spent.usd else ""
    return f"{spent.runs:,} runs{dollars} and {spent.seconds:,.0f} s"


def _dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 1 else f"${usd:,.4g}"
