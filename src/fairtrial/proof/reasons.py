"""A finding in words: what decided it, then what it assumes."""

from collections.abc import Iterator

from fairtrial.core.goal import Reason
from fairtrial.core.outcome import COST
from fairtrial.core.records.finding import ByArm, Effect, Finding, MetricEffect
from fairtrial.core.records.terms import Bounded, Terms

_KEEP = "Keep the baseline."
OF_CLAIMS = ("_proven", "_ineligible", "_failed", "_regression")  # how their codes end


def reasons(terms: Terms, found: Finding, saves_uncapped: list[bool]) -> tuple[Reason, ...]:
    """Every reason that applies to `found`."""
    claims = [(found.quality, _quality(terms, found.quality))]
    claims += ((e, _metric(each, e)) for each, e in zip(terms.metrics, found.metrics, strict=True))
    claims.sort(key=lambda claim: ("refuted", "open", "proven").index(claim[0].status))
    said = [reason for _, reason in claims]
    if found.verdict == "inconclusive":
        if all(effect.status == "proven" for effect, _ in claims):
            held = zip(found.metrics, saves_uncapped, strict=True)
            said[:0] = (_uncapped(effect) for effect, saves in held if not saves)
        elif found.units:
            said.append(_outlook(terms, found))
    return (*said, *_gaps(found), *_assumptions(terms, found))


def _quality(terms: Terms, effect: Effect) -> Reason:
    margin = terms.goal.margin
    claim = f"no more than {margin:g} below the baseline's" if margin else "above the baseline's"
    opposite = f"more than {margin:g} below the baseline's" if margin else "below the baseline's"
    return _claim("quality", "quality", effect, claim, opposite)


def _metric(metric: Bounded, effect: MetricEffect) -> Reason:
    code, other = "metric", "the ceiling" if metric.kind == "ceiling" else "the baseline's"
    if metric.kind == "guardrail":
        caps = f"runs capped at {metric.new:.4g} and {metric.old:.4g}"
        code, other = "guardrail", f"{metric.factor:g} times the baseline's ({caps})"
    return _claim(code, effect.name, effect, f"below {other}", f"above {other}")


def _claim(code: str, name: str, effect: Effect, claim: str, opposite: str) -> Reason:
    if effect.difference is None:
        figures = "no pair of runs has both values"
    else:
        figures = (
            f"{_plain(effect.candidate)} against {_plain(effect.baseline)}, a change of "
            f"{_plain(effect.difference, '+')} ({100 * effect.level:.4g}% interval "
            f"{_plain(effect.low, '+')} to {_plain(effect.high, '+')})"
        )
    mean = f"The candidate's mean {name} is"
    if effect.status == "proven":
        return Reason(code=f"{code}_proven", message=f"{mean} proven to be {claim}: {figures}.")
    code = "held_out_quality_ineligible" if code == "quality" else "performance_threshold_failed"
    if effect.status == "refuted":
        message = f"{mean} proven to be {opposite}: {figures}."
        return Reason(
            code="cost_regression" if name == COST else code, message=message, remedy=_KEEP
        )
    return Reason(code=code, message=f"{mean} not proven to be {claim}: {figures}.")


def _uncapped(effect: MetricEffect) -> Reason:
    return Reason(
        code="uncapped_mean_not_lower",
        message=(
            f"Without the caps, the candidate's mean {effect.name} is not low enough"
            f"{_uncapped_means(effect)}, once any unknown value is counted against it."
        ),
        remedy="Enforce a limit on the candidate's runs, or keep the baseline.",
    )


def _outlook(terms: Terms, found: Finding) -> Reason:
    noun = "group" if terms.grouped else "task"
    seen = _counted(found.units, noun)
    if found.units_needed is None:
        return Reason(
            code="pass_unlikely",
            message=f"On {seen} the results point away from a pass, so more may not help.",
            remedy="Keep the baseline, or search for another candidate.",
        )
    far = found.units_needed > 5 * found.units
    return Reason(
        code="more_units_needed",
        message=f"On {seen} the results point towards a pass, but do not prove it.",
        remedy=(
            f"Go on with new {noun}s: roughly {found.units_needed:,} more, if they are like these."
            + " That is many: a safer candidate may be quicker to prove." * far
        ),
    )


def _gaps(found: Finding) -> Iterator[Reason]:
    side = "for" if found.verdict == "fail" else "against"
    counted = f"Each was counted as far {side} the candidate as it could be."
    undecided = found.verdict == "inconclusive"
    if found.missing.total:
        yield Reason(
            code="missing_runs",
            message=f"Runs are missing: {_by_arm(found.missing)}. {counted}",
            remedy="Run them again: a few missing runs cost much power." if undecided else "",
        )
    for metric in (each for each in found.metrics if each.unmeasured.total):
        yield Reason(
            code="metric_unknown",
            message=f"Runs have no {metric.name}: {_by_arm(metric.unmeasured)}. {counted}",
            remedy=f"Report {metric.name} for every run." if undecided else "",
        )


def _assumptions(terms: Terms, found: Finding) -> Iterator[Reason]:
    if metric := found.metric:
        arms = zip(
            ("baseline", "candidate"),
            terms.metrics[0][1:3],
            (
                bool(terms.goal.ceiling)
                or (terms.baseline_enforced and not metric.excesses.baseline),
                terms.candidate_enforced and not metric.excesses.candidate,
            ),
            strict=True,
        )
        caps = [
            f"each {arm} run capped at {_plain(bound)}" for arm, bound, held in arms if not held
        ]
        if caps:
            yield Reason(
                code="bound_not_enforced",
                message=(
                    f"The claim is about mean {metric.name} with {' and '.join(caps)}. "
                    "No limit enforces that, so rare runs far above it could change the true mean."
                ),
                remedy=""
                if terms.candidate_enforced
                else "To lift that caveat, set limits= and cap each call.",
            )
    for metric in (each for each in found.metrics if each.excesses.total):
        yield Reason(
            code="bound_exceeded",
            message=(
                f"Runs went above their bound on {metric.name} and were capped: "
                f"{_by_arm(metric.excesses)}{_uncapped_means(metric)}."
            ),
        )
    if terms.grouped:
        yield Reason(
            code="groups_weighted_equally",
            message="The claims weight each group equally, however many tasks it has.",
        )
    if found.stopped_early:
        leaning = "optimistic" if found.verdict == "pass" else "pessimistic"
        yield Reason(
            code="stopped_early",
            message=(
                f"The proof stopped once decided, after {found.units:,} of {found.planned:,} "
                f"{'groups' if terms.grouped else 'tasks'}, so its estimates are {leaning}. "
                "The verdict and the intervals allow for that."
            ),
        )


def _uncapped_means(effect: MetricEffect) -> str:
    if effect.uncapped_candidate is None:
        return ""
    return f" (uncapped, {effect.uncapped_candidate:.4g} against {effect.uncapped_baseline:.4g})"


def _by_arm(count: ByArm) -> str:
    return f"{count.candidate:,} of the candidate's and {count.baseline:,} of the baseline's"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _plain(value: float | None, sign: str = "") -> str:
    return format(value, sign + (",.0f" if abs(value or 0) >= 1000 else ".3g"))
