"""Times Stable-Baselines3 or SBX, and prints the result as JSON."""

import importlib
import sys
import time
import timeit

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv

LANDER = "LunarLanderContinuous-v3"
GIVE_UP_STEPS = 1_000_000
ZOO_PPO = {"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "ent_coef": 0.01}
ZOO_PPO |= {"gamma": 0.999, "gae_lambda": 0.98}
ZOO_A2C = {"gamma": 0.995, "learning_rate": 8.3e-4, "ent_coef": 1e-5}


def copies(count: int, env: str = LANDER) -> DummyVecEnv:
    return DummyVecEnv([lambda: gym.make(env)] * count)


def rate(library: str, algorithm: str, updates: str) -> float:
    """Updates a second, after compiling. 32 at a time lets SBX fuse them into one call."""
    shape = {"policy_kwargs": {"net_arch": [256, 256] if algorithm == "sac" else [400, 300]}}
    if algorithm != "sac":
        shape["action_noise"] = NormalActionNoise(np.zeros(2), np.full(2, 0.1))
    model = getattr(importlib.import_module(library), algorithm.upper())(
        "MlpPolicy", copies(1), learning_starts=1024, train_freq=32, gradient_steps=32, **shape
    )
    assert model.batch_size == 256
    model.learn(1024 + 96)
    began = time.perf_counter()
    model.learn(int(updates), reset_num_timesteps=False)
    return int(updates) / (time.perf_counter() - began)


def solve(library: str, seed: str) -> float:
    """Seconds of training until PPO, at RL Zoo's settings, first averages 200 over 10 episodes.

    Its policy changes once a rollout, so it is scored once a rollout. Scoring is not timed.
    """
    ppo = importlib.import_module(library).PPO
    began = time.perf_counter()
    model = ppo("MlpPolicy", copies(16), seed=int(seed), **ZOO_PPO)
    seconds = 0.0
    while model.num_timesteps < GIVE_UP_STEPS:
        model.learn(16 * 1024, reset_num_timesteps=model.num_timesteps == 0)
        seconds += time.perf_counter() - began
        if mean_return(model) >= 200:
            break
        began = time.perf_counter()
    return seconds


def steps(library: str, algorithm: str, count: str, seed: str) -> float:
    """Steps a second at RL Zoo's lander settings, after the first round and its compiling."""
    torch.set_num_threads(1)  # which is the quicker for networks this small
    kind = getattr(importlib.import_module(library), algorithm)
    if algorithm == "PPO":
        model = kind("MlpPolicy", copies(16), seed=int(seed), **ZOO_PPO)
    else:
        model = kind("MlpPolicy", copies(8, "LunarLander-v3"), seed=int(seed), **ZOO_A2C)
    model.learn(1)
    began, first = time.perf_counter(), model.num_timesteps
    model.learn(int(count) - first, reset_num_timesteps=False)
    return (model.num_timesteps - first) / (time.perf_counter() - began)


def predict() -> float:
    """Seconds for one action of a 400 x 300 actor, with the better of one thread and all."""
    from stable_baselines3 import DDPG

    model, times = DDPG("MlpPolicy", copies(1), buffer_size=1, device="cpu"), []
    observation = np.random.default_rng(0).random(8, np.float32)
    for threads in (torch.get_num_threads(), 1):
        torch.set_num_threads(threads)
        times.append(
            timeit.timeit(lambda: model.predict(observation, None, None, True), number=5000)
        )
    return min(times) / 5000


def within(env: str, seconds: str, seed: str) -> list[float]:
    """The return and the steps of SBX's TD3, at its defaults, after training for that long."""
    from sbx import TD3

    deadline = time.perf_counter() + float(seconds)
    model = TD3("MlpPolicy", env, seed=int(seed))
    model.learn(10**9, callback=lambda *_: time.perf_counter() < deadline)
    return [float(mean_return(model, env)), model.num_timesteps]


def shape(folder: str, world: str, width: str) -> list[float]:
    """Stable-Baselines3's steps/s with no updates, and its updates/s with no steps."""
    from stable_baselines3 import DQN, TD3

    sys.path.append(folder)
    envs = DummyVecEnv([getattr(importlib.import_module("worlds"), world)] * 24)
    common = {"buffer_size": 20_000, "learning_starts": 256, "gradient_steps": 0, "train_freq": 8}
    network = {"net_arch": [int(width)] * 2}
    if world == "Pixels":
        network["features_extractor_kwargs"] = {"features_dim": 128}
        greedy = {"exploration_initial_eps": 0.05}
        model = DQN("CnnPolicy", envs, batch_size=32, policy_kwargs=network, **greedy, **common)
    else:
        noise = NormalActionNoise(np.zeros(17), np.full(17, 0.1))
        model = TD3("MlpPolicy", envs, action_noise=noise, policy_kwargs=network, **common)
    model.learn(1000)
    began, first = time.perf_counter(), model.num_timesteps
    model.learn(10**9, lambda *_: time.perf_counter() < began + 4, reset_num_timesteps=False)
    steps = (model.num_timesteps - first) / (time.perf_counter() - began)
    model.train(4, model.batch_size)
    began, updates = time.perf_counter(), 0
    while time.perf_counter() < began + 4:
        model.train(10, model.batch_size)
        updates += 10
    return [steps, updates / (time.perf_counter() - began)]


def mean_return(model: BaseAlgorithm, env: str = LANDER) -> float:
    envs = copies(10, env)
    envs.seed(1_000_000)
    observations, totals, flying = envs.reset(), np.zeros(10), np.ones(10, bool)
    while flying.any():
        observations, rewards, ended, _ = envs.step(
            model.predict(observations, deterministic=True)[0]
        )
        totals += rewards * flying
        flying &= ~ended
    return totals.mean()


JOBS = (rate, solve, steps, predict, within, shape)
print({job.__name__: job for job in JOBS}[sys.argv[1]](*sys.argv[2:]))
