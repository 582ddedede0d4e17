"""What is made of a stored policy: scores, files and videos."""

import json
import sys

import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest
from PIL import Image
from safetensors import safe_open
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from perilune import BadInput, RunFailed, resume, train
from perilune.results import export, video
from perilune.results.confidence import margin
from perilune.run_folder import RunFolder
from perilune_core.weights import Weights
from tests.support import TOYS, perilune, quick_run


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (5, 2.776), (50, 2.010), (5000, 1.960)])
def test_an_interval_is_students(count, t):
    values = np.random.default_rng(0).normal(size=count)
    error = values.std(ddof=1) / count**0.5
    assert margin(values.std(), count) == pytest.approx(t * error, rel=1e-3)


def test_the_progression_is_of_five_policies_from_the_same_starts(run):
    lines = json.loads(perilune("eval", run, "--progression", "--episodes", 3, "--json").stdout)
    assert [line["env_steps"] for line in lines] == [0, 200, 500, 1000, 2000]
    alone = json.loads(perilune("eval", run, "--checkpoint", 500, "--episodes", 3, "--json").stdout)
    assert alone == lines[2]
    assert np.mean(alone["return_ci95"]) == pytest.approx(alone["return_mean"])
    assert "best, last, 0, 200" in perilune("eval", run, "--checkpoint", 7, expect=2).stderr


def test_an_export_says_which_run_made_it_and_holds_no_critic(run, tmp_path):
    perilune("export", run, tmp_path / "p.onnx", "--checkpoint", "last")
    perilune("export", run, tmp_path / "p.safetensors", "--checkpoint", "last")
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    with safe_open(tmp_path / "p.safetensors", "numpy") as file:
        assert not any("critic" in name for name in list(file.keys()))
        for metadata in (session.get_modelmeta().custom_metadata_map, file.metadata()):
            facts = json.loads(metadata["perilune"])
            assert (facts["run"]["name"], facts["run"]["env"]) == ("run", "Pendulum-v1")
            assert facts["env_steps"] == 2000
    for count in (1, 77):
        [actions] = session.run(None, {"observation": np.ones((count, 3), np.float32)})
        assert actions.shape == (count, 1)


def test_an_export_that_acts_differently_is_not_written(run, tmp_path, monkeypatch):
    def unscaled(weights, metadata, model_of=export.model_of):
        arrays = weights.arrays | {"observation.scale": np.ones(3, np.float32)}
        return model_of(Weights(weights.head, arrays), metadata)

    monkeypatch.setattr(export, "model_of", unscaled)
    with pytest.raises(RunFailed, match="acts differently"):
        export.export(RunFolder(run), "best", tmp_path / "p.onnx")
    assert not (tmp_path / "p.onnx").exists()


def test_a_video_has_its_size_and_a_moving_panel_for_each_run(run, trained, tmp_path):
    perilune("video", run, trained, tmp_path / "v.mp4", "--size", "1920x1080", "--seconds", 0.3)
    facts, *frames = imageio_ffmpeg.read_frames(tmp_path / "v.mp4")
    assert facts["size"] == (1920, 1080) and len(frames) == 9 + 30
    first, last = (np.frombuffer(frames[i], np.uint8).reshape(1080, 1920, 3) for i in (0, -1))
    moved = abs(first.astype(int) - last).max(2) > 60
    assert (
        moved[:, :960].sum() == pytest.approx(moved[:, 960:].sum(), rel=0.1) and moved.sum() > 500
    )


def test_a_gif_of_the_progression(run, tmp_path):
    perilune("video", run, tmp_path / "v.gif", "--progression", "--size=800x300", "--seconds", 0.5)
    with Image.open(tmp_path / "v.gif") as gif:
        assert gif.size == (800, 300) and gif.n_frames > 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["video", "v.avi"], ".mp4 or .gif"),
        (["video", "v.mp4", "--size", "3840x2160"], "1920x1080"),
        (["export", "p.pt"], ".onnx or .safetensors"),
        (["export", "run/checkpoints/best/policy.safetensors"], "own checkpoints"),
        (["export", "/proc/p.onnx"], "cannot write"),
        (["play"], "not a board game"),
    ],
)
def test_bad_input_is_refused(run, arguments, message):
    assert message in perilune(arguments[0], run, *arguments[1:], expect=2, cwd=run.parent).stderr


def test_a_damaged_or_missing_policy_is_named(run):
    folder = RunFolder(run)
    folder.policy_path("best").write_bytes(b"torn")
    folder.policy_path("last").unlink()
    for checkpoint, message in (("best", "not a readable"), ("last", "no last policy yet")):
        with pytest.raises(BadInput, match=message):
            export.export(folder, checkpoint, run / "p.onnx")


def test_an_environment_without_pictures_is_told_what_it_needs(out):
    quick_run(f"{TOYS}:Homing", out, 300)
    said = perilune("video", out, out / "v.gif", "--trust", expect=2).stderr
    assert 'render_mode="rgb_array"' in said


def test_a_missing_extra_says_what_to_install(run, tmp_path, monkeypatch):
    for module in ("onnx", "imageio_ffmpeg", "pyspiel", "tensorboard.compat.proto.event_pb2"):
        monkeypatch.setitem(sys.modules, module, None)
    folder, new = RunFolder(run), tmp_path / "new"
    for extra, use in {
        "onnx": lambda: export.export(folder, "best", run / "p.onnx"),
        "video": lambda: video.film([(folder, ["best"])], run / "v.gif", None, 0, 1, {}, False),
        "tensorboard": lambda: quick_run("Pendulum-v1", new, 9, {"metrics.tensorboard": True}),
        "games": lambda: train(algorithm="alphazero", out=new),
    }.items():
        with pytest.raises(BadInput, match=rf"pip install '\.\[{extra}\]'"):
            use()
    assert not new.exists()


def test_tensorboard_reads_every_evaluation_across_a_resume(out):
    quick_run(f"{TOYS}:Homing", out, 2000, {"metrics.tensorboard": True})
    lines = resume(out, steps=3000, trust=True, local=True, quiet=True).evaluations
    events = EventAccumulator(str(out / "tensorboard")).Reload()
    logged = {event.step: event.value for event in events.Scalars("evaluation/return_mean")}
    assert logged == pytest.approx({line["env_steps"]: line["return_mean"] for line in lines})
    assert len(logged) == 3 and events.Scalars("loss/critic")
