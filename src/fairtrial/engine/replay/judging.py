"""Replays recorded runs, and says whether they show that the code was edited.

A replay that differs from its recording is not yet an edit: the agent may differ on every run. So
a run that differs is replayed again, many times if that is quick, and only a difference that stays
the same counts. What varies is reported once, and otherwise set aside:

- Volatile text within a request or an output is left out, and the rest is still compared. Unless
  it is plainly an id or the clock, it could hide an edit, and is listed as unchecked.
- A number that varies, or a varying sequence of calls, cannot be compared at all. It is listed as
  unchecked, and every result says so.

An agent may also keep work in memory from one run for the next, such as an index that its first run
builds. So before a difference counts, the runs that came before it are replayed too.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from fairtrial.core.text import masked
from fairtrial.engine.replay.answering import CALLS, Mismatch, Replay, Script
from fairtrial.engine.replay.player import Player, metric_aspect
from fairtrial.engine.replay.recordings import Recording, Recordings
from fairtrial.engine.replay.varying import TextChanges, reads_clock

# Rare randomness needs many repeats to show, and mistaking it for an edit loses a proof.
_MOST_REPEATS = 60
_LEAST_REPEATS = 2
_REPEAT_SECONDS = 0.5
_OUTPUT = "the output"
_REQUESTS = "the requests"
_SOME_TEXT = "some of the text"
DATES_AND_IDS = "dates and ids"


@dataclass
class Judgement:
    """What a set of replays showed."""

    replayed: int = 0
    difference: str | None = None  # the first sign of an edit
    only_dates_or_ids: bool = False  # whether that is all that the difference consists of
    obstacle: str | None = None  # why some run could not be replayed in full
    varies: str | None = None
    unchecked: set[str] = field(default_factory=set)  # aspects


class Judge:
    """Judges one set of recordings. Call `sample` or `everything`, once."""

    def __init__(
        self,
        player: Player,
        recordings: Recordings,
        *,
        priced: bool,
        unchecked: Iterable[str] = (),
        dates_and_ids_vary: bool = False,
    ) -> None:
        """`unchecked` and `dates_and_ids_vary` are what earlier checks have learnt of the agent."""
        self._player = player
        self._recordings = recordings
        self._priced = priced
        self._matched_earlier: set[str] = set()  # the keys of runs that matched as predecessors
        self._dates_and_ids_vary = dates_and_ids_vary
        self._lenient = False  # until some request has been found to vary
        self._found = Judgement(unchecked=set(unchecked))

    def sample(self, turn: int) -> Judgement:
        for size, arm in self._recordings.sample(turn):
            target = self._found.replayed + size
            for recording in arm:
                self._judge(recording)
                if self._found.difference:
                    return self._found
                if self._found.replayed == target:
                    break
        return self._found

    def everything(self) -> Judgement:
        for recording in self._recordings.everything():
            self._judge(recording)
            if self._found.difference:
                break
        return self._found

    def _judge(self, recording: Recording) -> None:
        found = self._found
        script = self._player.script(recording)
        if isinstance(script, str):
            found.obstacle = found.obstacle or script
            return
        if not script.scored:
            found.obstacle = found.obstacle or "the scorer charges for work outside its steps"

        if recording.run.key in self._matched_earlier:
            found.replayed += 1
            return

        replay = self._play(script)
        edits = self._edits(script, replay)
        if edits and _may_repeat(replay) and not replay.finished:
            self._replay_predecessors(recording)
            replay = self._play(script)
            edits = self._edits(script, replay)
        if not edits and not self._lenient and _has_other_request(replay):
            self._lenient = True
            replay = self._play(script)
            edits = self._edits(script, replay)
        if edits and _may_repeat(replay) and self._matches_when_paced(script, edits):
            edits = {}
        if edits and _only_skips_work(replay, edits) and self._recordings.is_first(recording):
            found.obstacle = found.obstacle or "the agent keeps the work of its first run in memory"
            return
        if replay.obstacle and not edits:
            found.obstacle = found.obstacle or replay.obstacle
            return
        found.replayed += 1
        for aspect, changes in edits.items():
            found.difference = _described(replay.mismatches[aspect], changes)
            if changes is not None and changes.changes:
                changes.drop_dates_and_ids()
                found.only_dates_or_ids = not changes.changes
            break

    def _play(self, script: Script, *, paced: bool = False) -> Replay:
        play = partial(self._player.play, lenient=self._lenient, paced=paced, priced=self._priced)
        replay = play(script)
        if replay.out_of_time:  # which may be the fault of a cold start
            replay = play(script)
        return replay

    def _replay_predecessors(self, recording: Recording) -> None:
        for earlier in self._recordings.predecessors(recording):
            script = self._player.script(earlier)
            if isinstance(script, str):
                continue
            replay = self._play(script)
            if not _may_repeat(replay):
                return
            if replay.finished and not replay.mismatches:
                self._matched_earlier.add(earlier.run.key)

    def _edits(self, script: Script, replay: Replay) -> dict[str, TextChanges | None]:
        """The aspects that differ in the same way every time, with their changes if in text."""
        run = script.recording.run
        edits: dict[str, TextChanges | None] = {}
        for aspect, mismatch in replay.mismatches.items():
            if _kind(aspect, mismatch) in self._found.unchecked:
                continue
            if mismatch.recorded is None and reads_clock(mismatch.replayed, time.time()):
                self._note_varying(aspect, mismatch, comparable=False)
                continue
            edits[aspect] = changes = _text_changes(aspect, mismatch)
            if changes is not None and changes.changes:
                if not changes.drop_clock_readings(run.began, run.ended, time.time()):
                    self._found.unchecked.add(DATES_AND_IDS)
                if changes.changes and self._dates_and_ids_vary:
                    changes.drop_dates_and_ids()
                    if not changes.changes:  # it may have been edited twice, after all
                        self._found.unchecked.add(DATES_AND_IDS)
                if not changes.changes:
                    self._note_varying(aspect, mismatch, comparable=True)
                    del edits[aspect]
        if edits and _may_repeat(replay):
            self._drop_unstable(script, replay, edits)
        return edits

    def _drop_unstable(
        self, script: Script, replay: Replay, edits: dict[str, TextChanges | None]
    ) -> None:
        others: dict[str, set[str]] = {aspect: set() for aspect in edits}
        began = time.monotonic()
        for repeat in range(_MOST_REPEATS):
            is_late = repeat >= _LEAST_REPEATS and time.monotonic() - began > _REPEAT_SECONDS
            if not edits or is_late:
                return
            again = self._play(script)
            for aspect, changes in list(edits.items()):
                mismatch = replay.mismatches[aspect]
                text = _text_in(again, aspect, mismatch)
                if text is None or text == mismatch.replayed or text in others[aspect]:
                    continue
                others[aspect].add(text)
                if changes is not None and not changes.drop_unstable(others[aspect]):
                    self._found.unchecked.add(_SOME_TEXT)
                if changes is None or not changes.changes:
                    self._note_varying(aspect, mismatch, comparable=changes is not None)
                    del edits[aspect]
            if not _may_repeat(again):
                return

    def _matches_when_paced(self, script: Script, edits: Iterable[str]) -> bool:
        """An agent that races its calls, or gives up on a slow one, needs their real durations."""
        again = self._play(script, paced=True)
        return again.finished and again.mismatches.keys().isdisjoint(edits)

    def _note_varying(self, aspect: str, mismatch: Mismatch, *, comparable: bool) -> None:
        if self._found.varies is None:
            self._found.varies = _described(mismatch, _text_changes(aspect, mismatch))
        if not comparable:
            self._found.unchecked.add(_kind(aspect, mismatch))


def _kind(aspect: str, mismatch: Mismatch) -> str:
    """The aspect, by a name that holds for all runs."""
    return _REQUESTS if mismatch.is_request else aspect


def _may_repeat(replay: Replay) -> bool:
    return not (replay.paid or replay.out_of_time)


def _only_skips_work(replay: Replay, edits: Iterable[str]) -> bool:
    """Whether it reached the recorded result with fewer calls."""
    return replay.left_out_calls and all(
        aspect == CALLS or aspect.startswith(metric_aspect("")) for aspect in edits
    )


def _has_other_request(replay: Replay) -> bool:
    return any(mismatch.is_request for mismatch in replay.mismatches.values())


def _text_changes(aspect: str, mismatch: Mismatch) -> TextChanges | None:
    if mismatch.recorded is None or not (mismatch.is_request or aspect == _OUTPUT):
        return None
    return TextChanges(mismatch.recorded, mismatch.replayed)


def _text_in(replay: Replay, aspect: str, first: Mismatch) -> str | None:
    """What a further replay made of an aspect, or None if it ended too early to show."""
    if aspect in replay.mismatches:
        return replay.mismatches[aspect].replayed
    if replay.finished:
        return first.recorded or ""
    return None


def _described(mismatch: Mismatch, changes: TextChanges | None) -> str:
    if changes is not None and not changes.changes:
        return f"{mismatch.label} differs in a credential, which is not shown"
    if changes is not None:
        text = f"{mismatch.label} {changes.diff()}"
    elif mismatch.label == CALLS:
        text = mismatch.replayed
    elif mismatch.recorded is None:
        text = f"{mismatch.label} differs from the recorded one, whose text the store does not have"
    else:
        text = f"{mismatch.label} was {mismatch.recorded} and is now {mismatch.replayed:.300}"
    return masked(text)
