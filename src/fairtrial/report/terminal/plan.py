"""A plan, for the terminal."""

from collections.abc import Iterator

from rich.text import Text

from fairtrial.core.goal import Goal
from fairtrial.engine.planning import Plan
from fairtrial.engine.reasons import margin_ignored
from fairtrial.report import words
from fairtrial.report.terminal.layout import LabelledText, screen
from fairtrial.report.terminal.prospects import prospect_rows
from fairtrial.report.words import counted, dollars

_VAST_SPACE = 10**9  # configs
_MOST_NAMES = 5
_OUTSIDE_IDENTITY = {
    "object": "what these library objects hold",
    "state": "the starting value of what runs write to",
    "import": "modules that cannot be imported",
}


def plan_view(plan: Plan) -> Text:
    rows = [
        *_space_and_tasks(plan),
        *_budget(plan),
        *prospect_rows(plan),
        *_identity(plan),
        *_warnings(plan),
    ]
    return screen(f"Plan for {plan.study}: {_aim(plan.goal)}.", rows)


def _aim(goal: Goal) -> str:
    if goal.minimize is not None:
        name = words.metric_name(goal.minimize)
        aims = [f"lower {name}", f"losing at most {100 * goal.margin:g} points of quality"]
    elif goal.margin:
        aims = [f"lose at most {100 * goal.margin:g} points of quality"]
    else:
        aims = ["raise quality"]
    for score, margin in goal.margins.items():
        aims.append(f"losing at most {100 * margin:g} points of {score}")
    if goal.ceiling:
        metric, ceiling = goal.ceiling
        aims.append(f"with mean {words.metric_name(metric)} below {words.amount(metric, ceiling)}")
    for metric, rise in goal.guardrails.items():
        name = words.metric_name(metric)
        aims.append(f"with {name} (lower is better) rising by less than {100 * rise:g}%")
    return ", ".join(aims)


def _space_and_tasks(plan: Plan) -> Iterator[LabelledText]:
    if plan.configs is None or plan.configs > _VAST_SPACE:
        yield "Space", "Continuous or vast"
    else:
        yield "Space", f"{counted(plan.configs, 'combination')} of values"
    for field, reason in plan.fixed.items():
        yield "Space", f"The count leaves out {field}: {reason}"

    split = f"{plan.search_tasks:,} to search on, {plan.held_out_tasks:,} held out"
    if plan.duplicates:
        split += f"; {counted(plan.duplicates, 'repeat')} left out"
    if (outlook := plan.unlabelled) is not None:
        inputs = counted(outlook.distinct_inputs, "distinct input")
        yield "Tasks", f"{plan.search_tasks:,} labelled to search on, and {inputs} for the proof"
        if outlook.repeats or outlook.in_search:
            repeats = counted(outlook.repeats, "repeat")
            yield "Tasks", f"Inputs left out: {repeats}, and {outlook.in_search:,} that search has"
    else:
        yield "Tasks", split
    is_pooled = outlook is not None and plan.unseen_units >= plan.proof_units
    if not is_pooled and (plan.grouped or plan.unseen_units < plan.held_out_tasks):
        unseen = words.held_out_units(plan.unseen_units, grouped=plan.grouped)
        yield "Tasks", f"{unseen} whose results nobody has seen"
    if plan.near_copies:
        yield "Copies", f"{plan.near_copies.message} {plan.near_copies.remedy}"


def _budget(plan: Plan) -> Iterator[LabelledText]:
    if plan.budget is None:
        return
    budget = words.budget_caps(plan.budget)
    if plan.spent.runs:
        budget += f", of which {words.money_and_runs(plan.spent)} are spent"
    yield "Budget", budget

    proof_units = words.held_out_units(plan.proof_units, grouped=plan.grouped)
    proof_price = counted(plan.proof_runs, "run")
    if plan.proof_usd:
        proof_price += f", about {dollars(plan.proof_usd)}"
    yield "Proof", f"Set aside first: up to {proof_units} ({proof_price})"

    if not plan.search_tasks and plan.unlabelled is not None:
        yield "Search", "None is possible without labelled tasks"
    elif not plan.search_tasks:
        yield "Search", "None is needed: there is only one candidate"
    elif plan.search_runs is not None:
        search = f"The rest: about {counted(plan.search_runs, 'run')}"
        if plan.run_usd:
            search += f" at the baseline's {dollars(plan.run_usd)} each"
        yield "Search", search

    if plan.budget.usd is not None:
        if plan.run_usd is None:
            yield "Note", "The price of a run is not known until search has run the baseline."
        yield (
            "Note",
            "Metered calls with an output cap stay within the budget. "
            "Charges made after the fact can pass it by one for each run in flight.",
        )


def _identity(plan: Plan) -> Iterator[LabelledText]:
    for kind, what in _OUTSIDE_IDENTITY.items():
        found = [item for item in plan.outside_identity if item.kind == kind]
        if not found:
            continue
        types_by_name: dict[str, list[str]] = {}
        for item in found:
            types = types_by_name.setdefault(item.name, [])
            if item.type:
                types.append(item.type.rpartition(".")[2])
        names = [
            f"{name} ({', '.join(types)})" if types else name
            for name, types in types_by_name.items()
        ]
        listed = ", ".join(names[:_MOST_NAMES])
        if len(names) > _MOST_NAMES:
            listed += f" and {len(names) - _MOST_NAMES} more"
        yield "Code", f"Runs are reused despite a change in {what}: {listed}. {found[0].remedy}"


def _warnings(plan: Plan) -> Iterator[LabelledText]:
    if plan.unused_margin is not None:
        yield "Note", margin_ignored(plan.unused_margin).message
    if plan.workers > plan.lookahead / 2 and not plan.speculation:
        yield "Workers", f"Many of the {plan.workers} will idle, because speculation is 0."
    if plan.strict:
        yield (
            "Strict",
            "Every run must also succeed, and be faster on the whole. Costs must be billed ones, "
            "which needs a gateway that reports them, such as OpenRouter or the LiteLLM proxy.",
        )
    if plan.refusal:
        yield "Refused", f"`fairtrial run` would not start. {plan.refusal}"
