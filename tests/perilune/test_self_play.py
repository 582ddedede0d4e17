"""AlphaGo Zero, as whole runs."""

import itertools
import json
import os
import signal

import numpy as np
import onnxruntime
import pytest

import perilune
from actors.self_play import SelfPlay
from perilune import config, layers
from perilune.results.play import play
from perilune.run_folder import RunFolder
from perilune_core.games import Game
from tests import support
from tests.actors.test_search import played

SMALL = {
    "algorithm.blocks": 1,
    "algorithm.channels": 16,
    "algorithm.simulations": 24,
    "algorithm.batch_size": 64,
    "workers.envs": 64,
    "replay.warmup_steps": 1000,
    "replay.updates_per_step": 0.0625,
    "evaluation.every_steps": 4000,
    "checkpoint.snapshot_every_steps": 4000,
}


def self_play(game, out, steps, settings=SMALL):
    options = {"algorithm": "alphazero", "local": True, "quiet": True}
    return perilune.train(env=game, out=out, steps=steps, settings=settings, **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return self_play("tic_tac_toe", tmp_path_factory.mktemp("games") / "run", 12_000)


def test_it_learns_tic_tac_toe(run):
    last = run.evaluations[-1]
    assert last["success_rate"] >= 0.7 and last["rollout_loss_rate"] <= 0.1 and last["elo"] > 200
    assert last["snapshot_win_rate"] is not None and abs(last["q_bias_mean"]) < 0.3
    game, right = Game("tic_tac_toe"), []
    for line in ((0, 1, 2), (3, 4, 5), (2, 4, 6), (1, 4, 7)):  # the network alone completes a line
        for a, b, c in itertools.permutations(line):
            others = [cell for cell in (0, 8, 5, 7, 3) if cell not in line][:2]
            position = played(game, a, others[0], b, others[1])
            mask = position.state.legal_actions_mask()
            right.append(run.policy("last").act(game.planes([position])[0], mask) == c)
    assert np.mean(right) > 0.6


def test_each_rows_outcome_is_for_the_player_to_move():
    settings, spaces = config.resolve("alphazero", layers.from_keys({"env": "tic_tac_toe"}))
    collector = SelfPlay(settings, spaces, 0, np.random.default_rng(0))
    while collector.episodes < 20:
        collector.advance(20)
    rows = collector.take(final=False)
    np.testing.assert_allclose(rows["policy"].sum(1), 1, rtol=1e-6)
    assert not (rows["policy"] * ~rows["planes"][:, 2].reshape(-1, 9)).any()  # empty cells only
    games = np.split(rows["outcome"], np.flatnonzero(rows["planes"][:, 2].all((1, 2)))[1:])
    assert len(games) == collector.episodes and any(game[-1] for game in games)
    for game in games:  # whoever moves last has not lost
        assert game[-1] >= 0 and (game[1:] == -game[:-1]).all()


def test_one_cycle_runs_on_19_by_19(out):
    tiny = {"algorithm.channels": 4, "algorithm.simulations": 2, "algorithm.batch_size": 8}
    tiny |= {"workers.envs": 1, "replay.warmup_steps": 800, "evaluation.episodes": 0}
    run = self_play("go(board_size=19)", out, 1000, SMALL | tiny)
    assert run.summary["updates"] and run.summary["episodes"]
    arrays = RunFolder(out).read_policy("last").weights.arrays
    assert arrays["actor.stem.weight"].shape[2] == 17 and arrays["actor.moves.bias"].shape == (362,)


def test_eval_report_and_export_work(run, tmp_path):
    line = json.loads(support.perilune("eval", run.path, "--episodes", 6, "--json").stdout)
    assert line["episodes"] == 12 and {"elo", "rollout_win_rate", "q_bias_mean"} < set(line)
    support.perilune("report", run.path, "--out", tmp_path / "report.html")
    assert '"id": "elo"' in (tmp_path / "report.html").read_text()
    support.perilune("export", run.path, tmp_path / "net.onnx")
    game = Game("tic_tac_toe")
    position = played(game, 0, 3, 1, 4)
    mask = np.array([position.state.legal_actions_mask()], bool)
    [move], [shares], [value] = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(
        None, {"observation": game.planes([position]), "action_mask": mask}
    )
    assert move == shares.argmax() and mask[0, move] and -1 <= value <= 1
    assert shares[mask[0]].sum() == pytest.approx(1)
    assert "perilune play" in support.perilune("video", run.path, "a.gif", expect=2).stderr


def test_a_person_is_asked_again_after_an_illegal_move(run, monkeypatch, capsys):
    cells = (f"{row} {column}" for row in range(3) for column in range(3))
    typed = iter(["banana", "", "0,1", "(0,1)", *cells])
    monkeypatch.setattr("builtins.input", lambda _: next(typed))
    play(RunFolder(run.path), "last", True, {})
    said = capsys.readouterr().out
    assert "'banana' is not a legal move" in said and "'(0,1)' is not a legal move" in said
    assert said.endswith(("Perilune wins.\n", "It is a draw.\n"))
    assert "Perilune plays" in support.perilune("play", run.path, "--second").stdout


@pytest.mark.slow
def test_it_survives_deaths_scaling_and_a_resume(start, out):
    sets = [f"--set={key}={value}" for key, value in SMALL.items()]
    arguments = ["--algorithm", "alphazero", "--env", "tic_tac_toe", "--out", out, "--steps", "1e9"]
    run = start("train", *arguments, *sets)

    def goes_on():
        before = run.wait_until(lambda status: status["workers"] and status["updates"])
        run.wait_until(lambda status: status["updates"] > before["updates"] + 50)

    run.wait_until(lambda status: status["evaluation"])
    assert "perilune_eval_elo" in run.metrics() and "perilune_q_bias" in run.metrics()
    for role in ("worker", "learner", "replay"):
        os.kill(run.pids(role)[0], signal.SIGKILL)
        run.wait_until(lambda status, role=role: status["restarts"][role])
        goes_on()
    support.perilune("scale", out, 2)
    goes_on()
    run.process.terminate()
    stopped = run.finish()
    resumed = perilune.resume(out, steps=stopped["env_steps"] + 1000, local=True)
    assert resumed.status == "finished" and resumed.summary["updates"] > stopped["updates"]
