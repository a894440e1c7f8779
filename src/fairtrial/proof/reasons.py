"""A finding in words: what decided it, then what it assumes."""

from collections.abc import Iterator

from fairtrial.core.goal import Reason
from fairtrial.proof.finding import ByArm, Effect, Finding, MetricEffect
from fairtrial.proof.terms import Terms

_KEEP = "Keep the baseline."


def reasons(terms: Terms, found: Finding) -> tuple[Reason, ...]:
    """Every reason that applies to `found`."""
    claims = [(found.quality, _quality(terms, found.quality))]
    if found.metric:
        claims.append((found.metric, _metric(terms, found.metric)))
    for name, factor, bounds in terms.guards:
        allowed = (
            f"{factor:g} times the baseline's (runs capped at {bounds[1]:.4g} and {bounds[0]:.4g})"
        )
        effect = found.guardrails[name]
        claims.append(
            (effect, _claim("guardrail", name, effect, f"below {allowed}", f"above {allowed}"))
        )
    claims.sort(key=lambda claim: ("refuted", "open", "proven").index(claim[0].status))
    said = [reason for _, reason in claims]
    if found.verdict == "inconclusive":
        if all(effect.status == "proven" for effect, _ in claims) and found.metric:
            said.insert(0, _uncapped(found.metric))
        else:
            said.append(_outlook(terms, found))
    return (*said, *_gaps(found), *_assumptions(terms, found))


def _quality(terms: Terms, effect: Effect) -> Reason:
    margin = terms.goal.margin
    claim = f"no more than {margin:g} below the baseline's" if margin else "above the baseline's"
    opposite = f"more than {margin:g} below the baseline's" if margin else "below the baseline's"
    return _claim("quality", "quality", effect, claim, opposite)


def _metric(terms: Terms, effect: MetricEffect) -> Reason:
    other = "the ceiling" if terms.goal.ceiling else "the baseline's"
    return _claim("metric", effect.name, effect, f"below {other}", f"above {other}")


def _claim(code: str, name: str, effect: Effect, claim: str, opposite: str) -> Reason:
    if effect.difference is None:
        figures = "no pair of runs has both values"
    else:
        figures = (
            f"{effect.candidate:.4g} against {effect.baseline:.4g}, a change of "
            f"{effect.difference:+.3g} ({100 * effect.level:g}% interval {effect.low:+.3g} to "
            f"{effect.high:+.3g})"
        )
    mean = f"The candidate's mean {name} is"
    if effect.status == "proven":
        return Reason(code=f"{code}_proven", message=f"{mean} proven to be {claim}: {figures}.")
    if effect.status == "refuted":
        message = f"{mean} proven to be {opposite}: {figures}."
        return Reason(code=f"{code}_refuted", message=message, remedy=_KEEP)
    return Reason(code=f"{code}_unproven", message=f"{mean} not proven to be {claim}: {figures}.")


def _uncapped(effect: MetricEffect) -> Reason:
    return Reason(
        code="uncapped_mean_not_lower",
        message=(
            f"Without the caps, the candidate's mean {effect.name} is not lower"
            f"{_uncapped_means(effect)}, once any unknown value is counted against it."
        ),
        remedy="Enforce a limit on the candidate's runs, or keep the baseline.",
    )


def _outlook(terms: Terms, found: Finding) -> Reason:
    noun = "group" if terms.grouped else "task"
    seen = _counted(found.units, f"held-out {noun}")
    if not found.units:
        return Reason(
            code="no_units", message=f"No held-out {noun} has been run.", remedy="Run the proof."
        )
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
    if (metric := found.metric) and metric.unmeasured.total:
        yield Reason(
            code="metric_unknown",
            message=f"Runs have no {metric.name}: {_by_arm(metric.unmeasured)}. {counted}",
            remedy=f"Report {metric.name} for every run." if undecided else "",
        )


def _assumptions(terms: Terms, found: Finding) -> Iterator[Reason]:
    if metric := found.metric:
        arms = zip(
            ("baseline", "candidate"),
            terms.bounds,
            (
                bool(terms.goal.ceiling)
                or (terms.baseline_enforced and not metric.excesses.baseline),
                terms.candidate_enforced and not metric.excesses.candidate,
            ),
            strict=True,
        )
        caps = [f"each {arm} run capped at {bound:.4g}" for arm, bound, held in arms if not held]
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
        if metric.excesses.total:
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
