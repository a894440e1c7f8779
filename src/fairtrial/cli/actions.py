"""What each command calls, and what it shows."""

import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from rich.text import Text

from fairtrial.api.comparing import Comparison
from fairtrial.api.results import Result
from fairtrial.api.study import Study
from fairtrial.audit import verifying
from fairtrial.cli.loading import load, names_store
from fairtrial.cli.output import EXIT, Output, command
from fairtrial.core.errors import InputError
from fairtrial.engine.summary import StudySummary
from fairtrial.readers.text import read_text
from fairtrial.report.plan import plan_view
from fairtrial.report.progress import live_progress
from fairtrial.report.records import explanation_view, pinned_view, verification_view
from fairtrial.report.rollout import canary_headline
from fairtrial.report.summary import summary_view
from fairtrial.report.words import printable
from fairtrial.store import existing_store

__all__ = ["command", "load"]


def demo(output: Output, workers: int | None, store: str | None) -> None:
    import fairtrial.demo

    output.show(Text(f"{fairtrial.demo.__doc__}\n"))
    folder = store or tempfile.mkdtemp(prefix="fairtrial-demo-")
    run(output, fairtrial.demo.build(folder).with_options(workers=workers))
    output.show(Text("\nTo do this with your own agent, start from `fairtrial init`."))


def init(output: Output, path: Path) -> None:
    file = path if path.suffix == ".py" else path / "study.py"
    template = resources.files(__package__).joinpath("template.py.txt").read_text("utf-8")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(template)
    except OSError as error:
        raise InputError(
            f"{file} was not written: {error.strerror}. Name another file, as in "
            "`fairtrial init other.py`."
        ) from None
    output.document = {"file": str(file)}
    output.show(Text(f"Wrote {file}. Next: `fairtrial plan {file}`, then `fairtrial run {file}`."))


def plan(output: Output, study: Study[Any]) -> None:
    planned = study.plan()
    output.document = planned.to_json()
    output.show(plan_view(planned))


def run(output: Output, study: Study[Any]) -> None:
    if (planned := study.plan()).refusal is None and not planned.under_proof:
        output.tell(plan_view(planned) + "\n")
    with live_progress(output.aside) as watch:
        result = study.run(watch=watch)
    _conclude(output, study, result)


def search(output: Output, study: Study[Any]) -> None:
    with live_progress(output.aside) as watch:
        found = study.search(watch=watch)
    _show(output, found.summary)


def prove(output: Output, study: Study[Any]) -> None:
    with live_progress(output.aside) as watch:
        result = study.prove(watch=watch)
    _conclude(output, study, result)


def report(output: Output, target: str, place: str | None, file: Path | None) -> None:
    if not target.lower().endswith(".json"):
        output.point_to(load(target, store=place).report(file))
        return
    try:
        found = Comparison.model_validate_json(read_text(Path(target)))
    except ValidationError:
        raise InputError(
            f"{target} is not what `fairtrial compare --json` prints. For results, use "
            "`fairtrial compare FILE --report report.html`."
        ) from None
    output.point_to(found.report(file or Path(target).with_suffix(".html")))


def status(output: Output, study: Study[Any]) -> None:
    summary = study.status()
    canary = study.desk().status() if summary.proposal else None
    if canary is None or canary.release.proposal != summary.proposal:
        _show(output, summary)
    else:
        output.document = summary.to_json()
        output.show(summary_view(summary, canary_headline(canary)))


def explain(output: Output, study: Study[Any], **which: Any) -> None:
    explained = study.explain(**which)
    output.document = explained.to_json()
    output.show(explanation_view(explained))


def verify(output: Output, target: str, place: str | None) -> None:
    if names_store(target):
        with existing_store(target) as store:
            checked = [verifying.verify(store, name) for name in store.studies()]
        if not checked:
            raise InputError(f"{target} holds no study. Name a store that a study has run in.")
    else:
        checked = [load(target, store=place).verify()]
    ok = all(each.ok for each in checked)
    output.document = {"ok": ok, "studies": [each.to_json() for each in checked]}
    output.status = EXIT["pass" if ok else "fail"]
    for each in checked:
        output.show(verification_view(each))


def export(output: Output, study: Study[Any], file: Path) -> None:
    study.export(file)
    output.document = {"file": str(file)}
    output.show(Text(f"Wrote {file}. `fairtrial verify {file}` checks it on any machine."))


def pin(output: Output, study: Study[Any], file: Path | None, **how: bool) -> None:
    pinned = study.pin(file, **how)
    output.document = {"ok": pinned.ok, **pinned.to_json()}
    output.status = EXIT["pass" if pinned.ok else "fail"]
    output.show(pinned_view(pinned))


def _conclude(output: Output, study: Study[Any], result: Result[Any]) -> None:
    _show(output, result.summary)
    output.status = EXIT[result.verdict]
    try:
        output.point_to(study.report())
    except InputError as error:  # the verdict stands without it
        output.aside.print(Text(printable(str(error))))


def _show(output: Output, summary: StudySummary) -> None:
    output.document = summary.to_json()
    output.show(summary_view(summary))
