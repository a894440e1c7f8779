"""The state of one call of a step inside a study, which `reuse` and `executing` both work on."""

from typing import Any

from fairtrial.core.address import address
from fairtrial.core.trace import StepRecord
from fairtrial.metering.context import Frame, Occurrence, SeedSource
from fairtrial.metering.meter import SettledCall
from fairtrial.steps.cache import StepCache
from fairtrial.steps.declaration import StepDeclaration
from fairtrial.steps.keying import KeyedCall

NO_VALUE: Any = object()  # None is a result like any other
_KEYED_BY_STREAM = (SeedSource.KEYED, SeedSource.EXECUTOR)


class StepCall:
    """One call of a step from the frame `parent`. Give it to `result_of`, once."""

    def __init__(
        self,
        cache: StepCache,
        step: StepDeclaration,
        parent: Frame,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.cache = cache
        self.step = step
        self.parent = parent
        self.attempt = parent.attempt
        self.args = args
        self.kwargs = kwargs
        self.value = NO_VALUE
        self.holds_claim = False
        self.seconds_saved = 0.0  # by a reuse
        self.timeout = step.timeout(*args) if step.timeout else None
        # Every way out of the call must take it off the parent's clock again.
        self.called_at = parent.read_step_clock(starting=1)
        try:
            self.keyed = KeyedCall(step, args, kwargs, parent, cache.implementations)
        except BaseException:
            parent.read_step_clock(ending=1)
            raise
        self.key = self.keyed.origin.key

    def release_claim(self) -> None:
        """Release it once, although the thread that abandons the attempt may call this too."""
        with self.attempt.lock:
            held = self.holds_claim
            self.holds_claim = False
        if held:
            self.cache.release(self.key)

    def add_to_parent(
        self, calls: list[SettledCall], steps: list[StepRecord], occurrences: list[Occurrence]
    ) -> None:
        parent = self.parent
        parent.calls += calls
        parent.steps += steps
        parent.occurrences += occurrences
        if self.step.seed in _KEYED_BY_STREAM:
            # An external step around this one depends on the stream too, but its key lacks it.
            for frame in parent.stack():
                if frame.seed is SeedSource.EXTERNAL:
                    frame.depends_on_draws = True

    def draws_address(self) -> str:
        """The address of all that determines this run's keyed draws."""
        attempt = self.attempt
        return address("luck", [attempt.stream, attempt.task, attempt.repetition])
