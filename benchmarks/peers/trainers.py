"""Times Stable-Baselines3 or SBX on the continuous lander, and prints one number as JSON."""

import importlib
import sys
import time

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv

GIVE_UP_STEPS = 1_000_000


def landers(count: int) -> DummyVecEnv:
    return DummyVecEnv([lambda: gym.make("LunarLanderContinuous-v3")] * count)


def rate(library: str, algorithm: str, updates: str) -> float:
    """Updates a second, after compiling. 32 at a time lets SBX fuse them into one call."""
    shape = {"policy_kwargs": {"net_arch": [256, 256] if algorithm == "sac" else [400, 300]}}
    if algorithm != "sac":
        shape["action_noise"] = NormalActionNoise(np.zeros(2), np.full(2, 0.1))
    model = getattr(importlib.import_module(library), algorithm.upper())(
        "MlpPolicy", landers(1), learning_starts=1024, train_freq=32, gradient_steps=32, **shape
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
    zoo = {"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98}
    ppo = importlib.import_module(library).PPO
    began = time.perf_counter()
    model = ppo("MlpPolicy", landers(16), ent_coef=0.01, seed=int(seed), **zoo)
    seconds = 0.0
    while model.num_timesteps < GIVE_UP_STEPS:
        model.learn(16 * 1024, reset_num_timesteps=model.num_timesteps == 0)
        seconds += time.perf_counter() - began
        if mean_return(model) >= 200:
            break
        began = time.perf_counter()
    return seconds


def mean_return(model: BaseAlgorithm) -> float:
    envs = landers(10)
    envs.seed(1_000_000)
    observations, totals, flying = envs.reset(), np.zeros(10), np.ones(10, bool)
    while flying.any():
        observations, rewards, ended, _ = envs.step(
            model.predict(observations, deterministic=True)[0]
        )
        totals += rewards * flying
        flying &= ~ended
    return totals.mean()


print({"rate": rate, "solve": solve}[sys.argv[1]](*sys.argv[2:]))
