"""One call of a step inside a study: its reuse, or its execution.

The invariant is that a run cannot tell the two apart, except in what it pays. Otherwise a config
would look better or worse for having come second. So:

- An execution returns its result read back from the stored form, exactly as a reuse does.
- An entry keeps the step's metered calls and its duration, and a reuse replays them into the run's
  meter. If the run's limits would deny one of them, the function executes and meets the denial.
- A result is not stored if a limit, an outage or a fault may have shaped it.
- A failure is not stored either, except that the two arms of a proof share their failures where
  they share their successes. The later arm would otherwise get a second chance.
- A proof also stores its timeouts, so that a try which follows an outage meets them again. For the
  same reason, a reply is not given to a client that would not have waited for it.

Some of what a result depends on is known only once the step has executed: whether it made keyed
draws, which occurrences of other steps it used, and which files and variables it read. The entry
records these. A run that the entry does not fit hashes the mismatch into the key and looks again,
so that such variants form a chain behind the first key, each stored and reused like any other.

See `keying` for the first key, and `cache` for how workers avoid executing one step twice.
"""

import asyncio
import inspect
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, Literal

import numpy as np

from fairtrial.core.address import address
from fairtrial.core.budget import exact
from fairtrial.core.errors import FairtrialError, Retry
from fairtrial.core.loop import finished
from fairtrial.core.outcome import COST, Outcome
from fairtrial.core.signals import is_death_by_stop_signal
from fairtrial.core.timeouts import is_timeout, timeout_behind
from fairtrial.core.trace import StepRecord
from fairtrial.metering.context import FRAME, Frame, Occurrence, SeedSource, StoredWork
from fairtrial.metering.meter import SettledCall
from fairtrial.metering.reservation import end_for_budget
from fairtrial.reads import recording
from fairtrial.steps.cache import StepCache
from fairtrial.steps.codec import STORABLE_KINDS, Unstorable
from fairtrial.steps.declaration import RNG_PARAMETER, StepDeclaration
from fairtrial.steps.entry import StepEntry
from fairtrial.steps.keying import KeyedCall

_NO_VALUE: Any = object()  # None is a result like any other
_KEYED_BY_STREAM = (SeedSource.KEYED, SeedSource.EXECUTOR)
_SHORTEST_SLEEP = 0.001  # seconds


class StepCall:
    """One call of a step from the frame `parent`. Call `result` or `result_async`, once."""

    def __init__(
        self,
        cache: StepCache,
        step: StepDeclaration,
        parent: Frame,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self._cache = cache
        self._step = step
        self._parent = parent
        self._attempt = parent.attempt
        self._args = args
        self._kwargs = kwargs
        self._value = _NO_VALUE
        self._holds_claim = False
        self._seconds_saved = 0.0  # by a reuse
        self._timeout = step.timeout(*args) if step.timeout else None
        # Every way out of the call must take it off the parent's clock again.
        self._called_at = parent.read_step_clock(starting=1)
        try:
            self._keyed = KeyedCall(step, args, kwargs, parent, cache.implementations)
        except BaseException:
            parent.read_step_clock(ending=1)
            raise
        self._key = self._keyed.origin.key

    def result(self) -> Any:
        try:
            while (other_claim := self._look_up()) is not None:
                self._attempt.awaited_claims.append(other_claim)
                other_claim.result()
                self._attempt.awaited_claims.remove(other_claim)
        except BaseException:
            self._parent.read_step_clock(ending=1)
            raise
        if self._value is _NO_VALUE:
            with self._executing():
                self._value = self._step.function(*self._args, **self._kwargs)
        return self._return_or_raise()

    async def result_async(self) -> Any:
        try:
            while (other_claim := self._look_up()) is not None:
                if not await finished(other_claim):
                    break  # executing the step a second time is better than a deadlock
        except BaseException:
            self._parent.read_step_clock(ending=1)
            raise
        if self._value is _NO_VALUE:
            with self._executing():
                self._value = await self._step.function(*self._args, **self._kwargs)
        elif self._keyed.shared_by_both_arms or self._cache.takes_recorded_time:
            await self._take_as_long_as_execution()
        return self._return_or_raise()

    async def _take_as_long_as_execution(self) -> None:
        """Wait, so that a timeout that the agent has put around the call fires in this arm too."""
        parent = self._parent
        began = parent.read_step_clock(starting=1)
        try:
            ends = began + self._seconds_saved
            while (remaining := ends - parent.read_step_clock()) > _SHORTEST_SLEEP:
                await asyncio.sleep(remaining)
        finally:
            parent.skipped_seconds -= parent.read_step_clock(ending=1) - began

    def _return_or_raise(self) -> Any:
        if isinstance(self._value, BaseException):  # the other arm of a proof met it
            raise self._value
        return self._value

    # Reuse

    def _look_up(self) -> Future[None] | None:
        """Reuse a stored result if possible, or return another worker's claim to wait for.

        After None, either `_value` is set or the step has to be executed.
        """
        self._attempt.end_if_abandoned()
        if self._cache.replays:
            entry = self._cache.recorded(self._keyed, self._attempt.role)
            mismatch = self._reuse(entry)
            if self._value is _NO_VALUE:
                self._cache.does_not_fit(entry, mismatch)
            return None
        if self._cache.resume == "forbid":
            return None
        while True:
            try:
                answer = self._cache.claim(self._key)
            except FairtrialError as error:
                self._attempt.fail(error)
            if answer is None:
                self._holds_claim = True
                return None
            if isinstance(answer, Future):
                if any(frame.key == self._key for frame in self._parent.stack()):
                    return None  # the claim is an enclosing call's, which waits for this one
                return answer
            mismatch = self._reuse(answer)
            if mismatch is None:
                return None
            self._key = address("step", [self._key, mismatch])

    def _reuse(self, entry: StepEntry) -> str | list[Occurrence] | None:
        """Take the result from `entry`, unless the run's limits would deny one of its calls.

        If the entry does not fit this run, returns what sets the run apart. That is hashed into a
        stored key, so its form must not change.
        """
        attempt = self._attempt
        depends_on_draws = entry.draws_address is not None
        if depends_on_draws and entry.draws_address != self._draws_address():
            return self._draws_address()
        if not self._fits_timeout(entry):
            return f"timeout {self._timeout}"
        if entry.reads and (changed := self._changed_reads(entry.reads)):
            return changed
        if entry.failed and entry.key in attempt.failures_to_retry:
            return None
        if self._step.reprice is not None:
            entry = self._step.reprice(entry, *self._args)
        implementations = self._cache.implementations
        try:
            if entry.failed:
                value = implementations.decode_failure(entry, self._keyed.identity)
            else:
                value = implementations.decode(entry.value, self._keyed.identity)
        except Unstorable as error:
            return f"no class {error.value}"

        with attempt.lock:
            # The run must not be given one sample twice, once directly and once inside this step.
            used_already = [
                (digest, count)
                for digest, count in entry.occurrences
                if count in attempt.occurrences.get(digest, ())
            ]
            if used_already:
                return used_already
            if not attempt.meter.replay(entry.calls, entry.seconds):
                return None
            for digest, count in entry.occurrences:
                attempt.occurrences.setdefault(digest, set()).add(count)

        self._value = value
        look_up_seconds = self._parent.read_step_clock(ending=1) - self._called_at
        self._seconds_saved = entry.seconds - look_up_seconds
        self._parent.skipped_seconds += self._seconds_saved
        self._parent.stored.append(StoredWork(entry.key, entry.calls, entry.seconds))
        self._add_to_parent(entry.calls, entry.steps, entry.occurrences)
        if entry.unmetered is not None:
            line = f"{entry.unmetered.line}, in a stored result of the step {self._step.name}"
            self._parent.note_unmetered(entry.unmetered._replace(line=line))
        if entry.reads and (reading := recording.current()) is not None:
            reading.add_step(entry.reads)
        if depends_on_draws:
            for frame in self._parent.stack():
                frame.depends_on_draws = True
        return None

    def _changed_reads(self, reads: dict[str, str]) -> str | None:
        """The address of what the step would read today, if that is not what it read then."""
        if self._cache.inputs is None or self._cache.replays:
            return None
        differences = self._cache.inputs.differences(reads.items())
        if not differences:
            return None
        return address("reads", [(difference.key, difference.now) for difference in differences])

    def _fits_timeout(self, entry: StepEntry) -> bool:
        """Whether a model call would have ended the same way under this client's timeout."""
        if self._timeout is None or entry.timeout in (None, self._timeout):
            return True
        # Taking only the quick replies, and asking again for the rest, would be a second chance.
        if self._attempt.scope is not None:
            return False
        return entry.seconds <= self._timeout

    # Execution

    @contextmanager
    def _executing(self) -> Iterator[None]:
        """Surrounds the call of the function, sync or async, which must set `_value`."""
        step = self._step
        parent = self._parent
        frame = Frame(self._attempt, parent, name=step.name, seed=step.seed, key=self._key)
        began = parent.read_step_clock()
        token = FRAME.set(frame)
        text = None
        failed = True
        try:
            if self._cache.resume == "require":
                self._attempt.fail(self._cache.missed(f"the step {step.name} on these arguments"))
            if step.seed is SeedSource.EXECUTOR:
                self._kwargs = self._kwargs | {RNG_PARAMETER: self._generator()}
            # A model call depends on its request alone, which is in its key.
            inputs = None if step.is_model_call else self._cache.inputs
            with (
                self._attempt.if_abandoned(self._release_claim),
                recording.recording(inputs, frame.reads, step.qualified_name),
            ):
                self._attempt.end_if_abandoned()
                yield
            self._keyed.check_arguments_unchanged()
            self._charge_returned_cost(frame)
            text = self._round_trip_result()
            failed = False
        except Exception as error:
            text = self._failure_to_share(error)
            raise
        finally:
            FRAME.reset(token)
            ended = parent.read_step_clock(ending=1)
            # Keying, and waiting for another worker, are no part of the agent's latency.
            look_up_seconds = began - self._called_at
            parent.skipped_seconds += frame.skipped_seconds - look_up_seconds
            try:
                self._record(frame, text, ended - began + frame.skipped_seconds, failed=failed)
            finally:
                self._release_claim()

    def _release_claim(self) -> None:
        """Release it once, although the thread that abandons the attempt may call this too."""
        with self._attempt.lock:
            held = self._holds_claim
            self._holds_claim = False
        if held:
            self._cache.release(self._key)

    def _generator(self) -> np.random.Generator:
        """A generator that gives the same numbers on every platform and in both arms of a proof."""
        portable_key = self._keyed.origin._replace(platform=None, scope=[]).key
        return np.random.default_rng(int(portable_key, 16))

    def _charge_returned_cost(self, frame: Frame) -> None:
        """Charge the step the cost in an `Outcome` that it returns, or a reuse would be spend."""
        if isinstance(self._value, Outcome) and self._attempt.role == "agent":
            uncharged = exact(self._value.reported().get(COST, 0.0)) - _cost_of(frame.calls)
            if uncharged > 0:
                call, _ = self._attempt.meter.charge({COST: float(uncharged)})
                frame.calls.append(call)
                if not self._attempt.reserve_budget(force=True):
                    end_for_budget(frame)

    def _round_trip_result(self) -> str:
        """Return the result's stored text, and replace the result with that text read back."""
        implementations = self._cache.implementations
        try:
            text = implementations.results.text(self._value)
            self._value = implementations.decode(text, self._keyed.identity)
        except Unstorable as error:
            remedy = f"Return {STORABLE_KINDS}; or make a step of only the costly part."
            if inspect.iscoroutine(error.value):
                error.value.close()  # or Python warns that it was never awaited
                remedy = "Put @ft.step directly on the `async def`, or await the value in one."
            self._keyed.refuse(f"returned {error.description}, which cannot be stored. {remedy}")
        return text

    def _failure_to_share(self, error: Exception) -> str | None:
        """The stored text of an error that a proof's other arm or next try must meet, or None."""
        attempt = self._attempt
        if attempt.scope is None or self._step.seed is not SeedSource.EXTERNAL:
            return None
        if is_death_by_stop_signal(error):  # the run is made again, and must not meet it then
            return None
        shares_errors = self._keyed.shared_by_both_arms and not self._step.is_model_call
        outage = attempt.find_outage(error) if attempt.find_outage else None
        if outage is not None and not is_timeout(outage):
            # The whole run is attempted again, even if the agent catches this.
            if shares_errors and attempt.outage is None:
                attempt.outage = error if isinstance(error, Retry) else Retry(repr(error))
            return None
        if not shares_errors and timeout_behind(error) is None:
            return None
        return self._cache.implementations.encode_failure(self._key, error)

    def _record(self, frame: Frame, text: str | None, seconds: float, *, failed: bool) -> None:
        """Add an execution to the caller's frame, and store it if other runs may reuse it."""
        if not self._is_reusable(frame):
            text = None
        state: Literal["failed", "ran", "unstored"] = "unstored"
        if failed:
            state = "failed"
        elif text is not None and self._holds_claim:
            state = "ran"
        steps = _step_records(frame, state)
        stored = frame.stored
        # Under resume='forbid' nothing is claimed, but later commands may reuse the result.
        if text is not None and (self._holds_claim or self._cache.resume == "forbid"):
            entry = StepEntry(
                key=self._key,
                origin=self._keyed.origin,
                arguments=self._keyed.argument_digests(),
                value=text,
                seconds=round(max(seconds, 0), 6),
                calls=list(frame.calls),
                steps=_as_reused(steps, failed=failed),
                occurrences=list(frame.occurrences),
                draws_address=self._draws_address() if frame.depends_on_draws else None,
                timeout=self._timeout,
                request=self._keyed.request_text(),
                unmetered=frame.unmetered,
                reads=frame.reads,
            )
            self._cache.put(entry, self._keyed.identity.parts)
            if self._holds_claim:
                stored = [StoredWork(entry.key, entry.calls, entry.seconds)]
        self._parent.stored += stored
        self._add_to_parent(frame.calls, steps, frame.occurrences)

    def _is_reusable(self, frame: Frame) -> bool:
        if frame.limit_reached:
            return False
        # The user's code may have caught a fault or an outage, and returned a fallback. A single
        # model call catches nothing, so its reply is good whatever else the run has met.
        troubled = self._attempt.fault is not None or self._attempt.outage is not None
        return self._step.is_model_call or not troubled

    # Both

    def _add_to_parent(
        self, calls: list[SettledCall], steps: list[StepRecord], occurrences: list[Occurrence]
    ) -> None:
        parent = self._parent
        parent.calls += calls
        parent.steps += steps
        parent.occurrences += occurrences
        if self._step.seed in _KEYED_BY_STREAM:
            # An external step around this one depends on the stream too, but its key lacks it.
            for frame in parent.stack():
                if frame.seed is SeedSource.EXTERNAL:
                    frame.depends_on_draws = True

    def _draws_address(self) -> str:
        """The address of all that determines this run's keyed draws."""
        attempt = self._attempt
        return address("luck", [attempt.stream, attempt.task, attempt.repetition])


def _step_records(frame: Frame, state: Literal["failed", "ran", "unstored"]) -> list[StepRecord]:
    """The record of an executed step, followed by those of the steps inside it."""
    inner_steps = []
    for inner in frame.steps:
        own_usd = inner.own_usd
        if state == "ran" and inner.state not in ("ran", "reused"):
            own_usd = 0.0  # it has no entry, so its cost is stored as the outer step's own
        inner_steps.append(inner._replace(depth=inner.depth + 1, own_usd=own_usd))
    cost = _cost_of(frame.calls)
    own_cost = cost - sum(exact(inner.own_usd) for inner in inner_steps)
    record = StepRecord(
        name=frame.name,
        key=frame.key,
        seed=frame.seed.value,
        depth=0,
        state=state,
        cost_usd=float(cost),
        own_usd=float(own_cost),
    )
    return [record, *inner_steps]


def _as_reused(steps: list[StepRecord], *, failed: bool) -> list[StepRecord]:
    """The records as a run that reuses the step shows them. A shared failure stays a failure."""
    records = []
    for step in steps:
        if failed and step.state != "ran":
            records.append(step)
        else:
            records.append(step._replace(state="reused"))
    return records


def _cost_of(calls: list[SettledCall]) -> Decimal:
    return sum((exact(call.usage.get(COST, 0.0)) for call in calls), Decimal(0))
