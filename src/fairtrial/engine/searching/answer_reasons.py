"""Tells of a candidate whose texts hold the answers of search tasks.

An expert that reads runs can raise a config's score by writing the answers into its prompt. That
cannot earn a wrong pass, since the proof's tasks were never shown. But search's figures are then
too good, and the user would ship a prompt that quotes their data.
"""

from functools import cached_property

from fairtrial.core.copied_answers import AnswerFinder, leaves
from fairtrial.core.goal import Reason
from fairtrial.core.records.offers import Offered
from fairtrial.core.space import Dump, patch
from fairtrial.core.text import masked
from fairtrial.engine.searching.examples import plain
from fairtrial.engine.setup import Setup
from fairtrial.search.experts.seam import DEMONSTRATED
from fairtrial.store.history import ProofLog, SearchLog


def answers_in_text(setup: Setup, search: SearchLog, proof: ProofLog | None) -> list[Reason]:
    """The reasons about search's pick, and about each other candidate that it gave the proof."""
    if search.stopped is None or search.stopped.best is None:
        return []
    pick = search.stopped.best.config
    configs = {"Search's pick": pick}
    if proof is not None and proof.frozen.search is not None:
        for number, candidate in enumerate(proof.frozen.proposal.candidates, 1):
            if candidate.config != pick:
                configs[f"Candidate {number} of the shortlist"] = candidate.config
    texts = _SearchTexts(setup, search)
    return [reason for name, config in configs.items() for reason in texts.reasons(name, config)]


class _SearchTexts:
    """The texts that a search's configs have changed, against the tasks that it ran."""

    def __init__(self, setup: Setup, search: SearchLog) -> None:
        self._setup = setup
        self._search = search
        self._baseline = search.begun.problem.baseline
        self._original = "\n".join(text for _, text in leaves(self._baseline))
        self._varied = {dimension.path for dimension in setup.space.dimensions}

    def reasons(self, name: str, config: Dump) -> list[Reason]:
        copied = self._copied(config)
        in_examples = self._placed_as_examples(config, set(copied)) if copied else set()
        shown = {task: answer for task, answer in copied.items() if task in in_examples}
        others = {task: answer for task, answer in copied.items() if task not in in_examples}
        reasons = []
        if shown:
            message = (
                f"{name} has worked examples, which hold {_answers(shown)}. That is their purpose, "
                "but it inflates search's figures on those tasks."
            )
            reasons.append(_reason(message))
        if others:
            message = (
                f"{name} has new text that contains {_answers(others)}. That may inflate search's "
                "figures, and a copied answer does not help on other tasks, so read the text "
                "before you adopt it."
            )
            reasons.append(_reason(message))
        return reasons

    @cached_property
    def _finder(self) -> AnswerFinder:
        legs = (leg for decided in self._search.rounds for leg in decided.legs)
        reached = set(self._search.begun.tasks[: max((stop for *_, stop in legs), default=0)])
        tasks = self._setup.tasks.search
        return AnswerFinder({task.id: plain(task.content) for task in tasks if task.id in reached})

    def _copied(self, config: Dump) -> dict[str, str]:
        values = list(leaves(config))
        # A number or a one-word choice, such as a model's name, is a setting and not a text.
        texts = [text for path, text in values if path not in self._varied or " " in text]
        unchanged = {text for _, text in leaves(self._baseline)}
        if unchanged.issuperset(texts):
            return {}
        return self._finder.copied("\n".join(texts), original=self._original)

    def _placed_as_examples(self, config: Dump, tasks: set[str]) -> set[str]:
        """Those of `tasks` that first came into the config's ancestry as a worked example."""
        suggestions = self._suggestions()
        placed_by: dict[str, str | None] = {}  # by task, the role of the earliest that holds it
        id = next((id for id, found in self._search.configs.items() if found == config), None)
        while tasks and id in suggestions:
            offered = suggestions.pop(id)
            tasks = tasks & self._copied(patch(self._baseline, offered.changes)).keys()
            placed_by |= dict.fromkeys(tasks, offered.role)
            id = offered.parent
        return {task for task, role in placed_by.items() if role == DEMONSTRATED}

    def _suggestions(self) -> dict[str, Offered]:
        """The first suggestion of each config, by its id."""
        suggestions: dict[str, Offered] = {}
        for decided in self._search.rounds:
            for advice in decided.offer.advice if decided.offer else ():
                for offered in advice.offered:
                    suggestions.setdefault(offered.id, offered)
        return suggestions


def _answers(by_task: dict[str, str]) -> str:
    example = masked(max(by_task.values(), key=len))
    quoted = repr(example if len(example) <= 60 else f"{example[:59]}…")
    if len(by_task) == 1:
        return f"the expected answer of a search task ({quoted})"
    return f"the expected answers of {len(by_task):,} search tasks (such as {quoted})"


def _reason(message: str) -> Reason:
    return Reason(
        code="search_answers_in_text",
        message=f"{message} No expert saw a held-out task, so a proof is not affected.",
    )
