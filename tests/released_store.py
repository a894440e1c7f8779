"""Copies of the stores that releases wrote, and views of their studies.

`kept` is the folder of a release: format1_rich for 0.1, the default, or release_0_2 for 0.2.

Only public names are used here, so that the same code describes a study under the release that
wrote the store and under every later one.
"""

import gzip
import importlib.util
import json
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from unlabelled_study import read_sheet, write_sheet

import fairtrial as ft
from fairtrial.rollout import Desk

KEPT = Path(__file__).parent / "format1_rich"
PUBLIC_KEY = KEPT / "approver.pub"
KEPT_0_2 = Path(__file__).parent / "release_0_2"


def unpack(folder, kept=KEPT):
    """Puts a copy of the store in `folder`, and returns the module that defines its studies."""
    (folder / ".fairtrial").mkdir(parents=True)
    stored = gzip.decompress((kept / "store.sqlite.gz").read_bytes())
    (folder / ".fairtrial/store.sqlite").write_bytes(stored)
    return load_studies(folder, kept)


def load_studies(folder, kept=KEPT):
    """A fresh import of study.py, whose studies use the store in `folder`."""
    file = shutil.copy(kept / "study.py", folder)
    spec = importlib.util.spec_from_file_location("released_studies", file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def store_of(studies):
    return Path(studies.__file__).parent / ".fairtrial"


def expected(kept=KEPT):
    """What the release reported. The folder's write.py says what each entry is."""
    return json.loads((kept / "expected.json").read_text())


def already_executed(kept=KEPT):
    """The calls, of agents and others, that were paid for while the store was written."""
    return json.loads(gzip.decompress((kept / "executed.json.gz").read_bytes()))


def numeric_libraries():
    """Search's rounds are derived again only under the versions that decided them."""
    return {name: version(name) for name in ("numpy", "scipy")}


def describe(study):
    """Where a study stands, as JSON, without wording and without measured times."""
    summary = study.status()
    finding, assessment = summary.finding, summary.assessment
    of_others = [verdict.reason() for verdict in getattr(summary, "earlier", ())]
    return {
        "stage": summary.stage,
        "stale": summary.stale,
        "verdict": summary.verdict,
        # Those on other studies' verdicts are not in this study's record; see test_earlier.py.
        "reasons": [reason.code for reason in summary.reasons if reason not in of_others],
        "decisions": summary.decisions,
        "tried": summary.tried,
        "best": summary.best,
        "candidate": summary.candidate,
        "shortlist": assessment and [list(tested) for tested in assessment.diagnostics.shortlist],
        "finding": finding and finding.model_dump(mode="json", exclude={"reasons"}),
        "spent": {"usd": summary.spent.usd, "runs": summary.spent.runs},
    }


def desk(studies, name, now):
    return Desk(store_of(studies), study=name, clock=lambda: now)


def describe_canary(status):
    released_fields = {"admitted", "reported", "quality"}
    return {
        "stage": status.stage,
        "reason": status.reason and status.reason.code,
        "candidate": status.candidate.model_dump(include=released_fields),
        "control": status.control.model_dump(include=released_fields),
        "runs": status.runs,
        "spend_usd": status.spend_usd,
    }


def describe_check(check):
    """A check's result as JSON, without wording and without measured times."""
    return {
        "id": check.id,
        "verdict": check.verdict,
        "reasons": [reason.code for reason in check.reasons],
        "finding": check.finding.model_dump(mode="json", exclude={"reasons"}),
        "worse": sorted(task.id for task in check.worse),
        "spent": {"usd": check.spent.usd, "runs": check.spent.runs},
    }


def rollout(studies, name, scope, now, **options):
    given = {"trust": [PUBLIC_KEY], "fallback": studies.Config(), "timeout": 60} | options
    return ft.Rollout(store_of(studies), study=name, scope=scope, clock=lambda: now, **given)


def serve(service, users):
    """Serves each numbered user, of whom one in eleven is unhappy, and returns their arms."""
    arms = []
    for user in users:
        with service.assign(user) as turn:
            ft.charge(cost_usd=0.004)
            turn.report(quality=0.0 if user % 11 == 0 else 1.0)
        arms.append(turn.arm)
    return arms


def label(studies, study, count=None):
    """Labels the first `count` pairs that await a label, or all, and returns how many awaited."""
    sheet = store_of(studies).with_name("pairs.csv")
    sheet.unlink(missing_ok=True)
    awaiting = study.export_labels(sheet)
    rows = [row | {"right": studies.label_of(row)} for row in read_sheet(sheet)[:count]]
    study.import_labels(write_sheet(sheet, rows), reviewer="reviewer")
    return awaiting


def approximately(value):
    """A JSON value whose floats may differ in the last digits, as they do between processors."""
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item) for item in value]
    if isinstance(value, float):
        return pytest.approx(value, rel=1e-9, abs=1e-12)
    return value


def as_released(found, recorded):
    """`found` with only the fields that the release reported. Later ones may add fields."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {key: as_released(found[key], value) for key, value in recorded.items()}
    if isinstance(found, list) and isinstance(recorded, list) and len(found) == len(recorded):
        return [as_released(*pair) for pair in zip(found, recorded, strict=True)]
    return found
