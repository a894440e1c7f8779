import pytest
from faults import faults


@pytest.mark.slow
@pytest.mark.timeout(480)
@pytest.mark.exhaustive
def test_the_short_form_of_the_fault_script(tmp_path):
    assert len([*faults(tmp_path, count=2, commands=2, tasks=200)]) >= 5
