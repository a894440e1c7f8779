"""Copies of the store in format1_rich, which the first release wrote, and views of its studies.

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

import fairtrial as ft
from fairtrial.rollout import Desk

KEPT = Path(__file__).parent / "format1_rich"
PUBLIC_KEY = KEPT / "approver.pub"


def unpack(folder):
    """Puts a copy of the store in `folder`, and returns the module that defines its studies."""
    (folder / ".fairtrial").mkdir(parents=True)
    stored = gzip.decompress((KEPT / "store.sqlite.gz").read_bytes())
    (folder / ".fairtrial/store.sqlite").write_bytes(stored)
    return load_studies(folder)


def load_studies(folder):
    """A fresh import of study.py, whose studies use the store in `folder`."""
    file = shutil.copy(KEPT / "study.py", folder)
    spec = importlib.util.spec_from_file_location("released_studies", file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def store_of(studies):
    return Path(studies.__file__).parent / ".fairtrial"


def expected():
    """What the first release reported. format1_rich/write.py says what each entry is."""
    return json.loads((KEPT / "expected.json").read_text())


def already_executed():
    """The calls of agents and of steps that were paid for while the store was written."""
    return json.loads(gzip.decompress((KEPT / "executed.json.gz").read_bytes()))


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
