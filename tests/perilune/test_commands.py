"""The commands, on runs in one process."""

import json
import socket
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

from perilune import load_policy
from perilune.run_folder import RunFolder
from tests.support import PERILUNE, TOYS, perilune, toy_command
from tests.toys import Homing

SHORT = ("steps=2500", "checkpoint.snapshot_every_steps=2000")
EVALUATION_KEYS = {
    *("env_steps", "updates", "seconds", "return_mean", "return_std", "success_rate"),
    *("q_mean", "mc_return_mean", "q_bias_mean", "q_bias_normalized", "q_bias_uncorrected"),
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "run"
    perilune(*toy_command("timed_homing", out, *SHORT), "--local")
    return RunFolder(out)


def test_a_run_leaves_its_folder_complete(finished):
    summary, lines = json.loads(finished.summary.read_text()), finished.read_evaluations()
    assert (summary["status"], summary["format_version"], summary["env_steps"]) == (
        "finished",
        2,
        2500,
    )
    assert summary["updates"] == lines[-1]["updates"] == (2500 - 200) * summary["replay_ratio"]
    assert summary["updates_per_second"] > 0
    assert [line["env_steps"] for line in lines] == [1000, 2000, 2500]
    assert all(line.keys() >= EVALUATION_KEYS for line in lines)
    assert finished.read_policy("best").evaluation == max(
        lines, key=lambda line: line["return_mean"]
    )
    assert finished.read_policy("last").updates == summary["updates"]
    assert finished.snapshot_steps() == [0, 1000, 2000]
    status = json.loads(perilune("status", finished.path, "--json").stdout)
    assert (status["status"], status["replay_rows"], status["processes"]) == ("finished", 2500, [])
    assert "is not running" in perilune("stop", finished.path).stdout


def test_two_local_runs_of_one_seed_are_identical_and_another_seed_differs(finished, tmp_path):
    def outcome(folder):
        lines = [line | {"seconds": 0} for line in folder.read_evaluations()]
        return lines, folder.policy_path("last").read_bytes()

    for seed in (0, 1):
        often = "--set=checkpoint.every_seconds=0.01"  # the clock must have no say
        perilune(
            "train",
            finished.config,
            often,
            "--local",
            "--seed",
            seed,
            "--out",
            tmp_path / str(seed),
        )
    assert (
        outcome(RunFolder(tmp_path / "0"))
        == outcome(finished)
        != outcome(RunFolder(tmp_path / "1"))
    )


def test_eval_scores_held_out_episodes_once_the_environments_code_is_named(finished):
    assert "--trust" in perilune("eval", finished.path, expect=2).stderr
    assert "--trust" in perilune("resume", finished.path, "--steps", 9999, expect=2).stderr
    arguments = ("eval", finished.path, "--checkpoint", "last", "--episodes", 4, "--json")
    line = json.loads(perilune(*arguments, "--trust").stdout)
    assert line == json.loads(perilune(*arguments, "--env", f"{TOYS}:timed_homing").stdout)
    assert line.keys() >= EVALUATION_KEYS
    assert -2 < line["return_mean"] != finished.read_evaluations()[-1]["return_mean"]


def test_a_strangers_run_runs_none_of_its_code(finished, tmp_path):
    code = tmp_path / "planted.py"
    code.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    subprocess.run(["cp", "-r", finished.path, tmp_path / "run"], check=True)
    folder = RunFolder(tmp_path / "run")
    folder.config.write_text(finished.config.read_text().replace(str(TOYS), str(code)))
    for command, expect in (("eval", 2), ("resume", 2), ("status", 0)):
        perilune(command, folder.path, expect=expect)
    assert not (tmp_path / "ran").exists()


def test_a_strangers_run_opens_no_port_to_others(finished, out):
    subprocess.run(["cp", "-r", finished.path, out], check=True)
    RunFolder(out).config.write_text(finished.config.read_text().replace("127.0.0.1", "0.0.0.0"))
    said = perilune("resume", out, "--env", f"{TOYS}:timed_homing", expect=2).stderr
    assert "name it again with --set replay.host" in said


def test_a_run_saves_though_nobody_reads_its_output(out):
    command = [PERILUNE, *toy_command("Homing", out, "steps=400"), "--local"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert (process.returncode, RunFolder(out).read_policy("best").env_steps) == (0, 400)


def test_an_environment_that_fails_now_and_then_does_not_end_the_run(out):
    said = perilune(*toy_command("Brittle", out, "steps=3000"), "--local").stdout
    assert said.count("worker 0 raised RuntimeError: worn out") > 3
    assert "finished at 3,000 steps" in said


def test_load_policy_needs_neither_torch_nor_ray(finished):
    script = (
        f"import perilune, sys; action = perilune.load_policy({str(finished.path)!r}).act([0.9]);"
        "assert -2 <= action[0] < -1 and not {'torch', 'ray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "sets",
    [
        ["algorithm=ddpg", "algorithm.exploration.kind=ornstein-uhlenbeck"],
        ["algorithm=td3", "env.kwargs.dtype=float64", "algorithm.layer_norm=true"],
        ["algorithm=sac", "replay.priority_exponent=0.6"],
        ["env.kwargs.discrete=true", "algorithm.exploration.decay_steps=1000"],
        ["replay.updates_per_step=null", "steps=3000", "evaluation.every_steps=1e6"],
    ],
    ids=["ddpg", "td3", "sac", "dqn", "ratio-off"],
)
def test_each_algorithm_solves_a_toy(sets, out):
    perilune(*toy_command("Homing", out, "steps=4000", *sets), "--local")
    policy, env = (
        load_policy(out, "last"),
        gym.wrappers.RecordEpisodeStatistics(Homing("discrete" in sets[0])),
    )
    if "float64" in str(sets):
        env = gym.wrappers.RecordEpisodeStatistics(Homing(dtype="float64"))
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        for _ in range(10):
            observation, *_ = env.step(policy.act(observation))
    assert np.mean(env.return_queue) > -1.5


def test_images_train(out):
    perilune(*toy_command("Pixels", out, "steps=400"), "--local")
    assert load_policy(out).act(np.zeros((4, 4, 3), np.uint8)).shape == (1,)


def test_stop_at_return_keeps_the_very_snapshot_that_reached_it(out):
    perilune(*toy_command("Homing", out, "steps=1e6"), "--local", "--stop-at-return", -1)
    folder = RunFolder(out)
    *earlier, reached = folder.read_evaluations()
    assert all(line["return_mean"] < -1 for line in earlier)
    assert folder.read_policy("best").evaluation == folder.read_policy("last").evaluation == reached
    assert json.loads(folder.summary.read_text())["status"] == "finished"


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --env NoSuchThing-v0", "NoSuchThing"),
        ("train --set algorithm.gama=0.9", "Did you mean algorithm.gamma"),
        ("train --set gamma", "KEY=VALUE"),
        ("train --preset fats", "Did you mean fast"),
        ("train missing.yaml", "cannot read missing.yaml"),
        ("train --metrics-port {port}", "already in use. Choose another with --metrics-port"),
        ("train --set replay.port={port}", "already in use. Choose another with --set replay.port"),
        ("train --set replay.capacity=1e12", "needs 80,000.0 GB"),
        ("train --set replay.address=127.0.0.1:{port}", "perilune replay-server"),
        ("train --out mine", "already exists: choose another --out"),
        ("replay-server --port {port}", "already in use"),
        ("eval mine", "not a run folder"),
        *(
            []
            if torch.cuda.is_available()
            else [("train --device cuda", "no GPU here: use --device cpu")]
        ),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_changes_nothing(
    arguments, message, tmp_path, taken_port
):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").touch()
    done = perilune(*arguments.format(port=taken_port).split(), expect=2, cwd=tmp_path)
    assert message in done.stderr
    assert len(done.stderr.splitlines()) <= 2
    assert [path.name for path in tmp_path.rglob("*")] == ["mine", "notes.txt"]


def test_presets_lists_and_prints():
    assert "reference" in perilune("presets").stdout
    assert "tau: 0.005" in perilune("presets", "reference").stdout
