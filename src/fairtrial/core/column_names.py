"""What the name of a task's column says about its part in the task.

Values alone cannot tell one question under five ids from one question about five accounts. The
column's name can, so this module keeps the usual names. A name that it does not know is "unknown",
and `near_copies.py` then goes by the values.
"""

import re
from functools import lru_cache
from typing import Literal

ColumnRole = Literal["wording", "subject", "unknown", "id", "label", "note", "comment"]

MINOR_ROLES: tuple[ColumnRole, ...] = ("id", "label", "note", "comment")


def _vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


# What is asked.
_WORDING = _vocabulary("""
    q question query prompt instruction input text message request problem task utterance
    sentence
""")
# What it is asked about. Another value here makes another task, even in `account_id`.
_SUBJECT = _vocabulary("""
    account customer client user tenant company org patient order invoice product contract
    doc document passage context article page file path url image audio video table db database
    repo language lang locale persona
""")
_ID = _vocabulary("id uid uuid guid qid pk idx index row key ref no nr serial slug unnamed")
# Nouns that number the rows by themselves, as in `case` or `test_name`.
_NUMBERED = _vocabulary("case test sample example record entry instance")
# What an id may be the id of, if it only numbers the rows.
_ROW = _WORDING | _vocabulary("""
    sample example item record entry line test case instance eval dataset trace span run log
    ticket session conversation original external unique source old new number num
    name thread chat submission annotation import export faq qa exam quiz
""")
_LABEL = _vocabulary("""
    answer label target expected gold golden ideal truth correct solution reference rubric
    rationale explanation
""")
_NOTE = _vocabulary("""
    note remark annotation category tag type kind class difficulty priority weight
    origin split subset fold batch dataset version revision variant copy duplicate
    rep repeat repetition trial attempt epoch author annotator reviewer reviewed verified
    created updated modified added exported timestamp ts meta metadata
""")
# A note beside a question, but the input where there is none, as in moderation or translation.
_COMMENT = _vocabulary("comment source")
# Words that say what a whole name is from its start, as in `expected_output` and `metadata.x`.
_LEADING = _vocabulary("expected gold golden ideal correct created updated reviewed meta metadata")

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@lru_cache(maxsize=4096)
def role_of(column: str) -> ColumnRole:
    """The role of a column. A nested one is named by its path, as in `vars.question`."""
    path = _words(column)
    words = _words(column.rpartition(".")[2])
    if not path:
        return "unknown"
    if words and words[-1] in _WORDING and words[0] not in _LEADING:
        return "wording"
    if not _SUBJECT.isdisjoint(path):
        return "subject"
    if _numbers_rows(words):
        return "id"
    leading_words = [word for word in (path[0], *words[:1]) if word in _LEADING]
    for word in (*words[-1:], *leading_words):
        if word in _LABEL:
            return "label"
        if word in _NOTE:
            return "note"
        if word in _COMMENT:
            return "comment"
    return "unknown"


def names_like(column: str) -> list[str]:
    """The usual one-word names of a column with the same role."""
    usual = {"wording": _WORDING, "id": _ID, "label": _LABEL, "note": _NOTE}
    return sorted(usual.get(role_of(column), _WORDING))


def _numbers_rows(words: list[str]) -> bool:
    """Whether a name is like `id`, `question_id` or `case_number`, and not like `store_id`."""
    if not words or not all(word in _ID or word in _ROW for word in words):
        return False
    if words[-1] in _ID or words[-1] in _NUMBERED:
        return True
    return len(words) > 1 and words[-1] in ("number", "num", "name")


def _words(name: str) -> list[str]:
    """The words of a name in any style of writing, in lower case and without a plural's s."""
    words = [word.lower() for word in _WORD.findall(name)]
    return [word if word.endswith("ss") else word.removesuffix("s") for word in words]
