import json
import os
import re
import subprocess
import sys

import pytest

import perilune
from perilune_core.files import read_json
from replay_server.stubs import replay_pb2
from tests import support
from tests.spaces import Masked
from tests.support import ROOT, SMALL, quick_run, toy_command, wait_for

EXAMPLES = ROOT / "examples"
ALGORITHM, ENCODER = f"{EXAMPLES}/own_algorithm.py:SoftQ", f"{EXAMPLES}/own_encoder.py:SumOfParts"
THERMOSTAT = f"{EXAMPLES}/own_environment.py:thermostat"


@pytest.mark.slow
def test_the_thermostat_heats_more_with_the_window_open(tmp_path):
    command = [sys.executable, EXAMPLES / "own_environment.py"]
    said = subprocess.check_output(command, cwd=tmp_path, text=True)
    closed, opened = map(int, re.findall(r"(\d+) W", said))  # the room loses 560 W and 1,400 W
    assert 0 < closed < opened < 3000 and "Q-bias" in said
    [summary] = tmp_path.glob("runs/*/summary.json")
    assert read_json(summary)["best_return"] > -15  # random heating scores about -190


def test_the_own_algorithm_is_short_learns_and_has_its_own_settings(out):
    assert len((EXAMPLES / "own_algorithm.py").read_text().splitlines()) < 60
    run = quick_run(Masked, out, 1500, {"algorithm.softness": 0.02}, algorithm=ALGORITHM)
    assert run.evaluations[-1]["success_rate"] == 1
    assert "softness: 0.02" in (out / "config.yaml").read_text()
    with pytest.raises(perilune.BadInput, match=r"Did you mean algorithm\.softness"):
        quick_run(Masked, out, 1, {"algorithm.softnes": 1}, algorithm=ALGORITHM)


def test_the_own_encoder_learns_and_runs_only_when_it_is_named(out):
    run = quick_run(THERMOSTAT, out, 3000, {"algorithm.encoder": ENCODER})
    assert run.evaluations[-1]["return_mean"] > -20
    with pytest.raises(perilune.BadInput, match="own encoder"):
        perilune.load_policy(out)
    with pytest.raises(perilune.BadInput, match=r"--set algorithm\.encoder"):
        perilune.resume(out, env=THERMOSTAT, steps=3100)
    cold = {"celsius": [17], "window_open": 1}
    assert perilune.load_policy(out, encoder=ENCODER).act(cold) == run.policy().act(cold) > 2000


@pytest.mark.slow
def test_an_own_algorithm_and_encoder_train_resume_and_score_on_ray(out):
    env = ["--env", f"{ROOT}/tests/spaces.py:Signpost", "--algorithm", ALGORITHM]
    sets = [f"--set={each}" for each in (*SMALL, f"algorithm.encoder={ENCODER}")]
    support.perilune("train", *env, *sets, "--steps", 1000, "--out", out)
    assert "changed  steps" in support.perilune("resume", out, "--trust", "--steps", 4000).stdout
    line = json.loads(support.perilune("eval", out, "--trust", "--json").stdout)
    assert line["return_mean"] > 4


@pytest.mark.slow
def test_an_outside_client_alone_feeds_a_run(start, out, tmp_path):
    sets = ("steps=4000", "workers=0", "evaluation.episodes=0")
    run = start(*toy_command("Homing", out, *sets))
    address = wait_for(lambda: read_json(run.folder.addresses).get("replay"))
    (tmp_path / "replay_pb2.py").symlink_to(replay_pb2.__file__)  # what protoc writes
    token = {"PERILUNE_TOKEN": read_json(run.folder.tokens)["writer"], "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, EXAMPLES / "outside_client.py", address, "4000"]
    said = subprocess.check_output(command, env=os.environ | token, text=True, timeout=100)
    assert re.search(r"has 4000 steps; the weights were of update [1-9]", said)
    summary = run.finish()
    assert (summary["replay_rows"], summary["replay_ratio"]) == (4000, 0.25)
    assert perilune.load_policy(out).act([1]) < -1 < 1 < perilune.load_policy(out).act([-1])
