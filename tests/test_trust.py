"""Whose keys count, who is a user, and approval with nothing but a store."""

import json
import shutil
import subprocess
import sys

import pytest
from openfeature import api
from openfeature.evaluation_context import EvaluationContext
from openfeature.track import TrackingEventDetails
from own_runner import Case
from released import Released, serve, set_provider
from typer.testing import CliRunner

import fairtrial as ft
from fairtrial.cli import app
from fairtrial.integrations.openfeature import Provider
from fairtrial.rollout import keys, make_key


@pytest.fixture
def key(tmp_path):
    return make_key(tmp_path / "key").read_text().removesuffix(" fairtrial\n")


@pytest.mark.parametrize(
    ("prefix", "why"),
    [
        ("@revoked *", "is revoked"),
        ("@cert-authority *.example.com", "certificate authority"),
        ("*@example.com Cert-Authority", "certificate authority"),
        ('no-pty,cert-authority,principals="a b"', "certificate authority"),
        ('a@example.com valid-before="20200101"', "expired at 20200101"),
        ('a@example.com namespaces="fairtrial",valid-before=202001011200Z', "expired"),
        ('expiry-time="20200101120000"', "expired"),
        ('a@example.com valid-after="29990101"', "not valid until"),
        ('a@example.com valid-before="2999-01-01"', "not a time"),
        ('a@example.com namespaces="git,file"', "namespaces"),
        ('a@example.com namespaces="*,!fair*"', "namespaces"),
    ],
)
def test_these_lines_give_no_trust(key, tmp_path, prefix, why, caplog):
    file = tmp_path / "allowed"
    file.write_text(f"# approvers\n{prefix} {key}\n")
    with pytest.raises(ft.InputError, match=f"line 2 of .*{why}"):
        keys.trusted(file)
    other = make_key(tmp_path / "other")
    assert keys.trusted([file, other]) == keys.trusted(other) and why in caplog.text


@pytest.mark.parametrize(
    "line",
    [
        "{} cert-authority @revoked",
        'a@example.com namespaces="git,fairtrial" {}',
        'a@example.com namespaces="*",valid-after="20200101",valid-before="29990101Z" {}',
        'command="echo \\"a\\" cert-authority",no-pty {}',
    ],
)
def test_these_lines_give_trust(key, line):
    assert keys.trusted(line.format(key)) == {key}


def test_a_revocation_in_one_source_holds_for_all_in_a_service(tmp_path, caplog):
    made = Released(tmp_path)
    revocation = f"@revoked * {made.trust[0].read_text()}"
    with made.rollout(trust=[*made.trust, revocation]) as rollout:
        assert set(serve(rollout, range(9))) == {"baseline"}
    assert "is revoked" in caplog.text


def test_requests_with_no_user_take_no_part(tmp_path):
    made = Released(tmp_path)  # every user is on one side or the other
    with made.rollout() as rollout:
        assert serve(rollout, [None, ""]) == ["baseline", "baseline"]
        assert "baseline" not in serve(rollout, [0, "None"])
    status = made.desk.status()
    assert status.candidate.admitted + status.control.admitted == 2


def test_track_logs_a_bad_event_and_raises_nothing(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(Case, "limits", None)
    made = Released(tmp_path)
    with made.rollout() as rollout:
        set_provider(Provider(rollout), "bad events")
        client, user = api.get_client("bad events"), EvaluationContext("user")
        client.get_integer_value("n", 9, user)
        bad = [(5, {}), (None, {}), (1, {"cost_usd": "free"}), (1, {"scores": [1]})]
        for value, attributes in bad:
            client.track("quality", user, TrackingEventDetails(value, attributes))
    assert caplog.text.count("was not recorded") == len(bad)


STUDY = """
import pydantic, fairtrial as ft
class Config(pydantic.BaseModel):
    small: bool = False
def agent(config, task):
    ft.charge(cost_usd=0.002 if config.small else 0.01)
    return 1.0
study = ft.Study(agent, baseline=Config(), tasks=[{"n": n} for n in range(120)],
                 budget=ft.Budget(usd=100), name="shop", store="place")
"""


@pytest.mark.slow
def test_a_pass_is_approved_by_name_unless_the_store_knows_of_an_edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, call):
        (tmp_path / "study.py").write_text(source)
        command = [sys.executable, "-B", "-c", f"from study import study; study.{call}"]
        subprocess.run(command, check=True)

    def approve(name, store="place"):
        signing = "--key key --make-key --yes --reviewer reviewer --reference R-1 --scope eu"
        return CliRunner().invoke(app, f"approve {name} --store {store} {signing} --json")

    run(STUDY, "prove({'small': True})")
    assert "no study 'shoe'" in approve("shoe").stdout
    shutil.copytree("place", "edited")
    approved = approve("shop")
    assert json.loads(approved.stdout)["decision"]["release"]["candidate"]["config"]["small"]
    assert "code was not loaded" in approved.stderr
    edited = STUDY.replace("return 1.0", "return 0.5").replace("place", "edited")
    run(edited, "recheck(everything=True)")
    assert "has been edited" in approve("shop", "edited").stdout
