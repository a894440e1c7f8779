"""Rows for `compare`, and ways to read its result."""

import fairtrial as ft
from fairtrial.report.sources.comparison import comparison_report
from fairtrial.report.wording import overview


def two_systems(tasks, old=lambda n: {}, new=None):
    """Perfect runs of "old" and then of "new". Each function gives further cells for a task."""
    return [
        {"system": system, "task": n, "quality": 1, **cells(n)}
        for system, cells in (("old", old), ("new", new or old))
        for n in range(tasks)
    ]


def compare(rows, **options):
    return ft.compare(rows, baseline="old", **options)


def codes(found):
    return [reason.code for reason in found.reasons]


def reason(found, code):
    (match,) = [reason for reason in found.reasons if reason.code == code]
    return match


def text(found):
    report = comparison_report(found)
    return " ".join([overview.headline(report), *(fact.text for fact in overview.facts(report))])
