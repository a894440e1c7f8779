"""The forecasts that a freeze registers."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fairtrial.proof.forecasting import Forecaster


def errors_and_coverage(change_of, known):
    """The mean error, that of always forecasting the median, and the intervals' coverage."""
    figures = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        lengths = rng.lognormal(5, 0.6, known + 200).astype(int)
        changes = change_of(lengths, rng)
        contents = {str(n): {"id": n % 7, "text": "x" * length} for n, length in enumerate(lengths)}
        forecaster = Forecaster(contents, list(contents)[known:])
        forecasts = forecaster.forecasts("cost_usd", dict(zip(contents, changes[:known])))  # noqa: B905
        median, low, high = np.array([forecast[2:] for forecast in forecasts]).T
        true = changes[known:]
        plain = np.abs(true - np.median(changes[:known])).mean()
        figures.append(
            (np.abs(true - median).mean(), plain, ((low <= true) & (true <= high)).mean())
        )
    return np.mean(figures, axis=0)


@pytest.mark.parametrize("known", [30, 300])
def test_a_change_that_follows_the_tasks_size_is_learnt_however_small(known):
    error, plain, coverage = errors_and_coverage(
        lambda lengths, rng: -1e-9 * lengths * rng.lognormal(0, 0.2, len(lengths)), known
    )
    assert error < 0.7 * plain
    assert coverage > 0.83


def test_noise_is_not_learnt():
    error, plain, coverage = errors_and_coverage(
        lambda lengths, rng: rng.normal(size=len(lengths)), 100
    )
    assert error < 1.02 * plain
    assert coverage == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
def test_a_freeze_loads_no_library_of_trees(tmp_path):
    script = (
        "import sys, simulated\n"
        "from fairtrial.search import Shortlist\n"
        "experts = [Shortlist([simulated.Config(model='medium')])]\n"
        "assert simulated.study(sys.argv[1], experts=experts).run().finding\n"
        "assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=Path(__file__).parent)
