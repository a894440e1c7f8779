"""Makes the tasks of several systems pair by what was asked, where their ids would mislead.

Many tools number their samples by position. After a shuffle one id then stands for two questions,
and after a change of data set all of them do. Pairing by id would compare a baseline on hard
questions with a candidate on easy ones.

Ids are kept wherever the content bears them out, because the order of the test is keyed on them.
Otherwise a task is named after its content. A question that only one system has then counts as a
missing run of the other, as any unpaired task does.
"""

import os
import re
from collections import Counter
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from fairtrial.core.address import address
from fairtrial.core.errors import InputError
from fairtrial.readers.columns import normalized
from fairtrial.readers.fields import folded
from fairtrial.readers.systems import SystemRuns
from fairtrial.readers.table import Table

TARGET_MARK = "\x1f"  # in a task's content, between the question and what must match exactly

_QUESTION_NAMES = (  # the surest first
    "question question_text user_input query problem problem_statement task_description "
    "instruction utterance sentence input input_text inputs prompt"
)
_NUMBER = re.compile(r"[\d\s.,]*")
_SAMPLED_ROWS = 200
_FEW_TEXTS = 10  # fewer may be the names of templates
_LEAST_OWN_CHARACTERS = 12  # that the usual question has, without its template

ContentById = dict[str, str]


def content_column(table: Table, roles: Mapping[str, str]) -> str | None:
    """Returns the column that holds what was asked, if there is one."""
    if table.score_names:
        return "content" if "content" in table.columns else None
    names = _QUESTION_NAMES.split()
    # The systems of one file share their ids, and its prompts are often the thing compared.
    if "system" in roles and len(set(map(str, table.columns[roles["system"]]))) > 1:
        names.remove("prompt")
    for name in names:
        for column, cells in table.columns.items():
            # Either part of a nested name may tell, as in `vars.question` and `input.text`.
            if name not in map(normalized, column.split(".")):
                continue
            if column == roles["task"]:
                return column
            if column not in (roles["quality"], roles.get("system")) and _holds_questions(cells):
                return column
    return None


def _holds_questions(cells: list[object]) -> bool:
    texts = set(map(str, cells[:_SAMPLED_ROWS]))
    if all(_NUMBER.fullmatch(text) or text in ("None", "nan") for text in texts):
        return False
    return len(texts) >= _FEW_TEXTS or len(set(map(str, cells))) >= _FEW_TEXTS


def pair_by_content(systems: list[SystemRuns]) -> list[str]:
    """Renames the tasks whose ids do not tell which are the same. Returns notes for the user."""
    known = [system for system in systems if "content" in system.labels]
    contents = [_content_by_id(system) for system in known]
    if all(content == contents[0] for content in contents):
        return []
    contents = [{task: _tidied(text) for task, text in content.items()} for content in contents]
    pairs = list(combinations(contents, 2))
    disputed = {task for first, second in pairs for task in _disputed_ids(first, second)}
    if not disputed and not any(_share_under_other_ids(*pair) for pair in pairs):
        return []
    if disputed and all(_differ_in_template_only(*pair) for pair in pairs):
        return ["The systems' questions differ only in the text around them, so they pair by id."]

    for system, content in zip(known, contents, strict=True):
        _check_shares_a_question(system, content, known, contents)
    ids_of_all = set.intersection(*(set(system.labels["task"]) for system in known))
    kept_ids = ids_of_all - disputed
    for system, content in zip(known, contents, strict=True):
        names = _names_by_content({task: content[task] for task in content.keys() - kept_ids})
        tasks = system.labels["task"]
        system.labels["task"] = np.array([names.get(task, task) for task in tasks], dtype=object)
    cause = "The same questions have different ids"
    if disputed:
        cause = (
            f"{len(disputed):,} ids, such as {min(disputed)!r:.60}, stand for different questions"
        )
    return [
        f"{cause} from one system to another, so tasks were paired by their content. To pair them "
        "by id, give --column content=none."
    ]


def _content_by_id(system: SystemRuns) -> ContentById:
    """Gives each task one text, even if its runs were worded in several ways."""
    content_by_id: ContentById = {}
    for task, text in zip(system.labels["task"], system.labels["content"], strict=True):
        if text and text < content_by_id.setdefault(task, text):
            content_by_id[task] = text
    return content_by_id


def _tidied(content: str) -> str:
    return TARGET_MARK.join(map(folded, content.split(TARGET_MARK)))


def _disputed_ids(first: ContentById, second: ContentById) -> list[str]:
    return [task for task in first.keys() & second.keys() if first[task] != second[task]]


def _share_under_other_ids(first: ContentById, second: ContentById) -> bool:
    only_first = {first[task] for task in first.keys() - second.keys()}
    return any(second[task] in only_first for task in second.keys() - first.keys())


def _differ_in_template_only(first: ContentById, second: ContentById) -> bool:
    """Says whether each id has one question, once each system's own wording around it is gone."""
    if not _disputed_ids(first, second):
        return True
    shared = list(first.keys() & second.keys())
    first_parts, second_parts = (
        [content[task].partition(TARGET_MARK) for task in shared] for content in (first, second)
    )
    if [target for _, _, target in first_parts] != [target for _, _, target in second_parts]:
        return False
    first_cores = _without_template([question for question, _, _ in first_parts])
    second_cores = _without_template([question for question, _, _ in second_parts])
    # If little is left, as of "easy 7" and "hard 7", what was removed was the question itself.
    usual_length = np.median([len(core) for core in first_cores])
    return first_cores == second_cores and bool(usual_length >= _LEAST_OWN_CHARACTERS)


def _without_template(texts: list[str]) -> list[str]:
    """Removes the start and the end that all of the texts have."""
    start = _shared_start(texts)
    rests = [text[start:] for text in texts]
    end = _shared_start([rest[::-1] for rest in rests])
    return [rest[: len(rest) - end] for rest in rests]


def _shared_start(texts: list[str]) -> int:
    return len(os.path.commonprefix(texts))  # noqa: RUF071 (these are no paths)


def _check_shares_a_question(
    system: SystemRuns, content: ContentById, systems: list[SystemRuns], contents: list[ContentById]
) -> None:
    others = [pair for pair in zip(systems, contents, strict=True) if pair[0] is not system]
    questions = set(content.values())
    if any(not questions.isdisjoint(other_content.values()) for _, other_content in others):
        return
    for other, other_content in others:
        if disputed := _disputed_ids(content, other_content):
            task = min(disputed)
            ours, theirs = _where_they_differ(content[task], other_content[task])
            raise InputError(
                f"{system.name!r} and {other.name!r} have no question in common, though they share "
                f"ids: task {task!r:.60} has {ours!r} in one and {theirs!r} in the other. Run both "
                "on the same tasks. If the ids do mean the same tasks, give --column content=none."
            )


def _where_they_differ(first: str, second: str) -> list[str]:
    start = max(_shared_start([first, second]) - 30, 0)
    return [text[start : start + 70].replace(TARGET_MARK, " -> ") for text in (first, second)]


def _names_by_content(content_by_id: ContentById) -> dict[str, str]:
    """Names each task by its content. Those of one content stay apart, in their ids' order."""
    names = {}
    seen: Counter[str] = Counter()
    for task, content in sorted(content_by_id.items()):
        seen[content] += 1
        question, _, _ = content.partition(TARGET_MARK)
        names[task] = f"{question:.50} #{address('sample', [ascii(content), seen[content]])[:12]}"
    return names
