"""Answers a call of a step from a stored entry, as if the step had executed.

An entry keeps the step's metered calls and its duration, and a reuse replays them into the run's
meter. If the run's limits would deny one of them, the function executes and meets the denial. A
reply is not given to a client that would not have waited for it, which would be a second chance.

Some of what a result depends on is known only once the step has executed: whether it made keyed
draws, which occurrences of other steps it used, and which files and variables it read. The entry
records these. A run that the entry does not fit hashes the mismatch into the key and looks again,
so that such variants form a chain behind the first key, each stored and reused like any other.
See `keying` for the first key.
"""

from concurrent.futures import Future

from fairtrial.core.address import address
from fairtrial.core.errors import FairtrialError
from fairtrial.metering.context import Occurrence, StoredWork
from fairtrial.reads import recording
from fairtrial.steps.call import NO_VALUE, StepCall
from fairtrial.steps.codec import Unstorable
from fairtrial.steps.entry import StepEntry


def look_up(call: StepCall) -> Future[None] | None:
    """Reuse a stored result if possible, or return another worker's claim to wait for.

    After None, either `call.value` is set or the step has to be executed.
    """
    call.attempt.end_if_abandoned()
    if call.cache.replays:
        entry = call.cache.recorded(call.keyed, call.attempt.role)
        mismatch = _reuse(call, entry)
        if call.value is NO_VALUE:
            call.cache.does_not_fit(entry, mismatch)
        return None
    if call.cache.resume == "forbid":
        return None
    while True:
        try:
            answer = call.cache.claim(call.key)
        except FairtrialError as error:
            call.attempt.fail(error)
        if answer is None:
            call.holds_claim = True
            return None
        if isinstance(answer, Future):
            if any(frame.key == call.key for frame in call.parent.stack()):
                return None  # the claim is an enclosing call's, which waits for this one
            return answer
        mismatch = _reuse(call, answer)
        if mismatch is None:
            return None
        call.key = address("step", [call.key, mismatch])


def _reuse(call: StepCall, entry: StepEntry) -> str | list[Occurrence] | None:
    """Take the result from `entry`, unless the run's limits would deny one of its calls.

    If the entry does not fit this run, returns what sets the run apart. That is hashed into a
    stored key, so its form must not change.
    """
    attempt = call.attempt
    depends_on_draws = entry.draws_address is not None
    if depends_on_draws and entry.draws_address != call.draws_address():
        return call.draws_address()
    if not _fits_timeout(call, entry):
        return f"timeout {call.timeout}"
    if entry.reads and (changed := _changed_reads(call, entry.reads)):
        return changed
    if entry.failed and entry.key in attempt.failures_to_retry:
        return None
    if call.step.reprice is not None:
        entry = call.step.reprice(entry, *call.args)
    implementations = call.cache.implementations
    try:
        if entry.failed:
            value = implementations.decode_failure(entry, call.keyed.identity)
        else:
            value = implementations.decode(entry.value, call.keyed.identity)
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

    call.value = value
    look_up_seconds = call.parent.read_step_clock(ending=1) - call.called_at
    call.seconds_saved = entry.seconds - look_up_seconds
    call.parent.skipped_seconds += call.seconds_saved
    call.parent.stored.append(StoredWork(entry.key, entry.calls, entry.seconds))
    call.add_to_parent(entry.calls, entry.steps, entry.occurrences)
    if entry.unmetered is not None:
        line = f"{entry.unmetered.line}, in a stored result of the step {call.step.name}"
        call.parent.note_unmetered(entry.unmetered._replace(line=line))
    if entry.reads and (reading := recording.current()) is not None:
        reading.add_step(entry.reads)
    if depends_on_draws:
        for frame in call.parent.stack():
            frame.depends_on_draws = True
    return None


def _changed_reads(call: StepCall, reads: dict[str, str]) -> str | None:
    """The address of what the step would read today, if that is not what it read then."""
    if call.cache.inputs is None or call.cache.replays:
        return None
    differences = call.cache.inputs.differences(reads.items())
    if not differences:
        return None
    return address("reads", [(difference.key, difference.now) for difference in differences])


def _fits_timeout(call: StepCall, entry: StepEntry) -> bool:
    """Whether a model call would have ended the same way under this client's timeout."""
    if call.timeout is None or entry.timeout in (None, call.timeout):
        return True
    # Taking only the quick replies, and asking again for the rest, would be a second chance.
    if call.attempt.scope is not None:
        return False
    return entry.seconds <= call.timeout
