import os
import signal
import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
import torch

import perilune
from tests.ray_nodes import RayNodes
from tests.support import SMALL, TOYS, quick_run
from tests.toys import Homing

# As a notebook has it: the class lives in a __main__ that has no file.
PROGRAM = f"""
import os, sys, psutil, perilune, ray, gymnasium as gym, numpy as np
from perilune import layers

class Ticking(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)
    def __init__(self, pay): self.pay = pay
    def reset(self, *, seed=None, options=None): return 0, {{}}
    def step(self, action): return 1, self.pay, True, False, {{}}

def train(pay):
    settings, seen = layers.flatten(layers.from_overrides({SMALL})), []
    run = perilune.train(
        env=lambda: Ticking(pay), steps=400, settings=settings, on_evaluation=seen.append
    )
    assert (run.status, seen[-1]["return_mean"], seen) == ("finished", pay, run.evaluations)
"""


def test_the_callback_hears_each_evaluation_and_can_stop_the_run(out):
    seen = []

    def enough(line):
        seen.append(line)
        return np.float64(line["env_steps"]) >= 2000

    run = quick_run(Homing, out, 1e9, on_evaluation=enough)
    assert (run.status, run.path, seen) == ("stopped", out, run.evaluations)
    assert [line["env_steps"] for line in seen[:2]] == [1000, 2000]


@pytest.mark.parametrize(
    ("callback", "raised"),
    [
        (lambda line: 1 / 0, ZeroDivisionError),
        (lambda line: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt),
    ],
)
def test_an_error_or_ctrl_c_reaches_the_caller_once_the_run_is_saved(callback, raised, out):
    with pytest.raises(raised):
        quick_run(Homing, out, 1e9, {"evaluation.every_steps": 300}, on_evaluation=callback)
    assert list(out.glob("checkpoints/last/manifest.*"))


def test_it_trains_from_another_thread_and_in_silence(out, capsys):
    thread = threading.Thread(target=quick_run, args=[Homing, out, 300])
    thread.start(), thread.join()
    assert perilune.load_policy(out).act([0.5]).shape == (1,)
    assert capsys.readouterr().out == ""


def test_keywords_and_wrappers_apply_in_order(out):
    wrappers = [
        {"TimeLimit": {"max_episode_steps": 4}},
        lambda env: gym.wrappers.TransformReward(env, lambda _: 3),
        {"gymnasium.wrappers:ClipReward": {"max_reward": 2}},
        "TimeAwareObservation",
    ]
    run = quick_run(Homing, out, 300, {"env.wrappers": wrappers, "env.kwargs.length": 99})
    assert run.evaluations[-1]["return_mean"] == 8
    assert run.policy().act([0.5, 1]).shape == (1,)


def test_one_call_leaves_no_code_behind_for_the_next(out, tmp_path):
    quick_run(lambda: Homing(), out, 210)
    with pytest.raises(perilune.BadInput, match="was given from Python"):
        perilune.resume(out, trust=True, steps=220)
    file = tmp_path / "edited.py"
    for length in (3, 4):
        file.write_text(f"from tests.toys import Counter\nmake = lambda: Counter({length})")
        run = quick_run(f"{file}:make", tmp_path / str(length), 210)
        assert run.evaluations[-1]["return_mean"] == length


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": Homing()}, "give a function"),
        ({"env": Homing, "settings": {"env.kwargs.length": np.ones(2)}}, "inside a function"),
        ({"env": lambda lock=threading.Lock(): Homing()}, "cannot be sent to the workers"),  # noqa: B008
        ({"settings": {"env.wrappers": "TimeLimt"}}, "Did you mean TimeLimit"),
        ({"settings": {"env.wrappers": "NormalizeObservation"}}, "normalize_observations"),
        ({"settings": {"algorithm.encoder": f"{TOYS}:Homing"}}, "must be a torch module"),
        ({"algorithm": Homing}, "whose head is one of"),
    ],
)
def test_what_cannot_work_is_refused(arguments, message, out):
    with pytest.raises(perilune.BadInput, match=message):
        perilune.train(out=out, **arguments)
    assert not out.exists()


@pytest.mark.slow
@pytest.mark.sealed
def test_it_trains_twice_and_then_inside_the_callers_ray(tmp_path):
    rest = """
before = dict(os.environ)
train(1), train(2)
assert not ray.is_initialized() and not psutil.Process().children()
assert not [name for name in os.environ.keys() - before.keys() if "RAY" in name]
ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.2")
kept = ray.put(7)
train(3)
assert ray.get(ray.remote(num_cpus=2)(lambda x: x + 1).remote(kept), timeout=60) == 8
"""
    nodes = RayNodes()
    command = [sys.executable, "-c", PROGRAM + rest]
    environment = {k: v for k, v in nodes.environment.items() if not k.startswith("RAY_AUTH")}
    try:
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=200)
    finally:
        nodes.close()
    assert len(list(tmp_path.glob("runs/lambda-dqn-0-*"))) == 3


def test_a_resume_without_evaluations_keeps_the_best_policy(out):
    quick_run(Homing, out, 1000)
    best = (out / "checkpoints" / "best" / "policy.safetensors").read_bytes()
    perilune.resume(out, env=Homing, steps=2000, local=True, settings={"evaluation.episodes": 0})
    assert (out / "checkpoints" / "best" / "policy.safetensors").read_bytes() == best


def test_a_resume_without_its_summary_loses_no_row(out):
    perilune.resume(quick_run(Homing, out, 300), env=Homing, steps=1000, local=True)
    (out / "summary.json").unlink()
    summary = perilune.resume(out, env=Homing, steps=1100, local=True).summary
    assert (summary["starts"], summary["replay_rows"]) == (3, 1100)


def test_an_encoder_with_dropout_repeats_in_a_local_run(out):
    def dropping(example):
        return torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Dropout(0.5))

    runs = [quick_run(Homing, out / name, 400, {"algorithm.encoder": dropping}) for name in "ab"]
    assert runs[0].policy("last").act([0.1]) == runs[1].policy("last").act([0.1])
