import signal

import pytest

from perilune import BadInput, control
from perilune.run_folder import RunFolder
from perilune.sweep import points
from tests.support import perilune, toy_command, wait_for


def command(out, *more, toy="Homing"):
    return ["sweep", *toy_command(toy, out)[1:], *more]


def statuses(out):
    runs = (RunFolder(path.parent) for path in out.glob("*/config.yaml"))
    return {run.name: control.status(run)["status"] for run in runs}


def test_a_grid_is_crossed_with_the_seeds_under_names_that_are_safe():
    found = points(["algorithm.hidden=[8,8],[4]", "env=a/b.py:C, D-v0"], "1, 5-6")
    assert len(found) == 12 and not any(set(name) & set("/ []:") for name in found)
    assert list(found.values())[-1] == {
        "seed": 6,
        "algorithm": {"hidden": [4]},
        "env": {"id": "D-v0"},
    }


@pytest.mark.parametrize(
    ("grid", "seeds", "message"),
    [(["gamma"], "1", "KEY=A,B"), ([], "0", "--seeds"), (["a=1,2"], "999", "1,000 at most")],
)
def test_a_bad_plan_is_refused(grid, seeds, message):
    with pytest.raises(BadInput, match=message):
        points(grid, seeds)


def test_no_run_starts_if_any_has_a_bad_setting(out):
    assert "gamma" in perilune(*command(out, "--grid", "algorithm.gamma=0.9,7"), expect=2).stderr
    assert not out.exists()


@pytest.mark.slow
def test_a_failed_run_leaves_the_rest_and_the_report(out, tmp_path):
    for name in ("bad", "good"):
        (tmp_path / name).mkdir()
    (tmp_path / "bad" / "all").write_text("huge reward")
    grid = ["--grid", "env.kwargs.folder=bad,good", "--set", "algorithm.reward_scale=1"]
    arguments = command(out, *grid, "--seeds", 1, "--steps", 1000, "--parallel", 1, toy="Faulty")
    done = perilune(*arguments, expect=1, cwd=tmp_path)
    assert "1 of 2 runs failed" in done.stderr and "NaN or infinite" in done.stdout
    assert sorted(statuses(out).values()) == ["failed", "finished"]
    assert "folder=good" in (out / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_goes_on_after_an_interruption(start, out, how):
    arguments = command(out, "--local", "--steps", 30_000, "--parallel", 2)
    first = start(*arguments)
    wait_for(lambda: len(list(out.glob("*/checkpoints/best"))) >= 2)
    first.process.send_signal(how)
    first.process.wait(60)
    if how == signal.SIGINT:
        assert statuses(out) == {"seed=0": "stopped", "seed=1": "stopped"}
    earlier = RunFolder(out / "seed=0").read_evaluations()[0]
    assert "3 to go" in perilune(*arguments).stdout
    assert statuses(out) == {f"seed={seed}": "finished" for seed in range(3)}
    assert RunFolder(out / "seed=0").read_evaluations()[0] == earlier
    assert "0 to go" in perilune(*arguments).stdout and (out / "report.html").exists()
    assert "algorithm.tau" in perilune(*arguments, "--set", "algorithm.tau=0.3", expect=2).stderr


@pytest.mark.slow
def test_solved_runs_stay_and_a_damaged_one_stops_no_other(out):
    arguments = command(out, "--local", "--stop-at-return", -99)
    perilune(*arguments, "--seeds", 2, "--steps", 2000)
    (out / "seed=1" / "config.yaml").write_text("{")
    (out / "seed=1" / "summary.json").write_text("{")
    done = perilune(*arguments, "--seeds", 3, "--steps", 3000, expect=1)
    assert "2 to go" in done.stdout and "seed=2: finished" in done.stdout
    assert "1 of 3 runs failed" in done.stderr and "seed=1" in (out / "report.html").read_text()
