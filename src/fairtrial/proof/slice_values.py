"""Reads from a proof's observations which slices each task is in."""

from collections.abc import Mapping

from fairtrial.core.errors import InputError
from fairtrial.core.records.evidence import Observation
from fairtrial.core.records.proposal import Proposal, Slot, Unit
from fairtrial.core.slice_fields import SliceValue
from fairtrial.proof.pairing import pairs_on_task


class ObservedSlices:
    """Collects units in the order of the table.

    Attributes:
        values: For each sliced field, the value of every task so far.
        awaiting: Whether each of those tasks has a pair of outputs that awaits its label.
    """

    def __init__(self, proposal: Proposal) -> None:
        self._protocol = proposal.protocol
        self.values: dict[str, list[SliceValue]] = {field: [] for field in proposal.sliced_fields}
        self.awaiting: list[bool] = []

    def add(self, unit: Unit, runs: Mapping[Slot, Observation]) -> None:
        """Refuses runs that leave a task's slice in doubt, which could hide its loss."""
        if not self.values:
            return
        for task in unit.tasks:
            pairs = pairs_on_task(self._protocol, runs, task)
            submitted = [run for pair in pairs for run in pair if run is not None]
            self.awaiting.append(any(run.pair == "awaiting" for run in submitted))
            for field, column in self.values.items():
                column.append(_agreed_value(submitted, field))


def _agreed_value(runs: list[Observation], field: str) -> SliceValue:
    if not runs:
        return ()  # a task that was never run is in no slice
    value = runs[0].slices.get(field)
    if value is None or any(run.slices.get(field) != value for run in runs):
        raise InputError(
            f"the runs on task {runs[0].task[:12]} do not all give the same value of {field!r} in "
            "their `slices`"
        )
    return value
