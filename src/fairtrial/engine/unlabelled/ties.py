"""Compares whole outputs, and checks on labelled runs that a tie means an equal score.

That is the one assumption behind a tie. It fails if the scorer looks at anything but the task and
the output, such as a sandbox or its own randomness, or if `same` is too generous.
"""

from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np

from fairtrial.core.errors import InputError
from fairtrial.core.goal import Reason
from fairtrial.core.outcome import Run
from fairtrial.core.text import error_text
from fairtrial.engine.setup import Setup
from fairtrial.execution.comparing import read_output
from fairtrial.execution.streams import for_scorer
from fairtrial.steps.implementations import Implementations
from fairtrial.store import Store
from fairtrial.store.history import History, each_run

_ROUNDING_ERROR = 1e-6
_MOST_OUTPUTS_PER_TASK = 12  # that `same` is tried on, in all their pairs


class OutputComparer:
    """Applies the study's rule for ties to completed runs."""

    def __init__(self, setup: Setup) -> None:
        self._agent = setup.agent
        self._same = setup.inputs.same if setup.inputs else None
        self._implementations = Implementations(setup.code.identity)

    def stored_output(self, run: Run) -> Any:
        assert run.whole_output is not None
        return read_output(run.whole_output, self._implementations, self._agent)

    def is_tie(self, first: Run, second: Run) -> bool:
        if first.whole_output is None or second.whole_output is None:
            return has_equal_text(first, second)
        if first.output_digest == second.output_digest:
            return True
        # Outputs that differ and are stored alike had the difference masked as a secret.
        if self._same is None or first.whole_output == second.whole_output:
            return False
        outputs = for_scorer(self.stored_output(first)), for_scorer(self.stored_output(second))
        shown = f"{outputs[0]!r:.80} and {outputs[1]!r:.80}"
        try:
            answer = self._same(*outputs)
        except Exception as error:
            raise InputError(f"same= raised {error_text(error)} for {shown}. Mend it.") from None
        if not isinstance(answer, bool | np.bool_):
            raise InputError(
                f"same= returned {answer!r:.80} for {shown}, but it must return True or False."
            )
        return bool(answer)


def has_equal_text(first: Run, second: Run) -> bool:
    """Whether runs that kept no whole output had equal ones, as far as their text can show."""
    digest = first.output_text_digest
    if digest is None or digest != second.output_text_digest:
        return False
    lost_its_end = first.is_output_cut and first.output_cut is None
    # A value with no JSON form is stored as "<its type>".
    return not lost_its_end and '"<' not in (first.output or "")


def check_ties(setup: Setup, store: Store, history: History, system: str) -> Reason | None:
    """Why ties cannot be trusted, if any labelled runs of this code show that."""
    by_task: dict[str, dict[object, Run]] = defaultdict(dict)
    for log in history.logs_under(system):
        for run in each_run(store, log.results.items()):
            if run.status == "completed" and run.quality is not None:
                by_task[run.task][run.output_digest, run.output_text_digest, run.quality] = run

    comparer = OutputComparer(setup)
    for runs in by_task.values():
        for (position, first), (_, second) in combinations(enumerate(runs.values()), 2):
            if abs((first.quality or 0) - (second.quality or 0)) <= _ROUNDING_ERROR:
                continue
            may_be_equal = first.output_text_digest == second.output_text_digest
            if (may_be_equal or position < _MOST_OUTPUTS_PER_TASK) and comparer.is_tie(
                first, second
            ):
                return _unsafe(first, second)
    return None


def _quoted(run: Run) -> str:
    if run.output is None and run.output_cut is not None:
        return "(not kept)"
    return f"{run.output!r:.80}"


def _unsafe(first: Run, second: Run) -> Reason:
    scores = f"{first.quality:g} and {second.quality:g}"
    if first.output_digest == second.output_digest or has_equal_text(first, second):
        return Reason.of(
            "ties_unsafe",
            f"On one labelled task, the output {_quoted(first)} scored both {scores}. So the "
            "score does not depend on the output alone, and equal outputs cannot count as a tie.",
            "Have the agent return all that the scorer looks at, and make the scorer "
            "deterministic. Otherwise prove on labelled tasks.",
        )
    return Reason.of(
        "ties_unsafe",
        f"same= joins the outputs {_quoted(first)} and {_quoted(second)}, which scored "
        f"{scores} on one labelled task. As a tie, such a loss would go unseen.",
        "Make same= stricter, or leave it out.",
    )
