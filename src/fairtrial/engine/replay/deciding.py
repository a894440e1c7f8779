"""Decides which system address the study's code goes on under, and so which runs it may use.

The code's identity gives it an address of its own. The journal may send it to another:

- Code that no longer does what its runs show moves on to the next address of a chain that starts
  at its own. It is then like any edited code: its runs are made again, and its steps reused. The
  chain depends on nothing else, so studies that share a store meet again after the same edit.
- Code that is new, but replays all the runs of earlier code alike, takes over that code's address.

The invariant is that runs pass from one address's code to another's only after all of them have
been replayed, or on someone's recorded word. A sample is enough only to stay where the code is. A
proof whose tasks the study lacks at that moment is noted, and is replayed once they are back.
"""

import time
from collections.abc import Iterator
from itertools import count, islice

from fairtrial.core.errors import InputError
from fairtrial.core.records.replay import ReplayCheck, ReplayOutcome
from fairtrial.engine.doubts import differences_under, inputs_of, outside_steps
from fairtrial.engine.replay.answering import StepEdit
from fairtrial.engine.replay.judging import DATES_AND_IDS, Judge, Judgement
from fairtrial.engine.replay.keeping import latest_check
from fairtrial.engine.replay.player import Player, metric_aspect
from fairtrial.engine.replay.recordings import Recordings
from fairtrial.engine.setup import Setup
from fairtrial.engine.subject import CodeAddresses, claims_time, moved_system
from fairtrial.reads.inputs import IN_STEP, WHOLE_STUDY, Difference
from fairtrial.store import Store, events
from fairtrial.store.history import History

_MOST_EARLIER_SYSTEMS = 3  # that new code is compared with


class ReplayChecker:
    """Makes the event that says what a check found. It writes nothing itself."""

    def __init__(self, setup: Setup, store: Store, history: History, code: CodeAddresses) -> None:
        self._setup = setup
        self._store = store
        self._history = history
        self._code = code
        self._current = history.system_of(code.system)
        self._recordings: dict[str, Recordings] = {}
        self._players: list[Player] = []
        self._inputs = inputs_of(setup, history, self._current)

    def check(self, *, everything: bool = False) -> events.Replayed:
        """Replay a sample of the runs that the study is about to use, or all of them."""
        if not self._setup.replay:
            return self._event("off", self._current, Judgement())
        recordings = self._recorded(self._current)
        if not recordings.count:
            return self._earlier_work() or self._event("skipped", self._current, Judgement())

        judge = self._judge(self._current, self._player(self._current), priced=False)
        everything = everything or self._other_code_has_worked_here()
        # A changed file or variable may bear on only a few runs, which a sample would miss.
        everything = everything or bool(outside_steps(self._differences(self._current)))
        everything = everything or self._has_unreplayed_proof_in_reach()
        if everything:
            found = judge.everything()
        else:
            turn = latest_check(self._store, self._setup.name, self._code.system).number
            found = judge.sample(turn)
        if found.difference:
            return self._restored() or self._event("changed", self._unused_address(), found)
        if not found.replayed:  # as when an edit, since undone, made every run crash at once
            return self._restored() or self._event("skipped", self._current, found)
        return self._event("same", self._current, found, everything=everything)

    def declare(self, reviewer: str, reason: str) -> events.Replayed:
        """Give the code the address of the code before it, unless a replay shows a change."""
        is_in_doubt = (
            bool(self._differences(self._current)) or self._has_unreplayed_proof_in_reach()
        )
        if self._history.is_carried_over(self._code.system) and not is_in_doubt:
            raise InputError("The earlier runs have been carried over to this code already.")
        earlier = list(self._earlier_systems(same_declarations=False))
        if is_in_doubt:
            earlier = [self._current]
        if not earlier:
            raise InputError(
                f"The study {self._setup.name!r} has no runs of earlier code to carry over. A "
                "change of seed= or timeout=, or a change that replay found, cannot be declared "
                "harmless. Run the study."
            )
        proven = {log.frozen.subject.system for log in self._history.proofs.values() if log.final}
        system = earlier[0]
        if self._recorded(self._current).count:  # the edit has been run already, to no end
            system = next(filter(proven.__contains__, earlier), system)
        player = self._new_player(step_edits=None)
        found = Judgement()
        if self._setup.replay:
            found = self._judge(system, player, priced=True).everything()
        if found.difference:
            raise InputError(
                f"The edit is not harmless: in a replay, {found.difference}. Undo it, or run the "
                "study again."
            )
        event = self._event("declared", system, found)
        check = event.check.model_copy(update={"reviewer": reviewer, "reason": reason})
        step_edits = tuple(sorted(player.step_edits_met))
        return event.model_copy(update={"check": check, "step_edits": step_edits})

    def _earlier_work(self) -> events.Replayed | None:
        """For code that has no runs: those of earlier code, or why they cannot be carried over."""
        if restored := self._restored():
            return restored
        first_refusal = None
        for system in islice(self._earlier_systems(same_declarations=True), _MOST_EARLIER_SYSTEMS):
            judge = self._judge(system, self._player(system), priced=True)
            found = judge.everything()
            if self._vouches(found, system):
                return self._event("harmless", system, found, everything=True)
            outcome: ReplayOutcome = "changed" if found.difference else "edited"
            first_refusal = first_refusal or self._event(outcome, self._current, found, of=system)
        return first_refusal

    def _restored(self) -> events.Replayed | None:
        """An address that this code has had before, if it again does what the runs there show."""
        had_before = [
            event.system for event in self._history.replays if event.code == self._code.system
        ]
        for system in dict.fromkeys([*reversed(had_before), *self._used_chain()]):
            if system == self._current or not self._recorded(system).count:
                continue
            judge = self._judge(system, self._player(system), priced=False)
            found = judge.everything()
            if found.replayed and found.difference is None:
                return self._event("restored", system, found, everything=True)
        return None

    def _used_chain(self) -> Iterator[str]:
        for moves in count():
            system = moved_system(self._code.system, moves)
            if moves and not self._recorded(system).count:
                return
            yield system

    def _unused_address(self) -> str:
        return moved_system(self._code.system, len(list(self._used_chain())))

    def _earlier_systems(self, *, same_declarations: bool) -> Iterator[str]:
        """The addresses of other code with runs, the latest first, under the same conditions."""
        code = self._code
        systems = [
            event.system
            for event in reversed(self._history.replays)
            if event.conditions == code.conditions
            and (event.declarations == code.declarations or not same_declarations)
        ]
        known = {event.system for event in self._history.replays}
        for proof in reversed(self._history.proofs.values()):
            frozen = proof.frozen
            if frozen.subject.system not in known and code.may_follow(frozen):
                systems.append(frozen.subject.system)
        # Replay has already found that this code differs from those that it has left.
        left = {event.system for event in self._history.replays if event.code == code.system}
        for system in dict.fromkeys(systems):
            if system not in left and system != code.system and self._recorded(system).count:
                yield system

    def _vouches(self, found: Judgement, system: str) -> bool:
        """Whether a replay of everything shows that the verdict would have been the same."""
        if found.difference or found.obstacle or not found.replayed:
            return False
        unchecked = found.unchecked
        if not self._differences(system):  # so only a constant that each start makes has moved
            unchecked = unchecked - {DATES_AND_IDS}
        claimed = set(map(metric_aspect, self._setup.goal.metrics))
        return all(
            aspect.startswith(metric_aspect("")) and aspect not in claimed for aspect in unchecked
        )

    def _has_unreplayed_proof_in_reach(self) -> bool:
        unreplayed = set(self._history.unreplayed_proofs(self._current))
        return bool(unreplayed and unreplayed - self._recorded(self._current).proofs_out_of_reach)

    def _unreplayed_proofs(self, event: events.Replayed) -> tuple[str, ...]:
        """Those that are left after the event."""
        if event.check.outcome == "declared":
            return ()
        recordings = self._recorded(event.system)
        if event.excused or event.check.outcome in ("harmless", "restored"):
            return tuple(sorted(recordings.proofs_out_of_reach))
        before = self._history.unreplayed_proofs(event.system)
        if before and event.check.complete:
            return tuple(sorted(recordings.proofs_out_of_reach.intersection(before)))
        return before

    def _other_code_has_worked_here(self) -> bool:
        """After a harmless edit, either version may have made runs that the other would not."""
        for event in reversed(self._events_under(self._current)):
            if event.code != self._code.system:
                return True
            if event.check.outcome != "off":
                break
        return False

    def _judge(self, system: str, player: Player, *, priced: bool) -> Judge:
        events_there = self._events_under(system)
        return Judge(
            player,
            self._recorded(system),
            priced=priced,
            unchecked={aspect for event in events_there for aspect in event.check.unchecked},
            # Once may be an edit. Twice running is an id made at each start, or a relative date.
            dates_and_ids_vary=any(event.only_dates_or_ids for event in events_there),
        )

    def _player(self, system: str) -> Player:
        edits: set[StepEdit] = set()
        for event in self._events_under(system):
            edits.update(event.step_edits)
        return self._new_player(edits)

    def _new_player(self, step_edits: set[StepEdit] | None) -> Player:
        self._players.append(Player(self._setup, self._store, step_edits, self._inputs))
        return self._players[-1]

    def _differences(self, system: str) -> list[Difference]:
        """How today's files, variables and source differ from what the runs under `system` read."""
        inputs = self._inputs
        if system != self._current:
            inputs = inputs_of(self._setup, self._history, system)
        return differences_under(self._history, inputs, system)

    def _with_reads(self, event: events.Replayed) -> events.Replayed:
        """Add the differences that the check excuses, and those that it could not."""
        outcome = event.check.outcome
        differences = [] if outcome == "off" else self._differences(event.system)
        excused = []
        if outcome == "declared":
            excused = differences
        elif event.check.complete and (outcome == "harmless" or not claims_time(self._setup)):
            # Replay cannot measure time. After a harmless edit, such a claim is a new question.
            excused = outside_steps(differences)
        reads: set[tuple[str, str]] = set()
        if excused or outcome in ("harmless", "declared"):
            # The code may now read what the runs did not, and a change to that must show too.
            reads.update(self._inputs.fixed_reads(WHOLE_STUDY).items())
            for player in self._players:
                reads.update(read for read in player.reads_met if not read[0].startswith(IN_STEP))
        return event.model_copy(
            update={
                "excused": tuple(excused),
                "unexplained": tuple(sorted(set(differences).difference(excused))),
                "reads": tuple(sorted(reads)),
                "sources": self._inputs.sources(reads),
            }
        )

    def _events_under(self, system: str) -> list[events.Replayed]:
        return [event for event in self._history.replays if event.system == system]

    def _recorded(self, system: str) -> Recordings:
        if system not in self._recordings:
            self._recordings[system] = Recordings(self._setup, self._store, self._history, system)
        return self._recordings[system]

    def _event(
        self,
        outcome: ReplayOutcome,
        system: str,
        found: Judgement,
        *,
        everything: bool = False,
        of: str | None = None,
    ) -> events.Replayed:
        """The code goes on under `system`. `of` is the one that was replayed, if it is another."""
        if outcome == "changed" and of is None:
            of = self._current
        difference = found.difference
        if outcome == "edited":
            difference = found.obstacle or f"{' and '.join(sorted(found.unchecked))} can vary"
        is_new_start = outcome in ("changed", "edited")
        check = ReplayCheck(
            at=time.time(),
            outcome=outcome,
            replayed=found.replayed,
            recorded=0 if outcome == "off" else self._recorded(of or system).count,
            complete=everything and self._vouches(found, system),
            difference=difference,
            varies=found.varies,
            unchecked=() if is_new_start else tuple(sorted(found.unchecked)),
        )
        event = events.Replayed(
            code=self._code.system,
            conditions=self._code.conditions,
            declarations=self._code.declarations,
            system=system,
            check=check,
            only_dates_or_ids=found.only_dates_or_ids and not self._differences(of or system),
        )
        event = self._with_reads(event)
        return event.model_copy(update={"unreplayed_proofs": self._unreplayed_proofs(event)})
