"""Every kind of space under every algorithm, through the Python API in this process."""

from itertools import cycle

import numpy as np
import onnxruntime
import pytest
from gymnasium.vector.utils import batch_space, iterate

import perilune
from perilune import registry
from perilune.results.export import export
from perilune.results.onnx_graph import input_dtype, input_name
from perilune.run_folder import RunFolder
from tests.spaces import ACTIONS, OBSERVATIONS, Anything, Masked, Signpost
from tests.support import ROUNDS, quick_run

KINDS = {
    "continuous": ["box", "scalar", "integers"],
    "discrete": ["discrete"],
    "multi-discrete": ["multi-discrete", "multi-binary"],
}
IMAGES = ["grey", "floats-last", "nested"]
MATRIX = [
    (algorithm, observations, actions)
    for algorithm, entry in registry.ALGORITHMS.items()
    if algorithm != "alphazero"
    for observations, actions in zip(
        OBSERVATIONS, cycle(a for k in entry.actions for a in KINDS[k])
    )
    if observations != "text" and not (observations in IMAGES and algorithm in ("a3c", "es"))
]


@pytest.mark.parametrize(("algorithm", "observations", "actions"), MATRIX)
def test_it_trains_and_exports_a_policy_of_raw_observations(algorithm, observations, actions, out):
    settings = {} if algorithm in ROUNDS else {"algorithm.batch_size": 8, "replay.warmup_steps": 24}
    run = quick_run(lambda: Anything(observations, actions), out, 40, settings, algorithm=algorithm)
    assert run.summary["updates"] and not any(run.summary["restarts"].values())
    assert run.evaluations[-1]["return_mean"] == 5

    policy, space = perilune.load_policy(out), batch_space(OBSERVATIONS[observations], 3)
    batch = space.sample()
    alone = [policy.act(observation) for observation in iterate(space, batch)]
    assert all(action in ACTIONS[actions] for action in alone)
    np.testing.assert_allclose(policy.act(batch), alone, atol=1e-4)

    for kind in ("safetensors", "onnx"):
        export(RunFolder(out), "best", out.with_suffix(f".{kind}"))
    copy = perilune.load_policy(out.with_suffix(".safetensors"))
    np.testing.assert_array_equal(copy.act(batch), policy.act(batch))
    inputs = {input_name(x): x.within(batch).astype(input_dtype(x)) for x in policy.layout.leaves}
    [exported] = onnxruntime.InferenceSession(out.with_suffix(".onnx")).run(None, inputs)
    np.testing.assert_allclose(exported, alone, atol=1e-3)
    assert exported.dtype == ACTIONS[actions].dtype


@pytest.mark.parametrize(
    ("observations", "actions", "algorithm", "message"),
    [
        ("text", "box", None, "TransformObservation"),
        ("scalar", "dict", None, "TransformAction"),
        ("scalar", "multi-binary", "dqn", "multi-discrete: use --algorithm ppo or a2c"),
        ("grey", "box", "es", "trains no encoder"),
        ("scalar", "discrete", "sac", "use --algorithm dqn"),
    ],
)
def test_a_pairing_that_cannot_work_is_refused(observations, actions, algorithm, message, out):
    with pytest.raises(perilune.BadInput, match=message):
        quick_run(lambda: Anything(observations, actions), out, 40, algorithm=algorithm)
    assert not out.exists()


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("shown_as", ["dict", "image"])
def test_it_learns_from_dicts_and_images(shown_as, continuous, out):
    settings = {"algorithm.gamma": 0, "algorithm.batch_size": 32, "algorithm.image_features": 16}
    run = quick_run(lambda: Signpost(shown_as, continuous), out, 4000, settings)
    assert run.evaluations[-1]["return_mean"] > 4.7


@pytest.mark.parametrize("source", ["info", "observation", "method"])
def test_a_mask_binds_exploration_targets_and_the_policy(source, out):
    settings = {"algorithm.gamma": 1, "algorithm.n_step": 1, "algorithm.target_every": 10}
    run = quick_run(lambda: Masked(source), out, 2000, settings | {"evaluation.episodes": 200})
    assert not any(run.summary["restarts"].values())
    assert run.evaluations[-1]["success_rate"] == 1
    # A target that ignored the next mask would count 3 for each later step, in place of 2.33.
    assert abs(run.evaluations[-1]["q_bias_mean"]) < 0.25
    assert "on 200 of 200" in export(RunFolder(out), "last", out.with_suffix(".onnx"))
    policy, mask = run.policy("last"), np.int8([1, 1, 0, 0])
    if source == "observation":
        assert policy.act({"action_mask": mask, "steps": [0]}) == 1
    else:
        assert policy.act([0], action_mask=mask) == 1
        with pytest.raises(ValueError, match="pass action_mask"):
            policy.act([0])


def test_stacked_frames_are_stored_once_and_come_back_from_a_checkpoint(out):
    settings = {"env.frame_stack": 4, "algorithm.batch_size": 8, "replay.updates_per_step": 0.01}
    run = quick_run(lambda: Signpost("image"), out, 1000, settings)
    frames = 1000 + 1000 // 5  # one for each step and each reset
    stored = sum(path.stat().st_size for path in out.glob("checkpoints/last/rows-*"))
    assert frames * 18 * 18 * 3 < stored < 1.3 * frames * 18 * 18 * 3
    assert run.policy().act(np.zeros((4, 18, 18, 3), np.uint8)) in range(3)
    resumed = perilune.resume(out, env=lambda: Signpost("image"), steps=1100, local=True)
    assert resumed.summary["replay_rows"] == 1100
