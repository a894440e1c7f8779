"""A plan, for the terminal."""

from collections.abc import Iterator

from rich.text import Text

from fairtrial.engine.planning import Plan
from fairtrial.report import words
from fairtrial.report.layout import Row, page
from fairtrial.report.words import counted, dollars


def plan_view(plan: Plan) -> Text:
    rows = [*_setting(plan), *_budget(plan), *_chance(plan)]
    return page(f"Plan for {plan.study}: {words.aim(plan.goal)}.", rows)


def _setting(plan: Plan) -> Iterator[Row]:
    endless = plan.configs is None or plan.configs > 10**9
    yield "Space", "Continuous or vast" if endless else f"{plan.configs:,} combinations of values"
    for name, why in plan.fixed.items():
        yield "Space", f"{name} is not varied by the built-in experts: {why}"
    repeats = f"; {counted(plan.duplicates, 'repeat')} left out" if plan.duplicates else ""
    yield "Tasks", f"{plan.search_tasks:,} to search on, {plan.held_out_tasks:,} held out{repeats}"
    if plan.grouped or plan.unseen_units < plan.held_out_tasks:
        yield "Tasks", f"{_units(plan, plan.unseen_units)} whose results nobody has seen"


def _budget(plan: Plan) -> Iterator[Row]:
    if plan.budget is None:
        return
    so_far = f", of which {words.money_and_runs(plan.spent)} are spent" if plan.spent.runs else ""
    yield "Budget", words.caps(plan.budget) + so_far
    price = f", about {dollars(plan.proof_usd)}" if plan.proof_usd else ""
    runs = counted(plan.proof_runs, "run")
    yield "Proof", f"Set aside first: up to {_units(plan, plan.proof_units)} ({runs}{price})"
    if plan.search_runs is not None:
        each = f" at the baseline's {dollars(plan.run_usd)} each" if plan.run_usd else ""
        yield "Search", f"The rest: about {counted(plan.search_runs, 'run')}{each}"
    if plan.budget.usd is not None:
        if plan.run_usd is None:
            yield "Note", "No run is stored yet: the baseline's first runs will set the price."
        yield (
            "Note",
            "Metered calls with an output cap stay within the budget. "
            "Charges made after the fact can pass it by one for each run in flight.",
        )


def _chance(plan: Plan) -> Iterator[Row]:
    power = plan.power
    if plan.saving is None:
        rival = f"is {100 * plan.quality_gain:g} points better"
    else:
        rival = f"is equally good, saves {plan.saving:.0%}"
    source = "supposed"
    if plan.measured_tasks:
        source = f"as measured on {counted(plan.measured_tasks, 'search task')}"
    yield (
        "Chance",
        f"{power.chance:.0%} to prove a candidate that {rival} and disagrees with the baseline on "
        f"{plan.disagreement:.0%} of tasks ({source}).",
    )
    if plan.goal.ceiling or plan.goal.guardrails:
        yield (
            "Chance",
            "That is before the claims of the ceiling or the guardrails, which lower it.",
        )
    if power.chance < 0.8:
        ways = [_units(plan, power.units_for_80)] if power.units_for_80 else []
        if power.margin_for_80 and plan.goal.minimize:
            ways.append(f"margin={power.margin_for_80:g}")
        if ways:
            yield "Chance", f"80% would take {', or '.join(ways)}."
    if plan.workers > plan.lookahead / 2:
        yield (
            "Workers",
            f"Many of the {plan.workers} will idle. Set lookahead={4 * plan.workers} first.",
        )
    if plan.strict:
        yield (
            "Strict",
            "Every run must also succeed, and be faster on the whole. Costs must be billed ones, "
            "which needs a gateway that reports them, such as OpenRouter or the LiteLLM proxy.",
        )
    if plan.refusal:
        yield "Refused", plan.refusal


def _units(plan: Plan, count: int) -> str:
    return counted(count, "held-out group" if plan.grouped else "held-out task")
