"""The benchmark's driver gives the answers that real studies give."""

import pytest
from job_driver import driven
from problems import DATA, problem
from whole_job import really_run, resampled, study_of


@pytest.mark.slow
@pytest.mark.skipif(not DATA.is_dir(), reason="The recorded runs are absent.")
@pytest.mark.parametrize(("name", "seed"), [("openhands", 1), ("swe-sonnet", 0)])
def test_the_driver_agrees_with_a_real_study(tmp_path, name, seed):
    sample = resampled(problem(name), 200, seed)
    study = study_of(sample, seed, tmp_path, most_runs=1000)
    answer = driven(study, sample)
    assert answer.candidate is not None
    assert really_run(study, sample) == answer
