import numpy as np
import pytest

import perilune
from perilune.prefill import prefill_rows
from perilune_core.arrays import concatenate
from tests.spaces import Signpost
from tests.support import quick_run, toy_settings
from tests.toys import Homing

STEPS = {
    "observations": [[0, 1], [1, 1], [2, 1]],
    "actions": [[0, 10], [0.5, 20], [1, 30]],
    "rewards": [[1], [2], [3]],
    "next_observations": [[1, 1], [2, 1], [3, 1]],
    "terminations": [0, 0, 1],
}


def rows_of(path, **changes):
    np.savez(path, **{k: v for k, v in (STEPS | changes).items() if v is not None})
    return concatenate(list(prefill_rows(*toy_settings("Counter", f"replay.prefill={path}"))))


def test_steps_in_the_environments_units_become_rows(tmp_path):
    rows = rows_of(tmp_path / "é steps.npz")
    assert rows["action"].tolist() == [[-1, -1], [0, 0], [1, 1]]
    assert rows["reward"].tolist() == [1, 2, 3]
    assert rows["discount"] == pytest.approx([0.9, 0.9, 0])
    assert rows["next_observation"].tolist() == STEPS["next_observations"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"terminations": None, "dones": [0, 0, 1]}, "needs the arrays terminations, and has"),
        ({"rewards": [1, 2]}, "differ in length: 2, 3"),
        ({"rewards": [1, np.nan, 3]}, "reward holds a NaN"),
        ({"actions": [[0, 0]] * 3}, "action is out of bounds"),
        ({"observations": [[1, 2, 3]] * 3}, r"of shape \(2,\)"),
        ({"rewards": np.array([1, None, 3])}, "Object arrays cannot be loaded"),
    ],
)
def test_a_wrong_file_is_named(changes, message, tmp_path):
    with pytest.raises(perilune.BadInput, match=rf"steps\.npz: .*{message}"):
        rows_of(tmp_path / "steps.npz", **changes)


def test_a_dicts_parts_are_named_by_their_paths(out, tmp_path):
    parts = {"sign.0": [7, 9], "sign.1": [[0], [1]], "x": [[1, 2], [3, 4]]}
    arrays = {f"{s}observations.{k}": v for k, v in parts.items() for s in ("", "next_")}
    np.savez(tmp_path / "d.npz", actions=[0, 2], rewards=[1, 0], terminations=[0, 1], **arrays)
    run = quick_run(Signpost, out, 300, {"replay.prefill": tmp_path / "d.npz"})
    assert run.summary["replay_rows"] == 302


def test_a_run_learns_from_an_earlier_ones_rows_which_earn_no_updates(out, tmp_path):
    first = quick_run(Homing, tmp_path / "first", 1500, {"replay.capacity": 1200})
    settings = {"replay.prefill": first.path, "replay.warmup_steps": 0}
    run = quick_run(Homing, out, 8, settings | {"replay.updates_per_step": 60})
    assert (run.summary["replay_rows"], run.summary["updates"]) == (1208, 480)
    assert run.evaluations[-1]["return_mean"] > -1  # random play gets -6
    assert perilune.resume(out, env=Homing, steps=9, local=True).summary["replay_rows"] == 1209
    with pytest.raises(perilune.BadInput, match=r"gamma=0\.9: set the same"):
        quick_run(Homing, tmp_path / "other", 8, settings | {"algorithm.gamma": 0.5})
    with pytest.raises(perilune.BadInput, match="its observations are"):
        quick_run(Signpost, tmp_path / "other", 8, settings)
