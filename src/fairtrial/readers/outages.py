"""Tells a service's outage from a wrong answer, by the error that a run recorded.

Scripts often write a score of 0 for a run that met a rate limit. That says nothing of the system,
and an unlucky hour for the baseline would let a worse candidate pass. Such a run is missing
instead, which the test counts against a pass whichever system it belongs to. So a failure that is
taken for an outage in error costs power, and cannot give a wrong pass.

A timeout is no outage here, as in a study: a slow system causes its own.
"""

import re

import numpy as np

from fairtrial.core.arrays import Flags
from fairtrial.readers.columns import normalized
from fairtrial.readers.table import Table

_STATUS = r"(429|50[0234]|529)"
_OUTAGE = re.compile(
    r"rate.?limit|too many requests|quota|throttl|resource.?exhausted|overloaded|outage"
    r"|(service|server|temporarily).?unavailable|bad.?gateway|gateway.?time|server.?error"
    r"|connection.?(error|reset|refused|aborted)|econn(reset|refused)|credit balance"
    rf"|^{_STATUS}(\.0)?\b|(http|status|code|error)\W{{0,3}}{_STATUS}\b",
    re.IGNORECASE,
)
# An answer may well discuss rate limits, so an output counts only if it starts as an error does.
_STARTS_AS_ERROR = re.compile(
    r"\W*(api (call )?|[\w.]*)(error|exception)( code)?[:(\]]", re.IGNORECASE
)
_ERROR_COLUMN = re.compile(
    r"(.*_)?(errors?|err|exception|status|failure)(_(message|msg|type|kind|class|code|reason))?"
)


def is_outage(cell: object) -> bool:
    return cell is not None and _OUTAGE.search(str(cell)[:1000]) is not None


def is_outage_text(cell: object) -> bool:
    """Says whether an output, or a grader's reason, is in fact the message of an outage."""
    return isinstance(cell, str) and bool(_STARTS_AS_ERROR.match(cell)) and is_outage(cell)


def outage_rows(table: Table, failed: Flags, output_column: str | None) -> Flags:
    """Says which of the `failed` rows record an outage, and notes their number."""
    tests = {name: is_outage for name in table.columns if _ERROR_COLUMN.fullmatch(normalized(name))}
    if table.score_names:  # a log's other columns are its scores and its tasks' variables
        tests = {name: is_outage for name in tests if name == "error"}
    if output_column:
        tests[output_column] = is_outage_text
    outages = np.zeros(len(failed), dtype=np.bool_)
    for name, test in tests.items():
        cells = table.columns[name]
        rows = [row for row in np.flatnonzero(failed & ~outages).tolist() if test(cells[row])]
        if rows:
            outages[rows] = True
            table.notes.append(
                f"{len(rows):,} runs have a rate limit or an outage in {name!r}, such as "
                f"{str(cells[rows[0]])!r:.80}. They count as missing, not as wrong. Run them again."
            )
    return outages
