"""The most by which a candidate's metric exceeded the baseline's on one task, before its proof.

A method may take a cap from that. Like any cap, it must come from tasks that do not test the claim.
"""

from collections.abc import Collection, Iterable, Mapping

from fairtrial.proof.table import PairedTable

_FEWEST_TASKS = 10  # on fewer, the largest overrun says too little about the next


def largest_overruns(changes: Mapping[str, Collection[float]]) -> dict[str, float]:
    """Takes each metric's change on each task, and gives `Terms.largest_overruns`."""
    return {
        metric: max(0.0, *by_task)
        for metric, by_task in changes.items()
        if len(by_task) >= _FEWEST_TASKS
    }


def overruns_in_first_units(
    table: PairedTable, metrics: Iterable[str], units: int
) -> dict[str, float]:
    """The largest overruns among the first `units`, which are set aside to give the caps."""
    if not units:
        return {}
    changes = {}
    for metric in metrics:
        known = table.known_means(
            table.pair_totals(table.baseline, table.baseline.metrics[metric]),
            table.pair_totals(table.candidate, table.candidate.metrics[metric]),
        )
        change, weight = (known.candidate - known.baseline)[:units], known.weight[:units]
        changes[metric] = (change[weight > 0] / weight[weight > 0]).tolist()
    return largest_overruns(changes)
