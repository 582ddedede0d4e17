import re

import pytest

from perilune import check
from perilune.launch import Session
from perilune_core.errors import RunFailed
from tests.support import TOYS, perilune, toy_settings


def said_of(toy, *sets):
    lines = []
    check.check(*toy_settings(toy, *sets), Session(local=True), lines.append)
    return "\n".join(lines)


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr("perilune.trial.LEARNING_SECONDS", 0.1)


def test_a_sound_environment_gets_figures_and_advice_from_a_real_worker():
    said = perilune("check", "CartPole-v1").stdout
    assert "warning" not in said and "10 terminated, 0 truncated" in said
    assert "0.04 GB for 1,000,000 rows" in said
    assert re.search(r"algorithm +dqn", said) and re.search(r"workers +\d+, to feed", said)


@pytest.mark.parametrize(
    ("toy", "sets", "warning"),
    [
        ("Unseeded", [], "one seed gave two episodes"),
        ("Unseeded", [], "outside its space"),
        ("Counter", ["env.kwargs.ending=null"], "no episode ended"),
    ],
)
def test_a_broken_rule_is_a_warning(toy, sets, warning):
    assert warning in said_of(toy, *sets)


@pytest.mark.parametrize("fault", ["nan observation", "nan reward", "raise"])
def test_what_would_end_a_run_fails_the_check(fault, tmp_path):
    (tmp_path / "all").write_text(fault)
    with pytest.raises(RunFailed, match=r"NaN or infinite|the engine fell off"):
        said_of("Faulty", f"env.kwargs.folder={tmp_path}")


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "said"), [("segfault", "crashed"), ("hang", "did not answer")])
def test_a_crash_or_a_hang_is_named(fault, said, tmp_path):
    (tmp_path / "all").write_text(fault)
    sets = [f"--set=env.kwargs.folder={tmp_path}", "--set=workers.hang_seconds=5"]
    assert said in perilune("check", f"{TOYS}:Faulty", *sets, expect=1).stderr
