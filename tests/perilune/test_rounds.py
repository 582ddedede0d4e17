"""The algorithms that use each row once, as whole runs."""

import os
import signal

import numpy as np
import pytest

import perilune
from perilune import BadInput, RunFailed, config, layers, roles
from perilune.table_keeper import TableKeeper
from perilune_core.reports import LearnerState
from replay_server import wire
from replay_server.client import InProcess, Writer
from replay_server.replay import Replay
from replay_server.rpc import Unavailable
from replay_server.stubs import replay_pb2 as pb
from tests import support
from tests.spaces import Masked, Signpost
from tests.support import ROUNDS, TOYS, quick_run, small_for
from tests.toys import Homing, timed_homing

STEPS = {"actor-critic": 16_000, "es": 12_000}


@pytest.mark.parametrize("discrete", [False, True], ids=["continuous", "discrete"])
@pytest.mark.parametrize("algorithm", ROUNDS)
def test_each_solves_a_toy(algorithm, discrete, out):
    steps = STEPS.get(algorithm, 6000)
    settings = {"evaluation.every_steps": 1e6, "evaluation.episodes": 20}
    if algorithm == "es" and discrete:  # small steps seldom change which action is the likeliest
        settings |= {"algorithm.sigma": 0.3, "algorithm.learning_rate": 0.1}
    run = quick_run(lambda: Homing(discrete), out, steps, settings, algorithm=algorithm)
    assert run.evaluations[-1]["return_mean"] > -1.8  # random play gets -6
    assert ("q_bias_uncorrected" in run.evaluations[-1]) == (algorithm not in ("grpo", "es"))
    assert run.summary["max_policy_lag"] == 0 and not any(run.summary["restarts"].values())
    assert (
        steps
        <= run.summary["env_steps"]
        <= steps + 500 * (algorithm in ("reinforce", "grpo", "es"))
    )


def test_a_value_critic_is_judged_on_the_sampled_policy_past_the_time_limit(out):
    settings = {"evaluation.every_steps": 1e6, "evaluation.episodes": 100}
    line = quick_run(timed_homing, out, 10_000, settings, algorithm="ppo").evaluations[-1]
    assert (
        abs(line["q_bias_mean"]) < 0.25 * abs(line["mc_return_mean"]) and line["q_states"] == 1000
    )


@pytest.mark.parametrize("algorithm", ["ppo", "a3c", "actor-critic", "es"])
def test_no_illegal_action_is_taken(algorithm, out):
    run = quick_run(Masked, out, 600, algorithm=algorithm)
    assert run.summary["updates"] and not any(run.summary["restarts"].values())


def test_ppo_learns_from_images(out):
    settings = {
        "algorithm.gamma": 0,
        "algorithm.image_features": 16,
        "algorithm.entropy_weight": 0.05,
    }
    run = quick_run(lambda: Signpost("image"), out, 1500, settings, algorithm="ppo")
    assert run.evaluations[-1]["return_mean"] > 4.7


def first_round(algorithm, *sets):
    small = layers.from_keys(small_for(algorithm))
    sets = layers.from_overrides([f"env={TOYS}:Counter", f"algorithm={algorithm}", *sets])
    (settings, spaces), server = config.resolve(None, small, sets), InProcess(Replay())
    keeper = TableKeeper(server, settings, spaces, 60)
    keeper.create(pb.TableState()), keeper.open()
    roles.learner(settings, spaces, server, 1, LearnerState()).step()
    worker = roles.worker(settings, spaces, server, "w", 0, (0, 0))
    while worker.step():
        pass
    return wire.get_arrays(server("Sample", pb.SampleRequest(incarnation=1)).rows)


def test_a_group_shares_its_start_and_no_other_group_does():
    rows = first_round("grpo", "algorithm.group_size=3", "algorithm.round_groups=5")
    starts = rows["observation"][rows["step"] == 0, 1][rows["stream"][rows["step"] == 0].argsort()]
    assert [len(set(group)) for group in starts.reshape(5, 3)] == [1] * 5
    assert len(set(starts)) == 5 and rows["ended"].sum() == 15 == len(rows["ended"]) / 3


def test_what_an_evolution_worker_sends_does_not_grow_with_the_network():
    small, large = (first_round("es", f"algorithm.hidden=[{n},{n}]") for n in (2, 200))
    assert {n: a.nbytes for n, a in small.items()} == {n: a.nbytes for n, a in large.items()}
    assert not np.bincount(np.unique(small["seed"], return_inverse=True)[1], small["sign"]).any()


@pytest.mark.parametrize("key", ["algorithm.tau", "algorithm.n_step", "replay.capacity"])
def test_a_setting_that_would_be_ignored_is_refused(key, out):
    with pytest.raises(perilune.BadInput, match=f"{key} is not a setting of ppo"):
        perilune.train(algorithm="ppo", settings={key: 1}, out=out)


@pytest.mark.parametrize(("algorithm", "error"), [("ppo", BadInput), ("reinforce", RunFailed)])
def test_a_round_that_is_too_large_names_the_key_to_lower(algorithm, error, out, monkeypatch):
    monkeypatch.setattr(wire, "MAX_REPLY_BYTES", 1000)
    with pytest.raises(error, match="lower algorithm"):
        quick_run(Homing, out, 300, {"workers.count": 4}, algorithm=algorithm)


def test_an_environment_that_spoils_every_share_ends_the_run(out):
    settings = {"workers.envs": 1, "algorithm.round_episodes": 8}
    with pytest.raises(RunFailed, match="worn out"):
        quick_run(f"{TOYS}:Brittle", out, 300, settings, algorithm="reinforce")


def test_a_release_that_is_lost_is_tried_again():
    settings, spaces = config.resolve("es", layers.from_keys({"env": f"{TOYS}:Counter"}))
    server, losses = InProcess(Replay()), [Unavailable()]

    def flaky(method, *arguments):
        if method == "Insert" and losses:
            raise losses.pop()
        return server(method, *arguments)

    keeper = TableKeeper(flaky, settings, spaces, 5)
    keeper.create(pb.TableState()), keeper.open()
    roles.learner(settings, spaces, server, 1, LearnerState()).step()
    assert Writer(server, "dead").send(99).steps == 24
    keeper.release("dead")
    assert not Writer(server, "new").send(99).steps
    keeper.stats()
    assert Writer(server, "new").send(99).steps == 24


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ROUNDS)
def test_each_survives_a_workers_death_and_a_resume(algorithm, start, out):
    sets = [f"--set={key}={value}" for key, value in small_for(algorithm).items()]
    arguments = ["--env", f"{TOYS}:Homing", "--algorithm", algorithm, "--out", out, "--workers", 2]
    run = start("train", *arguments, "--steps", "1e9", *sets, "--set=evaluation.every_steps=1e6")

    def goes_on():
        before = run.wait_until(lambda status: status["workers"] and status["updates"])
        run.wait_until(lambda status: status["updates"] > before["updates"] + 20)

    goes_on()
    victims = ["worker", "replay", "learner"] if algorithm in ("ppo", "es") else ["worker"]
    for role in victims:
        os.kill(run.pids(role)[0], signal.SIGKILL)
        run.wait_until(lambda status, role=role: status["restarts"][role])
        goes_on()
    if algorithm in ("a2c", "grpo"):
        support.perilune("scale", out, 1)
        goes_on()
    lag = run.metrics()["perilune_policy_lag_updates"]
    run.process.terminate()
    stopped = run.finish()
    assert stopped["max_policy_lag"] == lag == 0 or algorithm == "a3c"
    resumed = perilune.resume(out, trust=True, steps=stopped["env_steps"] + 500, local=True)
    assert resumed.status == "finished" and resumed.summary["updates"] > stopped["updates"]
