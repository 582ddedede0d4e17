"""`perilune export`: a policy as one file, which is tried out before it is written."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from perilune import __version__, layers
from perilune.results.onnx_graph import input_dtype, input_name, model_of
from perilune.run_folder import RunFolder
from perilune_core.arrays import Array, Arrays
from perilune_core.errors import BadInput, RunFailed
from perilune_core.extras import require
from perilune_core.files import save_as
from perilune_core.layout import MASK_KEY, Layout, nested
from perilune_core.policy import Policy
from perilune_core.spaces import ContinuousActions
from perilune_core.weights import Snapshot, Weights

TRIALS = 200
# Of a continuous action's range. Rounding may also tip a rare tie between discrete ones.
TOLERANCE, TIES = 1e-4, 0.01
_FOR_TRAINING = ("critic.", "parameters.")


def export(folder: RunFolder, checkpoint: str, file: Path) -> str:
    if (kind := file.suffix.lower()) not in (".onnx", ".safetensors"):
        raise BadInput(f"{file} must end in .onnx or .safetensors")
    if file.resolve().is_relative_to(Path(folder.location, "checkpoints")):
        raise BadInput(f"{file} is among the run's own checkpoints: choose another place")
    trained, settings = folder.read_policy(checkpoint), layers.from_file(folder.config)
    arrays = {n: a for n, a in trained.weights.arrays.items() if not n.startswith(_FOR_TRAINING)}
    snapshot = replace(trained, weights=Weights(trained.weights.head, arrays))
    origin = {"name": folder.name, "checkpoint": checkpoint, "perilune": __version__}
    for key in ("algorithm.name", "env.id", "seed"):
        value: Any = layers.flatten(settings).get(key)  # a file's folder is its author's business
        origin[key.partition(".")[0]] = Path(value).name if ".py:" in str(value) else value
    if kind == ".onnx":
        if "own_encoder" in arrays:
            raise BadInput("ONNX cannot hold your own encoder's code: export to .safetensors")
        facts = {"run": origin, "env_steps": trained.env_steps, "evaluation": trained.evaluation}
        data = model_of(snapshot.weights, {"perilune": json.dumps(facts)})
    else:
        data = snapshot.to_bytes(run=origin)
    checked = _check(trained.weights, file, data)
    save_as(file, data)
    size = f"{len(data) / 1e3:,.0f} kB"
    return f"wrote {file}: the policy of step {trained.env_steps:,}, {size}\n{checked}"


def _check(weights: Weights, file: Path, data: bytes) -> str:
    if "own_encoder" in weights.arrays:  # whose code is not run unasked
        stored = Snapshot.from_bytes(data, file).weights.arrays
        if not all(np.array_equal(array, weights.arrays[name]) for name, array in stored.items()):
            raise RunFailed("the exported weights differ from the trained ones")
        return "its weights are the trained policy's; `load_policy` needs the encoder named"
    policy = Policy(weights)
    inputs = _trial_inputs(policy.layout, weights.arrays)
    observation = nested({leaf.path: inputs[input_name(leaf)] for leaf in policy.layout.leaves})
    expected = policy.act(observation, inputs.get(MASK_KEY))
    if file.suffix.lower() == ".onnx":
        runtime = require("onnx", "onnxruntime")
        session = runtime.InferenceSession(data, providers=["CPUExecutionProvider"])
        [actions] = session.run(["action"], inputs)
    else:
        written = Snapshot.from_bytes(data, file).weights
        actions = Policy(written).act(observation, inputs.get(MASK_KEY))
    smooth = isinstance(space := policy.actions, ContinuousActions) and not space.whole
    allowed: Any = 2 * TOLERANCE * getattr(space, "radius", 0) if smooth else 0
    close = abs(actions.astype(float) - expected) <= allowed + 1e-6 * smooth * abs(expected)
    wrong = TRIALS - int(close.reshape(TRIALS, -1).all(1).sum())
    if wrong > (0 if smooth else TIES * TRIALS):
        raise RunFailed(f"the exported policy acts differently on {wrong} of {TRIALS} observations")
    return f"it acts as the trained policy does on {TRIALS - wrong} of {TRIALS} observations"


def _trial_inputs(layout: Layout, arrays: Arrays) -> Arrays:
    """Drawn around what the normaliser has seen, so that the environment is not needed."""
    rng, inputs, start = np.random.default_rng(0), {}, 0
    mean, scale = (arrays[f"observation.{name}"].ravel() for name in ("mean", "scale"))
    for leaf in layout.leaves:
        size = math.prod(leaf.shape)
        values: Array
        if leaf.sizes:
            values = rng.integers(leaf.sizes, size=(TRIALS, size)) + leaf.starts
        elif leaf.dtype == "uint8":
            values = rng.integers(256, size=(TRIALS, size), dtype=np.uint8) / np.float32(
                leaf.gain or 1
            )
        else:
            span = slice(start, start + size)
            values = mean[span] + rng.standard_normal((TRIALS, size)) / scale[span]
        if leaf.path == (MASK_KEY,) and layout.mask_from == "observation":
            values = _masks(rng, size)
        start += size * (not leaf.sizes and not leaf.axes)
        inputs[input_name(leaf)] = values.reshape(TRIALS, *leaf.shape).astype(input_dtype(leaf))
    if layout.mask_from in ("info", "method"):
        inputs[MASK_KEY] = _masks(rng, layout.mask_size)
    return inputs


def _masks(rng: np.random.Generator, size: int) -> Array:
    return (rng.random((TRIALS, size)) < 0.5) | (np.arange(size) == size - 1)
