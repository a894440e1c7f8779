"""Why each step of a run that ran could not be reused.

A step's key is a hash, so a miss does not say what differed. Its stored entry keeps the parts that
were hashed: the code, each argument, the platform and the randomness. A miss is explained by
comparing those with earlier calls of the same step on the same task, and reporting how the most
similar call differs.
"""

from collections.abc import Iterator, Mapping

from fairtrial.core.outcome import Run
from fairtrial.core.record import Record
from fairtrial.core.trace import StepRecord
from fairtrial.steps.entry import StepEntry
from fairtrial.store import Store

_MOST_CALLS_COMPARED = 300
_WHY_NOT_STORED = {
    "failed": "it raised an error, so it is not stored",
    "unstored": "it is not stored: a limit denied a call, or reuse was forbidden",
}


class ExplainedStep(Record):
    name: str
    role: str
    depth: int
    state: str
    seed: str
    cost_usd: float
    key: str
    why: str | None  # why it ran; None if it was reused


def explained_steps(store: Store, run: Run, earlier_runs: list[Run]) -> Iterator[ExplainedStep]:
    # The latest call is compared first. The same config's calls are put last, so they win a tie.
    ordered = sorted(earlier_runs, key=lambda other: (other.config == run.config, other.began))
    earlier_calls = [step for other in ordered for step in (*other.steps, *other.scorer_steps)]
    for role, steps in (("agent", run.steps), ("scorer", run.scorer_steps)):
        for step in steps:
            yield ExplainedStep(
                name=step.name,
                role=role,
                depth=step.depth,
                state=step.state,
                seed=step.seed,
                cost_usd=step.cost_usd,
                key=step.key,
                why=_why_it_ran(store, step, earlier_calls),
            )


def _why_it_ran(store: Store, step: StepRecord, earlier_calls: list[StepRecord]) -> str | None:
    if step.state == "reused":
        return None
    if step.state != "ran":
        return _WHY_NOT_STORED[step.state]

    same_step = (call.key for call in reversed(earlier_calls) if call.name == step.name)
    earlier_keys = list(dict.fromkeys(same_step))
    stored = store.find([step.key, *earlier_keys[:_MOST_CALLS_COMPARED]])
    entries = {key: StepEntry.from_json(value) for key, (_, value) in stored.items()}
    if step.key not in entries:
        return "its stored result is lost or damaged"
    if step.key in earlier_keys:
        return "its earlier call left no usable result"
    earlier_entries = [entries[key] for key in earlier_keys if key in entries]
    if not earlier_entries:
        return "its first call on this task"

    implementations = store.find({entry.origin.implementation for entry in entries.values()})
    code_parts = {address: value["parts"] for address, (_, value) in implementations.items()}
    differences = [_differences(old, entries[step.key], code_parts) for old in earlier_entries]
    fewest = min(differences, key=len)
    return "; ".join(fewest) or "the run's draws or its earlier identical calls differ"


def _differences(
    old: StepEntry, new: StepEntry, code_parts: Mapping[str, Mapping[str, str]]
) -> list[str]:
    """What gives two calls different keys. `code_parts` is by an implementation's address."""
    old_parts = code_parts.get(old.origin.implementation, {})
    new_parts = code_parts.get(new.origin.implementation, {})
    differences = list(_code_differences(old_parts, new_parts))
    for name, digest in new.arguments.items():
        if old.arguments.get(name) != digest:
            differences.append(f"argument {name} changed")
    if old.origin.platform != new.origin.platform:
        differences.append(f"platform changed from {old.origin.platform} to {new.origin.platform}")
    if old.origin.randomness != new.origin.randomness and not differences:
        differences.append("another seed, or a further identical call in the run")
    return differences


def _code_differences(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for label in sorted(old.keys() | new.keys()):
        if label not in old:
            yield f"{label} was added"
        elif label not in new:
            yield f"{label} was removed"
        elif old[label] == new[label]:
            continue
        elif label.startswith(("version", "package")):
            yield f"{label} changed from {old[label]} to {new[label]}"
        else:
            yield f"{label} changed"  # the other parts are digests, which tell a reader nothing
