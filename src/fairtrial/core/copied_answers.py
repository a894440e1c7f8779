"""Finds the tasks whose expected answer a text contains.

A task's answers are the values of its columns that are named like a label (see `column_names`), or
the last item of a task that is a pair. Texts are compared as whole words, without case or
punctuation.

A prompt may well hold "B", "42" or the name of every class without having copied anything. So an
answer counts on its own only if it is distinctive: it is long enough, it is not a stock reply, few
other tasks mention it, and its column is not a set of classes. Any other answer counts only where
the text also has the task's question.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fairtrial.core.column_names import role_of

# Scripts without spaces between words are compared by character.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_OTHER_ANSWER_NAMES = ("a", "y", "output", "outputs", "response", "completion")
_STOCK_REPLIES = frozenset(
    """
    false unknown neither other correct incorrect positive negative neutral answer unanswerable
    three seven eight eleven twelve first second third
    """.split()  # noqa: SIM905
)
_LEAST_ANSWER_BYTES = 5
_LEAST_QUESTION_BYTES = 12
_MOST_OTHER_MENTIONS = 2  # of an answer of one word, by other tasks
_LEAST_UNIQUE_SHARE = 0.7  # of a column's values; with fewer, they are classes


class _Answer(NamedTuple):
    column: str
    text: str  # as the task has it
    words: str


class AnswerFinder:
    """Knows the answers of some tasks, which are given by id as JSON values."""

    def __init__(self, tasks: Mapping[str, Any]) -> None:
        self._answers: dict[str, list[_Answer]] = defaultdict(list)
        self._inputs: dict[str, list[str]] = defaultdict(list)  # the words of its other values
        self._questions: dict[str, list[str]] = defaultdict(list)
        for task, content in tasks.items():
            if isinstance(content, list) and len(content) == 2:
                content = {"question": content[0], "answer": content[1]}
            for column, text in leaves(content):
                self._add(task, column, text)
        self._classes = self._columns_of_classes()
        # A question that several tasks share is an instruction, and says nothing of one task.
        askers = Counter(words for asked in self._questions.values() for words in set(asked))
        for asked in self._questions.values():
            asked[:] = [words for words in asked if askers[words] == 1]

    def copied(self, text: str, *, original: str) -> dict[str, str]:
        """By task, an answer that `text` holds and that it does not owe to `original`."""
        words, original_words = _words(text), _words(original)

        def is_new(part: str) -> bool:
            return part in words and part not in original_words

        found: dict[str, str] = {}
        for task, answers in self._answers.items():
            has_question = any(map(is_new, self._questions[task]))
            for answer in answers:
                is_beside_question = has_question and answer.words in words
                if is_beside_question or (
                    is_new(answer.words) and self._is_distinctive(task, answer)
                ):
                    found.setdefault(task, answer.text)
        return found

    def _add(self, task: str, column: str, text: str) -> None:
        words = _words(text)
        if words.isspace():
            return
        role = role_of(column)
        if role == "label" or column.rpartition(".")[2].lower() in _OTHER_ANSWER_NAMES:
            self._answers[task].append(_Answer(column, text, words))
            return
        self._inputs[task].append(words)
        if role == "wording" and _length(words) >= _LEAST_QUESTION_BYTES:
            self._questions[task].append(words)

    def _columns_of_classes(self) -> set[str]:
        values: dict[str, Counter[str]] = defaultdict(Counter)
        for answers in self._answers.values():
            for column, words in {(answer.column, answer.words) for answer in answers}:
                if not _is_stock(words):
                    values[column][words] += 1
        return {
            column
            for column, counts in values.items()
            if list(counts.values()).count(1) < _LEAST_UNIQUE_SHARE * counts.total()
        }

    def _is_distinctive(self, task: str, answer: _Answer) -> bool:
        if answer.column in self._classes or _is_stock(answer.words):
            return False
        if len(answer.words.split()) > 1:
            return True
        mentions = sum(
            any(answer.words in words for words in inputs)
            for other, inputs in self._inputs.items()
            if other != task
        )
        return mentions <= _MOST_OTHER_MENTIONS


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each text or number in a JSON value, with its dotted path. A list's items share one path."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves(item, f"{path}.{name}" if path else name)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, path)
    elif value is not None:
        yield path, str(value)


def _words(text: str) -> str:
    """With a space around each word, so that `in` matches whole words only."""
    return f" {' '.join(_WORD.findall(text.casefold()))} "


def _length(words: str) -> int:
    return len(words.replace(" ", "").encode())


def _is_stock(words: str) -> bool:
    return _length(words) < _LEAST_ANSWER_BYTES or words.strip() in _STOCK_REPLIES
