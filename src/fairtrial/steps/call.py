"""One call of a step inside a study: its key, then its reuse or its execution."""

import inspect
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from decimal import Decimal
from itertools import count
from typing import Any, NoReturn

import numpy as np

from fairtrial.core.address import address, address_of_text
from fairtrial.core.budget import exact
from fairtrial.core.errors import FairtrialError, InputError, Retry
from fairtrial.core.loop import finished
from fairtrial.core.outcome import COST, Outcome
from fairtrial.core.trace import StepRecord
from fairtrial.metering.context import FRAME, Frame, SeedSource
from fairtrial.steps.cache import StepCache
from fairtrial.steps.codec import Unstorable
from fairtrial.steps.declaration import RNG, Step
from fairtrial.steps.entry import StepEntry
from fairtrial.steps.keys import PLATFORM_PART, Origin, fingerprint

# A step may call only those whose randomness its own key covers.
_REACH = {"none": 0, "param": 0, "keyed": 1, "executor": 2, "external": 3}
_KINDS = "JSON values, tuples, sets, bytes, NumPy arrays, dataclasses and pydantic models"
_NOTHING: Any = object()


class StepCall:
    def __init__(
        self,
        step_cache: StepCache,
        step: Step,
        parent: Frame,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self._shelf, self._step, self._parent = step_cache, step, parent
        self._attempt = parent.attempt
        self._args, self._kwargs = args, kwargs
        self._value = _NOTHING
        self._claimed = False
        self._began = parent.clock(+1)
        try:
            self._origin = self._find_origin()
        except BaseException:
            parent.clock(-1)
            raise
        self._key = self._origin.key

    def result(self) -> Any:
        try:
            while (other := self._look()) is not None:
                other.result()
        except BaseException:
            self._parent.clock(-1)
            raise
        if self._value is _NOTHING:
            with self._executing():
                self._value = self._step.function(*self._args, **self._kwargs)
        return self._outcome()

    async def awaited(self) -> Any:
        try:
            while (other := self._look()) is not None and await finished(other):
                pass
        except BaseException:
            self._parent.clock(-1)
            raise
        if self._value is _NOTHING:
            with self._executing():
                self._value = await self._step.function(*self._args, **self._kwargs)
        return self._outcome()

    def _outcome(self) -> Any:
        if isinstance(self._value, BaseException):  # which the other arm of a proof met
            raise self._value
        return self._value

    def _find_origin(self) -> Origin:
        step, parent, attempt = self._step, self._parent, self._attempt
        seed = step.seed.value
        if _REACH[seed] > _REACH[parent.seed.value]:
            self._refuse(
                f"has seed={step.seed.name}, and is called from the step {parent.name}, whose "
                f"seed={parent.seed.name} lets its result be shared more widely. Declare the same "
                "seed on both, or call it outside and pass its result in."
            )
        arguments = step.arguments(self._args, self._kwargs)
        owner = arguments.pop(step.owner, None) if step.owner else None
        try:
            self._identity = self._shelf.implementations.of(
                step.wrapper, owner, local=step.made_in_run
            )
        except FairtrialError as error:
            attempt.fail(error)
        self._arguments = arguments
        self._texts = {name: self._argument(name, value) for name, value in arguments.items()}
        if self._identity.ambient:
            self._texts |= self._shelf.implementations.ambient(self._identity)
        digest = address_of_text("arguments", "\n".join(map("=".join, self._texts.items())))
        randomness: list[object] = [attempt.stream] if seed in ("keyed", "executor") else []
        if seed in ("external", "executor"):
            call = f"{self._identity.address[:16]}{digest[:32]}"
            with attempt.lock:
                used = attempt.taken.setdefault(call, set())
                used.add(number := next(n for n in count(1) if n not in used))
            parent.taken.append((call, number))
            randomness += (attempt.task, attempt.repetition, attempt.role, number)
        platform = fingerprint() if PLATFORM_PART in self._identity.parts else None
        implementation = self._identity.address
        return Origin(step.name, seed, implementation, digest, platform, randomness, self._scope())

    def _argument(self, name: str, value: object) -> str:
        try:
            return self._shelf.implementations.arguments.text(value)
        except Unstorable as error:
            self._refuse(
                f"is given {_named(error.value)} in its argument {name}, which has no content to "
                f"make a key from. Pass {_KINDS}; or, if it has no bearing on the result, declare "
                f"ignore=[{name!r}]."
            )

    def _scope(self) -> list[object]:
        attempt, step = self._attempt, self._step
        if (scope := attempt.scope) is None:
            return []
        if scope.shares == "nothing":
            return [scope.proposal, scope.arm, attempt.task, attempt.repetition]
        if step.seed is not SeedSource.EXTERNAL:
            return []
        shared = scope.shares == "steps" or step.reprice is not None
        return [scope.proposal] if shared else [scope.proposal, scope.arm]

    def _look(self) -> Future[None] | None:
        """Reuse the result, or decide to execute; or return what to wait for first."""
        while self._shelf.resume != "forbid":
            try:
                found = self._shelf.claim(self._key)
            except FairtrialError as error:
                self._attempt.fail(error)
            if found is None:
                self._claimed = True
            elif isinstance(found, Future):
                # Waiting for an enclosing call with the same key would never end.
                if all(frame.key != self._key for frame in self._parent.outwards()):
                    return found
            elif (difference := self._reuse(found)) is not None:
                self._key = address("step", [self._key, difference])
                continue
            break
        return None

    def _reuse(self, entry: StepEntry) -> object:
        """Use `entry` if the limits allow. If it is for another situation, say what this one is."""
        attempt, parent = self._attempt, self._parent
        if entry.luck is not None and entry.luck != self._luck():
            return self._luck()
        if self._step.reprice is not None:
            entry = self._step.reprice(self._args, entry)
        try:
            if entry.steps[0].state == "failed":
                value = self._shelf.implementations.failure(entry, self._identity)
            else:
                value = self._shelf.implementations.decode(entry.value, self._identity)
        except Unstorable as error:
            return f"no class {error.value}"
        with attempt.lock:
            # An outside call inside it must not be one that this run has had already.
            if had := [each for each in entry.taken if each[1] in attempt.taken.get(each[0], ())]:
                return had
            if not attempt.meter.replay(entry.calls, entry.seconds):
                return None
            for call, number in entry.taken:
                attempt.taken.setdefault(call, set()).add(number)
        self._value = value
        parent.skipped_seconds += entry.seconds - (parent.clock(-1) - self._began)
        self._report(entry.calls, entry.steps, entry.taken, drew=entry.luck is not None)
        return None

    @contextmanager
    def _executing(self) -> Iterator[None]:
        step, parent, attempt = self._step, self._parent, self._attempt
        frame = Frame(attempt, parent, step.name, step.seed, self._key)
        began, token = parent.clock(0), FRAME.set(frame)
        text, failed = None, True
        try:
            if self._shelf.resume == "require":
                attempt.fail(self._shelf.missed(f"the step {step.name} on these arguments"))
            if step.seed is SeedSource.EXECUTOR:
                portable = self._origin._replace(platform=None, scope=[])
                self._kwargs = self._kwargs | {RNG: np.random.default_rng(int(portable.key, 16))}
            yield
            self._check_arguments()
            self._charge_outcome(frame)
            text, failed = self._stored_form(), False
        except Exception as error:
            text = self._shared_failure(error)
            raise
        finally:
            FRAME.reset(token)
            ended = parent.clock(-1)
            parent.skipped_seconds += frame.skipped_seconds - (began - self._began)
            try:
                self._record(frame, text, ended - began + frame.skipped_seconds, failed=failed)
            finally:
                if self._claimed:
                    self._shelf.release(self._key)

    def _check_arguments(self) -> None:
        for name, value in self._arguments.items():
            if self._argument(name, value) != self._texts[name]:
                self._refuse(
                    f"changed its argument {name}, which would not happen when it is reused. "
                    f"Return the new value; or, for a log or a counter, declare ignore=[{name!r}]."
                )

    def _charge_outcome(self, frame: Frame) -> None:
        """Cost that a step returns is charged to it, or its reuse would count as spend."""
        if isinstance(self._value, Outcome) and self._attempt.role == "agent":
            more = exact(self._value.reported().get(COST, 0.0)) - _cost(frame)
            if more > 0:
                frame.calls.append(self._attempt.meter.charge({COST: float(more)}, None)[0])

    def _shared_failure(self, error: Exception) -> str | None:
        """Arms that shared only successes would give the later one a second chance."""
        if len(self._origin.scope) != 1 or self._step.reprice is not None:
            return None
        if self._attempt.is_outage(error):  # the whole run is tried again, even if this is caught
            outage = error if isinstance(error, Retry) else Retry(repr(error))
            self._attempt.outage = self._attempt.outage or outage
            return None
        return self._shelf.implementations.failure_text(self._key, error)

    def _stored_form(self) -> str:
        """The result as text. The caller gets it read back, exactly as a later one will."""
        implementations = self._shelf.implementations
        try:
            text = implementations.results.text(self._value)
            self._value = implementations.decode(text, self._identity)
        except Unstorable as error:
            way = f"Return {_KINDS}; or make a step of only the costly part."
            if inspect.iscoroutine(error.value):
                error.value.close()
                way = "Put @ft.step directly on the `async def`, or await the value in one."
            self._refuse(f"returned {_named(error.value)}, which cannot be stored. {way}")
        return text

    def _record(self, frame: Frame, text: str | None, seconds: float, *, failed: bool) -> None:
        cost = _cost(frame)
        # The agent may have swallowed a fault or an outage. A single model call swallows nothing.
        troubled = (self._attempt.fault or self._attempt.outage) and self._step.reprice is None
        whole = text is not None and not frame.spoilt and not troubled
        if (
            whole and self._claimed and not failed
        ):  # what failed inside it is stored, and paid for, as its own
            kept = ("ran", "reused")
            frame.steps = [s if s.state in kept else s._replace(own_usd=0.0) for s in frame.steps]
        own = cost - sum(exact(each.own_usd) for each in frame.steps)
        state: Any = "failed" if failed else "ran" if whole and self._claimed else "unstored"
        record = StepRecord(
            frame.name, self._key, frame.seed.value, 0, state, float(cost), float(own)
        )
        steps = [record, *(each._replace(depth=each.depth + 1) for each in frame.steps)]
        if text is not None and whole and (self._claimed or self._shelf.resume == "forbid"):
            entry = StepEntry(
                key=self._key,
                origin=self._origin,
                arguments={n: address_of_text("argument", t)[:16] for n, t in self._texts.items()},
                value=text,
                seconds=round(max(seconds, 0), 6),
                calls=list(frame.calls),
                steps=[
                    s if failed and s.state != "ran" else s._replace(state="reused") for s in steps
                ],
                taken=list(frame.taken),
                luck=self._luck() if frame.drew else None,
            )
            self._shelf.put(entry, self._identity.address, self._identity.parts)
        self._report(frame.calls, steps, frame.taken, drew=False)

    def _report(
        self, calls: list[Any], steps: list[StepRecord], taken: list[tuple[str, int]], *, drew: bool
    ) -> None:
        parent = self._parent
        parent.calls += calls
        parent.steps += steps
        parent.taken += taken
        # A key that holds the stream, or the repetition, binds the steps around it to them too.
        if drew or self._step.seed in (SeedSource.KEYED, SeedSource.EXECUTOR):
            for frame in parent.outwards():
                frame.drew |= drew or frame.seed is SeedSource.EXTERNAL

    def _luck(self) -> str:
        attempt = self._attempt
        return address("luck", [attempt.stream, attempt.task, attempt.repetition])

    def _refuse(self, problem: str) -> NoReturn:
        self._attempt.fail(InputError(f"The step {self._step.name} {problem}"))


def _cost(frame: Frame) -> Decimal:
    return sum((exact(call.usage.get(COST, 0.0)) for call in frame.calls), Decimal(0))


def _named(value: object) -> str:
    if value is ...:
        return "a value that contains itself"
    return f"{value!r:.80}, of type {type(value).__name__}"
