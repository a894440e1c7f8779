"""A check as JUnit XML, which CI systems show as test results.

It has a failure exactly when the check blocks. A task that got worse within a passing suite is
therefore reported in its test's output, and not as a failure.
"""

from xml.etree import ElementTree

from fairtrial.report.model import CheckSubject, ReportData
from fairtrial.report.wording import claims, overview
from fairtrial.report.wording.changes import plain_lines
from fairtrial.report.wording.check import TASK_HEADER, task_row
from fairtrial.report.words import printable, shortened

_LONGEST_NAME = 100  # characters


def render_junit(report: ReportData, *, allow_inconclusive: bool) -> str:
    check = report.subject
    assert isinstance(check, CheckSubject) and report.proof is not None
    regressed = report.verdict == "fail" or bool(report.proof.harmed_slices)
    suite = ElementTree.Element("testsuite", name=_text(f"fairtrial check: {check.study}"))

    def add_case(group: str, name: str, outcome: str | None, message: str, details: str) -> None:
        classname = _text(f"{check.study}.{group}")
        case = ElementTree.SubElement(suite, "testcase", classname=classname, name=_text(name))
        if outcome is None:
            ElementTree.SubElement(case, "system-out").text = _text(f"{message}\n{details}".strip())
        else:
            ElementTree.SubElement(case, outcome, message=_text(message)).text = _text(details)

    outcome = None
    if report.verdict != "pass":
        outcome = "skipped" if allow_inconclusive and not regressed else "failure"
    facts = "\n".join(line for fact in overview.facts(report) for line in plain_lines(fact))
    add_case("check", "verdict", outcome, overview.headline(report), facts)

    for claim in report.claims:
        outcome = {"proven": None, "refuted": "failure", "open": "skipped"}[claim.status]
        name = f"{claim.kind}: {claim.name}" if claim.kind != "quality" else claim.name
        add_case("claims", name, outcome, claims.effect_with_status(claim), "")

    for task in sorted(check.tasks, key=lambda task: task.id):
        row = task_row(task)
        cells = zip(TASK_HEADER, row, strict=True)
        details = "\n".join(f"{label}: {cell}" for label, cell in cells if cell)
        outcome = "failure" if regressed and task.status == "worse" else None
        name = f"{task.id[:8]} {shortened(task.task, _LONGEST_NAME)}"
        _, finding, means, *_ = row
        add_case("tasks", name, outcome, f"{finding}: {means}", details)

    totals = {
        "tests": str(len(suite)),
        "failures": str(len(suite.findall("testcase/failure"))),
        "errors": "0",
        "time": f"{check.spent.seconds:.3f}",
    }
    suite.attrib |= totals | {"skipped": str(len(suite.findall("testcase/skipped")))}
    root = ElementTree.Element("testsuites", totals)
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _text(text: str) -> str:
    """XML cannot hold control characters or these two, even as escapes."""
    return printable(text, keep_newlines=True).replace("\ufffe", "?").replace("\uffff", "?")
