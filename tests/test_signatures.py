"""A signature of the first release stays valid when a later release adds a field."""

import pytest
import released_store as released
from pydantic import create_model

from fairtrial.core.records.proposal import Arm
from fairtrial.rollout.decisions import Bounds, Decision, Release, Signed
from fairtrial.rollout.log import RolloutLog
from fairtrial.store import Store

STUDY = "adopted"

# The records on the way from `Signed` down to each signed one, and the field that leads there.
TO_DECISION = [(Signed, "decision")]
TO_RELEASE = [*TO_DECISION, (Decision, "release")]
PATHS = {
    Decision: TO_DECISION,
    Release: TO_RELEASE,
    Bounds: [*TO_RELEASE, (Release, "bounds")],
    Arm: [*TO_RELEASE, (Release, "candidate")],
}


@pytest.fixture(scope="module")
def released_signatures(tmp_path_factory):
    studies = released.unpack(tmp_path_factory.mktemp("released"))
    with Store(released.store_of(studies)) as store:
        log = RolloutLog(store, STUDY)
        log.catch_up()
    [approval] = log.decisions
    [adoption] = log.adoptions(trusted=None)
    return {"approval": approval, "adoption": adoption}


def signed_class_with_new_field(record):
    """`Signed` as a later release would define it, after adding `scored` to `record`."""
    # In any other module it would be a user's subclass, whose own fields are always hashed.
    later = create_model(
        record.__name__, __base__=record, __module__=record.__module__, scored=(float | None, 1.0)
    )
    for holder, field in reversed(PATHS[record]):
        later = create_model(holder.__name__, __base__=holder, **{field: (later, ...)})
    return later


def json_of(record, signed_json):
    for _, field in PATHS[record]:
        signed_json = signed_json[field]
    return signed_json


@pytest.mark.parametrize("record", PATHS)
@pytest.mark.parametrize("kind", ["approval", "adoption"])
def test_a_new_field_leaves_an_old_signature_valid(released_signatures, kind, record):
    old = released_signatures[kind]
    reread = signed_class_with_new_field(record)(**old.to_json())
    assert json_of(record, reread.to_json())["scored"] == 1.0
    assert reread.is_valid(STUDY, {old.key})


@pytest.mark.parametrize("record", PATHS)
@pytest.mark.parametrize("value", [0.2, None])
def test_an_old_signature_does_not_cover_another_value_of_it(released_signatures, record, value):
    old = released_signatures["approval"]
    edited = old.to_json()
    json_of(record, edited)["scored"] = value
    assert not signed_class_with_new_field(record)(**edited).is_valid(STUDY, {old.key})
