"""The rows of a plan that say what the proof is likely to show."""

import math
from collections.abc import Iterator

from fairtrial.engine.planning import Plan
from fairtrial.engine.proof_plan import RepetitionsOption
from fairtrial.engine.unlabelled.outlook import LabelOutlook
from fairtrial.proof.prospects.candidate import SUPPOSED_SAVING
from fairtrial.proof.unlabelled import NEARLY_ALL, SAME_ADVICE
from fairtrial.report import words
from fairtrial.report.terminal.layout import LabelledText
from fairtrial.report.words import counted, dollars

_USUAL_POWER = 0.8
_WORTH_SHOWING = 0.05  # the least that repetitions must add to the chance


def prospect_rows(plan: Plan) -> Iterator[LabelledText]:
    if plan.unlabelled is not None:
        yield "Labels", _labels(plan.unlabelled)
        yield "Chance", _chance(plan)
        return
    yield "Chance", _chance(plan)
    for label, text in (
        ("Chance", _claims(plan)),
        ("Chance", _shortlist(plan)),
        ("Chance", _remedies(plan)),
        ("Expect", _bound_and_share(plan)),
        ("Noise", _noise(plan)),
        ("Noise", _repetitions(plan)),
    ):
        if text:
            yield label, text


def _labels(outlook: LabelOutlook) -> str:
    source = "supposed"
    if outlook.measured_tasks:
        source = f"as measured on {counted(outlook.measured_tasks, 'search task')}"
    labels = (
        counted(outlook.labels, "call") + " of the judge"
        if outlook.has_judge
        else counted(outlook.labels, "label")
    )
    text = (
        f"Outputs differ on {outlook.differing_share:.0%} of inputs ({source}). The proof takes up "
        f"to about {counted(outlook.inputs, 'input')} and {labels}"
    )
    if outlook.usd:
        text += f", and the agent's runs cost {dollars(outlook.usd)}"
    if outlook.differing_share >= NEARLY_ALL:
        return f"{text}. Nearly all differ, as free text does, so ties save little. {SAME_ADVICE}"
    return f"{text}."


def _chance(plan: Plan) -> str:
    candidate = "is equally good"
    if plan.quality_gain:
        candidate = f"is {100 * plan.quality_gain:g} points better"
    if plan.saving is not None:
        candidate += f", saves {plan.saving:.0%}"
    source = "supposed"
    if plan.measured_tasks:
        source = f"as measured on {counted(plan.measured_tasks, 'search task')}"
    text = (
        f"{plan.power.chance:.0%} to prove a candidate that {candidate} and disagrees with the "
        f"baseline on {plan.disagreement:.0%} of tasks ({source})"
    )
    if plan.repetitions > 1:
        text += f", with {plan.repetitions} repetitions"
    return f"{text}."


def _claims(plan: Plan) -> str | None:
    """What else is supposed, and each claim's own chance, where there are more than usual."""
    goal, power = plan.goal, plan.power
    if not (goal.margins or goal.guardrails or goal.ceiling or plan.strict):
        return None
    supposed = []
    if goal.margins:
        supposed.append("is equally good on each further score")
    if goal.guardrails:
        unless = " unless search showed a clear change" if plan.measured_tasks else ""
        supposed.append(f"leaves each guardrail's mean as it is{unless}")
    if not plan.measured_tasks:
        if goal.ceiling:
            supposed.append(f"stays {SUPPOSED_SAVING:.0%} under the ceiling")
        if plan.strict:
            supposed.append("meets every strict threshold")

    chances = {"quality": power.quality_chance, **power.score_chances}
    if goal.metric and power.metric_chance is not None:
        claim = "the ceiling on" if goal.ceiling else "lower"
        chances[f"{claim} {words.metric_name(goal.metric)}"] = power.metric_chance
    for metric, chance in power.guardrail_chances.items():
        chances[f"the guardrail on {words.metric_name(metric)}"] = chance
    if power.strict_chance is not None:
        chances["the strict thresholds"] = power.strict_chance
    listed = ", ".join(f"{name} {chance:.0%}" for name, chance in chances.items())
    if supposed:
        return f"That supposes it {words.listed(supposed)}. One at a time: {listed}."
    return f"One at a time: {listed}."


def _shortlist(plan: Plan) -> str | None:
    if not plan.shortlist_chances:
        return None
    later = ", ".join(f"{chance:.0%}" for chance in plan.shortlist_chances[1:])
    return (
        "That is for the safest on the shortlist, which decides the verdict. The others, each if "
        f"those before it pass and the budget lasts: {later}."
    )


def _remedies(plan: Plan) -> str | None:
    power = plan.power
    if power.chance >= _USUAL_POWER:
        return None
    remedies = []
    if power.units_for_80:
        remedies.append(words.held_out_units(power.units_for_80, grouped=plan.grouped))
    if power.margin_for_80 and not plan.quality_gain:
        remedies.append(f"margin={power.margin_for_80:g}")
    if not remedies:
        return None
    return f"80% would take {', or '.join(remedies)}."


def _bound_and_share(plan: Plan) -> str | None:
    power, margin = plan.power, plan.goal.margin
    if power.loss_bound is None or power.chance >= _USUAL_POWER or plan.quality_gain:
        return None
    if power.loss_bound <= margin:
        text = "At least half of such proofs keep the loss within the margin."
    else:
        text = f"Half of such proofs show a loss of at most {100 * power.loss_bound:g} points."
    if 0 < power.safe_share < 1:
        text += (
            f" Half earn a safe share of {math.floor(100 * power.safe_share)}% of traffic or more."
        )
    if power.share_chance > power.chance:
        text += f" The chance of a pass or some safe share is {power.share_chance:.0%}."
    return text


def _noise(plan: Plan) -> str | None:
    if plan.noise is not None:
        return f"About {plan.noise:.0%} of the disagreement is the agent's own noise."
    if plan.repetitions == 1 and not _repetitions(plan):
        return None
    text = "Half of the disagreement is supposed to be the agent's own noise."
    if plan.measured_tasks and (plan.auto_repetitions or plan.repetitions > 1):
        return text
    if plan.auto_repetitions or plan.repetitions > 1:
        return f"{text} Search will measure it."
    return f'{text} repetitions="auto" measures it, and sets the number within the budget.'


def _repetitions(plan: Plan) -> str | None:
    """What other numbers of repetitions would give, unless further tasks are to be had first."""
    options = plan.repetition_options
    if not options or (plan.repetitions == 1 and plan.proof_units < plan.unseen_units):
        return None
    most = options[-1]
    best = max(most.chance, most.chance_if_all_noise or 0)
    if best < options[0].chance + _WORTH_SHOWING:
        return "Repetitions would add little." if plan.noise is not None else None
    text = f"The chance by repetitions: {'; '.join(map(_option, options))}."
    if most.chance_if_all_noise is not None:
        text += f" If it is all noise, {most.repetitions} give {most.chance_if_all_noise:.0%}."
    return text


def _option(option: RepetitionsOption) -> str:
    price = dollars(option.usd) if option.usd else counted(option.runs, "run")
    return f"{option.chance:.0%} with {option.repetitions} ({price})"
