"""Keeps one question under several ids from counting as several independent tasks.

Near-copies tend to share their result, so a test that takes them one by one is far too sure of
itself. A verdict must therefore also be reached with each set of them in one unit. That can only
withhold a verdict, so a set that is found in error costs power and nothing else.

Unlike a study, a results file need not hold a task's content. Tasks that agree in a language and a
topic are no copies, so they are sought only where a column holds what was asked.
"""

from typing import NamedTuple

import numpy as np

from fairtrial.core.column_names import role_of
from fairtrial.core.goal import Reason
from fairtrial.core.near_copies import near_copies
from fairtrial.core.text import LONGEST
from fairtrial.engine.recorded.pair import RecordedPair
from fairtrial.readers.columns import normalized
from fairtrial.readers.systems import LabelColumn

# These hold what was asked even if the systems differ in them, or only one has the column.
_QUESTION_NAMES = ("question", "input", "prompt", "query", "problem", "instruction")
_FEW_TEXTS = 10  # fewer may be categories or templates,
_MOST_COPIES = 20  # if the average one is repeated more often than this
_SENTENCE_WORDS = 4
_SENTENCE_LENGTH = 15  # characters, for scripts that put no spaces between words


class NearCopies(NamedTuple):
    """The near-copies that stand in different units.

    Attributes:
        sets: The positions of each set's tasks.
        column: The column that holds what was asked.
        unit_names: Each task's unit, with every copy moved into that of the first of its set.
    """

    sets: list[list[int]]
    column: str
    unit_names: list[str]


def find_copies(pair: RecordedPair, fields: dict[str, LabelColumn]) -> NearCopies | None:
    """Finds the near-copies that the units do not keep together, if there are any."""
    if pair.grouped and pair.unit_names == pair.tasks:
        return None  # to group by the id is to say that the tasks are different
    columns = {**_questions_of_one_system(pair), **fields}
    questions = [name for name, values in columns.items() if _holds_questions(name, values)]
    if not questions:
        return None

    has_question = np.any([_is_whole(columns[name]) for name in questions], axis=0)
    positions = np.flatnonzero(has_question).tolist()
    # A study keeps an id where many tasks share their text, since its agent may look the id up.
    # Here that would let the most copies go unseen, and to join too many only withholds a verdict.
    names = [name for name in columns if name in questions or role_of(name) != "id"]
    contents = [{name: columns[name][position] for name in names} for position in positions]
    unit_names = list(pair.unit_names)
    sets = []
    for found in near_copies(contents):
        copies = [positions[index] for index in found]
        if len({unit_names[position] for position in copies}) > 1:
            sets.append(copies)
            # To merge whole groups instead would chain most of them into one.
            for position in copies:
                unit_names[position] = unit_names[copies[0]]
    if not sets:
        return None
    column = max(questions, key=lambda name: (role_of(name) == "wording", name))
    return NearCopies(sets, column, unit_names)


def _questions_of_one_system(pair: RecordedPair) -> dict[str, LabelColumn]:
    columns = {}
    for name in sorted({*pair.baseline.fields, *pair.candidate.fields}):
        if normalized(name) in _QUESTION_NAMES:
            baseline, candidate = pair.field_values(name)
            columns[name] = np.where(baseline != "", baseline, candidate)
    return columns


def _holds_questions(name: str, values: LabelColumn) -> bool:
    texts = set(values.tolist()) - {""}
    if len(texts) < 2 or (len(texts) < _FEW_TEXTS and len(values) > _MOST_COPIES * len(texts)):
        return False
    if normalized(name) in _QUESTION_NAMES:
        return True
    if role_of(name) not in ("wording", "unknown"):
        return False
    return any(isinstance(text, str) and _is_sentence(text) for text in texts)


def _is_sentence(text: str) -> bool:
    is_unspaced_script = len(text) >= _SENTENCE_LENGTH and not text.isascii()
    return is_unspaced_script or text.count(" ") + 1 >= _SENTENCE_WORDS


def _is_whole(values: LabelColumn) -> list[bool]:
    """Whether each has text that was not cut short, as a study's exported runs cut a long input."""
    return [0 < len(text) != LONGEST for text in values]


def copies_reason(pair: RecordedPair, copies: NearCopies, *, lost_verdict: str | None) -> Reason:
    """Reports the copies. `lost_verdict` is the one that does not hold once they are joined."""
    first, second, *_ = (pair.tasks[position] for position in copies.sets[0])
    tasks = sum(map(len, copies.sets))
    where = " in different groups" if pair.grouped else ""
    sets = "one set" if len(copies.sets) == 1 else f"{len(copies.sets):,} sets"
    message = (
        f"{tasks:,} tasks form {sets} of near-copies{where}, such as {first!r:.60} and "
        f"{second!r:.60}."
    )
    if lost_verdict:
        message += f" With each set counted once, the runs do not {lost_verdict}."
    else:
        message += " The intervals count them apart, so they may be too narrow."
    return Reason.of(
        "near_copies",
        message,
        f"Set group_by={copies.column!r} (--group-by), or name another column that the copies "
        "share. If they are different tasks, add the column that tells them apart, or group by "
        "the task's id.",
    )
