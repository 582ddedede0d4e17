import pytest

from perilune import layers, sizing
from perilune.ledger import Ledger, Totals
from tests.support import perilune, toy_command, toy_settings


def ledger_of(workers, learner_waiting, workers_waiting, *sets, idle_cores=4):
    ledger = Ledger(toy_settings("Homing", f"workers.count={workers}", *sets)[0], Totals(), 0)
    ledger.processes, ledger.losses = [{"role": "worker"}] * workers, {"critic": 1.0}
    ledger.rates = {
        "learner_waiting": learner_waiting,
        "workers_waiting": workers_waiting,
        "workers_cores": 1,
        "idle_cores": idle_cores,
    }
    return ledger


@pytest.mark.parametrize("first", [1, 7, 32])
@pytest.mark.parametrize(("enough", "settled"), [(0.2, {1}), (5.5, {5, 6, 7}), (99, {32})])
def test_the_automatic_count_settles_on_the_fewest_that_feed_the_learner(first, enough, settled):
    counts = [first]
    for _ in range(6):
        count = counts[-1]
        waiting = max(0, 1 - count / enough), max(0, 1 - enough / count)
        counts.append(sizing.automatic_count(ledger_of(count, *waiting)))
    assert counts[-1] == counts[-2] and counts[-1] in settled


@pytest.mark.parametrize(
    ("ledger", "limit", "words"),
    [
        ((2, 0.5, 0.0), "environments", "would help: try 5"),
        ((8, 0.0, 0.8), "learner", "would not help, and 2 would do"),
        ((2, 0.6, 0.9), "replay", "would not help"),
        ((2, 0.0, 0.1, "replay.updates_per_step=null"), "environments", "would help"),
    ],
)
def test_status_says_what_limits_the_run(ledger, limit, words):
    status = ledger_of(*ledger).live_status()
    assert status["bottleneck"] == limit and words in status["advice"]


def test_workers_are_not_added_to_a_machine_that_is_full():
    ledger = ledger_of(2, 0.5, 0.0, idle_cores=0)
    assert sizing.automatic_count(ledger) == 2
    assert "every core is busy" in sizing.advice(ledger)


@pytest.mark.slow
def test_scaling_up_and_down_loses_no_row_and_keeps_the_ratio(start, out):
    run = start(*toy_command("Homing", out, "steps=1e9"))
    run.wait_for_learning()
    for count in (4, 2):
        assert f"{count} of {count}" in perilune("scale", out, count).stdout
        assert run.wait_for_learning()["workers"] == run.metrics()["perilune_workers"] == count
    assert "would not help" in perilune("status", out).stdout
    assert "1,024 workers at most" in perilune("scale", out, 5000, expect=2).stderr
    assert "from 1 up" in perilune("scale", out, 0, expect=2).stderr
    perilune("stop", out)
    summary = run.finish()
    assert summary["replay_rows"] == summary["env_steps"]
    assert summary["replay_ratio"] == pytest.approx(0.25, rel=0.2)
    assert sum(summary["restarts"].values()) == 0
    assert layers.from_file(run.folder.config)["workers"]["count"] == 2
    assert "not running" in perilune("scale", out, 3, expect=2).stderr


@pytest.mark.slow
def test_automatic_workers_grow_for_a_slow_environment_and_shrink_when_it_is_quick(
    start, out, tmp_path
):
    (tmp_path / "all").write_text("slow")
    sets = (f"env.kwargs.folder={tmp_path}", "steps=1e9", "workers.max=3")
    run = start(*toy_command("Faulty", out, *sets), "--workers=auto")
    run.wait_until(lambda status: status["workers"] == 3)
    (tmp_path / "all").unlink()
    run.wait_until(lambda status: status["workers"] < 3 and status["updates"])


def test_automatic_workers_need_the_ratio(out):
    command = toy_command("Homing", out, "replay.updates_per_step=null")
    assert "give a number" in perilune(*command, "--workers=auto", expect=2).stderr
