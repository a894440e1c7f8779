"""The demo's tasks: a half-remembered phrase from a docstring, and the name that it belongs to."""

from fairtrial.core.draws import ALGORITHM, keyed_uniform
from fairtrial.demo.corpus import docstrings, words

_STREAM = (ALGORITHM, "fairtrial/demo", 0, 0)  # not the study's: a seed must not change the tasks
_PHRASE_WORDS = 7
_REACH = 40  # people remember the beginning of a docstring


def lookups() -> list[dict[str, str]]:
    """One look-up for each docstring, the same every time on one version of Python."""
    texts = docstrings()
    draws = keyed_uniform(stream=_STREAM, keys=[(name,) for name in texts]).tolist()
    return [
        {"query": _misremember(name, text, draw), "answer": name}
        for (name, text), draw in zip(texts.items(), draws, strict=True)
    ]


def _misremember(name: str, text: tuple[str, ...], draw: float) -> str:
    """A phrase without the name's own words, and with its two longest words misspelt."""
    start = int(draw * (min(len(text), _REACH) - _PHRASE_WORDS + 1))
    giveaways = words(name.rpartition(".")[2])
    phrase = [word for word in text[start : start + _PHRASE_WORDS] if word not in giveaways]
    longest = sorted(phrase, key=len)[-2:]
    return " ".join(_misspell(word) if word in longest else word for word in phrase)


def _misspell(word: str) -> str:
    """`word` with its middle two letters swapped."""
    middle = len(word) // 2
    return (
        word[: middle - 1] + word[middle] + word[middle - 1] + word[middle + 1 :]
        if middle
        else word
    )
