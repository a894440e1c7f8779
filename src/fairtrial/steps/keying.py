"""Derives the key of one call of a step.

A key must hold everything that determines the result, or a run is served a stale one. It should
hold nothing else, or work is paid for twice. Besides the step's name, code and arguments, it has
two parts that decide who shares the result.

Randomness follows the step's seed source:

    NONE, PARAM   nothing, so every task and repetition shares the result
    KEYED         the study's stream
    EXTERNAL      the task, the repetition, the role and the occurrence
    EXECUTOR      all of these

The occurrence counts a run's identical calls. An agent that asks a model the same question five
times wants five samples, so those calls get five keys, and another config's five calls find them.
The config is in no key: that is what lets configs share work.

The code of an EXTERNAL step includes the study's `version=` and `files=`, which say that the world
has changed. The other steps depend on their arguments alone, and are kept.

Scope applies to a proof's runs. The candidate was picked for doing well on the samples of the
search, so a proof keys external steps by its proposal and samples them afresh. Its two arms share
those where that is fair to both, and otherwise the arm joins the key; see `Scope.shares`.
"""

from typing import Any, NoReturn

from fairtrial.core.address import address_of_text
from fairtrial.core.errors import FairtrialError, InputError
from fairtrial.identity import Identity
from fairtrial.metering.context import Frame, SeedSource
from fairtrial.steps.codec import STORABLE_KINDS, Unstorable
from fairtrial.steps.declaration import StepDeclaration
from fairtrial.steps.implementations import Implementations
from fairtrial.steps.keys import PLATFORM_PART, Origin, fingerprint
from fairtrial.steps.request_text import request_text

# A step may call only steps of its own rank or below. Otherwise its result would depend on
# randomness that its key does not hold.
_RANDOMNESS_RANK = {"none": 0, "param": 0, "keyed": 1, "executor": 2, "external": 3}


class KeyedCall:
    """A step with its arguments bound, and the `origin` of its key.

    Making one uses up an occurrence in the run, so it is made exactly once for each call.
    """

    def __init__(
        self,
        step: StepDeclaration,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        parent: Frame,
        implementations: Implementations,
    ) -> None:
        self._step = step
        self._parent = parent
        self._implementations = implementations
        seed = step.seed.value
        if _RANDOMNESS_RANK[seed] > _RANDOMNESS_RANK[parent.seed.value]:
            self.refuse(
                f"has seed={step.seed.name}, and is called from the step {parent.name}, whose "
                f"seed={parent.seed.name} lets its result be shared more widely. Declare the same "
                "seed on both, or call it outside and pass its result in."
            )
        self._arguments = step.bind(args, kwargs)
        owner = None
        if step.owner_parameter is not None:  # a method's object counts as part of its code
            owner = self._arguments.pop(step.owner_parameter, None)
        self.identity = self._identify(owner)

        self._texts = {name: self._encode(name, value) for name, value in self._arguments.items()}
        if self.identity.ambient:
            self._texts |= implementations.ambient_texts(self.identity)
        interceptor = parent.attempt.interceptor
        if interceptor and interceptor.address and seed == "external" and not step.is_model_call:
            # A result is stored with the cost of the calls inside it, which these options decide.
            self._texts["metered= and prices="] = interceptor.address
        digest = address_of_text("arguments", "\n".join(map("=".join, self._texts.items())))

        platform = fingerprint() if PLATFORM_PART in self.identity.parts else None
        randomness = self._randomness(seed, digest)
        self.origin = Origin(
            step.name, seed, self.identity.address, digest, platform, randomness, self._scope()
        )

    @property
    def shared_by_both_arms(self) -> bool:
        """Whether this is an external step that the other arm of a proof will reuse."""
        scope = self._parent.attempt.scope
        return scope is not None and self.origin.scope == [scope.proposal]

    def argument_digests(self) -> dict[str, str]:
        """A short digest of each argument, by name."""
        return {name: address_of_text("argument", text)[:16] for name, text in self._texts.items()}

    def request_text(self) -> str:
        """The arguments, for people to read."""
        return request_text(self._texts, self._arguments)

    def check_arguments_unchanged(self) -> None:
        """Refuse a step that has changed an argument, since its reuse would not."""
        for name, value in self._arguments.items():
            if self._encode(name, value) != self._texts[name]:
                self.refuse(
                    f"changed its argument {name}, which would not happen when it is reused. "
                    f"Return the new value; or, for a log or a counter, declare ignore=[{name!r}]."
                )

    def refuse(self, problem: str) -> NoReturn:
        """Stop the study, because the step is used in a way that makes reuse unsound."""
        self._parent.attempt.fail(InputError(f"The step {self._step.name} {problem}"))

    def _identify(self, owner: object) -> Identity:
        step = self._step
        try:
            identity = self._implementations.of(step.wrapper, owner, local=step.made_in_run)
            return identity.external if step.seed is SeedSource.EXTERNAL else identity
        except FairtrialError as error:
            self._parent.attempt.fail(error)

    def _encode(self, name: str, value: object) -> str:
        try:
            return self._implementations.arguments.text(value)
        except Unstorable as error:
            self.refuse(
                f"is given {error.description} in its argument {name}, which has no content to "
                f"make a key from. Pass {STORABLE_KINDS}; or, if it has no bearing on the result, "
                f"declare ignore=[{name!r}]."
            )

    def _randomness(self, seed: str, arguments_digest: str) -> list[object]:
        attempt = self._parent.attempt
        randomness: list[object] = []
        if seed in ("keyed", "executor"):
            randomness.append(attempt.stream)
        if seed in ("external", "executor"):
            count = self._take_occurrence(self.identity.address[:16] + arguments_digest[:32])
            randomness += [attempt.task, attempt.repetition, attempt.role, count]
        return randomness

    def _take_occurrence(self, digest: str) -> int:
        """Take the lowest count that the run has not used for this step on these arguments."""
        attempt = self._parent.attempt
        with attempt.lock:
            used = attempt.occurrences.setdefault(digest, set())
            count = 1
            while count in used:  # a reused step may have taken later counts and left a gap
                count += 1
            used.add(count)
        self._parent.occurrences.append((digest, count))
        return count

    def _scope(self) -> list[object]:
        attempt = self._parent.attempt
        scope = attempt.scope
        if scope is None:
            return []
        if scope.shares == "nothing":  # latency is claimed, so even a pure step must really run
            return [scope.proposal, scope.arm, attempt.task, attempt.repetition]
        if self._step.seed is not SeedSource.EXTERNAL:
            if not scope.holds_pure_steps:
                return []
            return [scope.proposal, "both arms" if scope.shares == "steps" else scope.arm]
        if scope.shares == "steps" or self._step.is_model_call:
            return [scope.proposal]
        return [scope.proposal, scope.arm]
