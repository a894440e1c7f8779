"""BM25 (Robertson and Zaragoza, 2009) over the docstrings, for three kinds of term."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np

from fairtrial.demo.corpus import docstrings

Retriever = Literal["words", "prefixes", "trigrams"]

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75


class Index:
    """Ranks the docstrings by the terms that they share with a query, in any order."""

    def __init__(self, retriever: Retriever) -> None:
        self.retriever = retriever
        self.names = list(docstrings())
        counts = [Counter(self._terms(text)) for text in docstrings().values()]
        lengths = np.array([count.total() for count in counts])
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * lengths / lengths.mean())
        places = defaultdict(list)
        for row, count in enumerate(counts):
            for term, times in count.items():
                places[term].append((row, times))
        self.postings = {}
        for term, pairs in places.items():
            rows, frequency = np.array(pairs).T
            rarity = math.log((len(counts) + 1) / (len(rows) + 0.5))
            self.postings[term] = rows, rarity * frequency / (frequency + damping[rows])

    def top(self, query: Sequence[str], count: int) -> list[str]:
        """The names of the best `count` docstrings, best first."""
        scores = np.zeros(len(self.names))
        for term in self._terms(query):
            if term in self.postings:
                rows, weights = self.postings[term]
                scores[rows] += weights
        # Sorting only the best is quicker, and a stable sort settles ties alike on every machine.
        best = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
        return [self.names[row] for row in best[np.argsort(-scores[best], kind="stable")[:count]]]

    def _terms(self, text: Sequence[str]) -> Sequence[str]:
        if self.retriever == "trigrams":
            return [word[i : i + 3] for word in text for i in range(max(len(word) - 2, 1))]
        return [word[:3] for word in text] if self.retriever == "prefixes" else text


@cache
def index(retriever: Retriever) -> Index:
    return Index(retriever)
