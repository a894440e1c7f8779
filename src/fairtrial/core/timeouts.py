"""Recognises a timeout, whichever library raised it and whatever it was wrapped in."""

from collections.abc import Iterable, Iterator

# By class name, so that no library has to be imported, and a stored error can be recognised too.
_TIMEOUT_CLASSES = frozenset(
    {
        "TimeoutError",  # Python's, and so asyncio's, socket's and aiohttp's; also urllib3's
        "APITimeoutError",  # the OpenAI and Anthropic SDKs
        "TimeoutException",  # httpx and httpcore
        "Timeout",  # requests and LiteLLM
    }
)
_MAX_CAUSES = 20  # a chain of causes can loop


def names_timeout(class_names: Iterable[str]) -> bool:
    """Whether one of these exception classes, named with or without its package, is a timeout."""
    return any(name.rpartition(".")[2] in _TIMEOUT_CLASSES for name in class_names)


def is_timeout(error: BaseException) -> bool:
    return names_timeout(cls.__name__ for cls in type(error).__mro__)


def timeout_behind(error: BaseException) -> BaseException | None:
    """The timeout that `error` is, or was raised from."""
    return next(filter(is_timeout, causes(error)), None)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """`error`, then whatever it was raised from."""
    for _ in range(_MAX_CAUSES):
        if error is None:
            return
        yield error
        error = error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__
