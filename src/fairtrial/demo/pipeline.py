"""Retrieve, rerank and read: pure steps that take and give JSON, and charge what they read."""

import platform
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

from fairtrial import SeedSource, charge, step
from fairtrial.demo.corpus import docstrings, words
from fairtrial.demo.index import Retriever, index

_DOCSTRINGS = platform.python_version()  # they are this Python's


@step(seed=SeedSource.NONE, version=_DOCSTRINGS)
def retrieve(query: str, retriever: Retriever, top_k: int) -> list[str]:
    """The likeliest names, from an index that knows nothing of word order. It costs no tokens."""
    return index(retriever).top(words(query), top_k)


@step(seed=SeedSource.NONE, version=_DOCSTRINGS)
def rerank(query: str, names: list[str], skim_words: int, keep: int) -> list[str]:
    """The `keep` names whose opening words share the most pairs of neighbours with the query."""
    asked, passages = _prompt(query, names, skim_words)
    pairs = set(pairwise(asked))
    shared = {name: len(pairs.intersection(pairwise(text))) for name, text in passages.items()}
    return sorted(names, key=lambda name: -shared[name])[:keep]


@step(seed=SeedSource.NONE, version=_DOCSTRINGS)
def read(query: str, names: list[str], passage_words: int) -> str:
    """The name whose passage has the most of the query in one place, typing slips forgiven."""
    asked, passages = _prompt(query, names, passage_words)
    places = {_letters(word): place for place, word in enumerate(asked)}
    return max(names, key=lambda name: _aligned(places, passages[name]))


def _prompt(
    query: str, names: list[str], length: int
) -> tuple[list[str], dict[str, tuple[str, ...]]]:
    """The query's words and the first `length` words of each docstring, at a token a word."""
    asked, passages = words(query), {name: docstrings()[name][:length] for name in names}
    charge(tokens=len(asked) + sum(map(len, passages.values())))
    return asked, passages


def _aligned(places: dict[str, int], passage: Sequence[str]) -> int:
    """The longest run of the query's words, in order, with at most one other between two."""
    best = length = 0
    last_at = last_place = -1
    for at, letters in enumerate(map(_letters, passage)):
        if (place := places.get(letters)) is not None:
            length = length + 1 if place > last_place and at - last_at <= 2 else 1
            best, last_at, last_place = max(best, length), at, place
    return best


@cache
def _letters(word: str) -> str:
    return "".join(sorted(word))
