"""Wrong passes of a proof whose first units set its caps, as a named candidate's do."""

import numpy as np
import pytest
from own_runner import CHEAPER, Case

from fairtrial.proof.live import LiveProofWithoutCaps
from fairtrial.proof.methods import default_method


class NamedCase(Case):
    limits = None


def passes(draw, seed, *, tasks, margin, alpha):
    """Whether it passes, when stopped as a study would stop it and then assessed."""
    case = NamedCase(
        tasks=tasks,
        goal=CHEAPER.model_copy(update={"margin": margin, "alpha": alpha}),
        margin=margin,
        method=default_method().name,
        bounding_units=max(tasks // 5, 10),
    )
    generator, protocol = np.random.default_rng(seed), case.proposal.protocol
    scheduled = dict(zip(protocol.schedule(), case.runs, strict=True))
    proof, case.runs = LiveProofWithoutCaps(case.proposal, case.candidate), []
    for unit in protocol.held_out:
        outcomes, runs = draw(generator, margin), {}
        for slot in protocol.schedule([unit]):
            quality, cost = outcomes[slot.condition]
            metrics = scheduled[slot].metrics | {"cost_usd": cost}
            runs[slot] = scheduled[slot].model_copy(update={"quality": quality, "metrics": metrics})
        case.runs += runs.values()
        proof.add(unit, runs)
        if proof.decided:
            break
    return case.assess().verdict == "pass"


def half_the_cost(generator, margin):
    cost = generator.lognormal(0, 0.25)
    return {"baseline": (1.0, cost), "candidate": (1.0, cost / 2)}


def quality_at_the_margin(generator, margin):
    return {"baseline": (1.0, 1.0), "candidate": (float(generator.random() >= margin), 0.5)}


def equal_cost(generator, margin):
    baseline, candidate = generator.lognormal(0, 1, 2).tolist()
    return {"baseline": (1.0, baseline), "candidate": (1.0, candidate)}


def equal_cost_by_spikes(generator, margin):
    return {"baseline": (1.0, 1.0), "candidate": (1.0, 5.5 if generator.random() < 0.1 else 0.5)}


SMALL = {"tasks": 40, "margin": 0.2, "alpha": 0.2}


def test_a_real_saving_passes():
    assert all(passes(half_the_cost, seed, **SMALL) for seed in range(3))


@pytest.mark.slow
@pytest.mark.parametrize("draw", [equal_cost, equal_cost_by_spikes])
def test_an_equal_cost_seldom_passes(draw):
    # 6 at the limit, plus 2 standard errors
    assert sum(passes(draw, seed, **SMALL) for seed in range(30)) <= 10
