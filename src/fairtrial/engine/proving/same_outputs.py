"""Notices a candidate that never answered differently from the baseline.

That is right for a change which only saves work. It is also what happens when the config does not
reach the model: a chain that is built once and kept, or a shared step that reads the setting from
`self` or the environment. Every config then ties on quality, and the cheapest on paper passes.
Evidence holds no outputs, so this reads the journal's runs, and can only remark on the verdict.
"""

from fairtrial.core.goal import Reason
from fairtrial.store import Store
from fairtrial.store.history import ProofLog, each_run


def remark_on_same_outputs(store: Store, log: ProofLog, candidate: str) -> list[Reason]:
    baseline = log.frozen.proposal.baseline.id
    if candidate == baseline:
        return []  # only the limits differ
    outputs: dict[str, dict[tuple[str, int], str]] = {baseline: {}, candidate: {}}
    for run in each_run(store, log.results.items()):
        digest = run.output_text_digest
        if run.config in outputs and run.status == "completed" and digest is not None:
            outputs[run.config][run.task, run.repetition] = digest
    pairs = outputs[baseline].keys() & outputs[candidate].keys()
    if not pairs or any(outputs[baseline][pair] != outputs[candidate][pair] for pair in pairs):
        return []
    reason = Reason.of(
        "outputs_identical",
        f"The candidate's output was the baseline's in all {len(pairs):,} pairs of runs. If the "
        "change should alter some answers, it is not reaching the code that gives them.",
        "Pass settings to steps as arguments, and build nothing once from the first config.",
    )
    return [reason]
