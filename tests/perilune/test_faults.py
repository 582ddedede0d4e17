"""Faults in a live run, with nobody stepping in."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest

from perilune import load_policy
from perilune.checkpoints import Checkpoints
from perilune.run_folder import RunFolder
from perilune.table_keeper import table_state
from tests.support import PERILUNE, is_running, perilune, toy_command, wait_for

pytestmark = pytest.mark.slow
RATIO = 0.25


@pytest.fixture
def train(start, out, tmp_path):
    def started(*sets):
        common = ("steps=1e9", "checkpoint.every_seconds=2", f"replay.updates_per_step={RATIO}")
        return start(*toy_command("Faulty", out, f"env.kwargs.folder={tmp_path}", *common, *sets))

    return started


def wait_for_replacement(run, role, pid):
    """Every counter is watched meanwhile, and none may fall."""
    totals = {}

    def replaced():
        now = {name: value for name, value in run.metrics().items() if "_total" in name}
        assert all(now[name] >= value for name, value in totals.items())
        totals.update(now)
        return run.pids(role) not in ([], [pid])

    wait_for(replaced)
    status = run.wait_for_learning()
    assert replaced()
    return status


def assert_ratio_holds(status):
    assert status["updates"] == pytest.approx((status["env_steps"] - 200) * RATIO, abs=300)


def test_a_worker_is_replaced_whatever_its_environment_does(train, tmp_path):
    run = train("workers.hang_seconds=8", "workers.max_growth_mb=60")
    run.wait_for_learning()
    faults = {
        "kill": "worker 0 died",
        "raise": "worker 0 raised RuntimeError: the engine fell off",
        "segfault": "worker 0 died",
        "nan observation": "worker 0 raised ValueError: the environment returned a NaN",
        "hang": "worker 0 did not answer",
        "leak": "worker 0 grew by",
    }
    for count, (fault, message) in enumerate(faults.items(), 1):
        [pid], said = run.pids("worker"), len(run.output)
        os.kill(pid, signal.SIGKILL) if fault == "kill" else (tmp_path / str(pid)).write_text(fault)
        assert_ratio_holds(wait_for_replacement(run, "worker", pid))
        assert message in run.output[said:]
        assert run.metrics()["perilune_restarts_total:worker"] == count
        assert not os.path.exists(f"/proc/{pid}/fd/0")
    assert 'raise RuntimeError("the engine fell off")' in run.folder.faults.read_text()


def test_the_evaluator_is_replaced_and_no_evaluation_is_lost(train, tmp_path):
    run = train("workers.hang_seconds=8", "evaluation.skip_when_behind=false")
    run.wait_for_learning()
    for fault in (signal.SIGKILL, signal.SIGSTOP, "raise", "segfault"):
        [pid] = run.pids("evaluator")
        (tmp_path / str(pid)).write_text(fault) if isinstance(fault, str) else os.kill(pid, fault)
        wait_for_replacement(run, "evaluator", pid)
    perilune("stop", run.folder.path)
    assert run.finish()["restarts"] == {"worker": 0, "learner": 0, "replay": 0, "evaluator": 4}
    steps = [line["env_steps"] for line in run.folder.read_evaluations()][:-1]
    assert steps == list(range(1000, steps[-1] + 1, 1000))


def test_waiting_on_the_limiter_is_no_hang_and_the_learner_and_server_come_back(train):
    run = train("workers.hang_seconds=4")
    run.wait_until(lambda status: (status["best_return"] or -9) > -1)
    saved = run.status()["env_steps"]
    wait_for(
        lambda: (
            run.status()["env_steps"] > saved + 3000
            and run.metrics().get("perilune_checkpoint_age_seconds", np.inf) < 1
        )
    )

    [pid] = run.pids("learner")
    os.kill(pid, signal.SIGSTOP)
    waited = run.metrics()["perilune_wait_seconds_total:worker"]
    wait_for(lambda: run.metrics()["perilune_wait_seconds_total:worker"] > waited + 6)
    before = run.status()
    os.kill(pid, signal.SIGKILL)
    status = wait_for_replacement(run, "learner", pid)
    assert_ratio_holds(status)
    run.wait_until(lambda now: now["replay_rows"] > before["replay_rows"])
    assert status["rows_lost"] == 0
    assert 0 <= status["updates_lost"] < before["updates"]  # it did not start from nothing

    [pid] = run.pids("replay")
    os.kill(pid, signal.SIGKILL)
    assert_ratio_holds(wait_for_replacement(run, "replay", pid))
    perilune("stop", run.folder.path)
    summary = run.finish()
    assert summary["restarts"] == {"worker": 0, "learner": 1, "replay": 1, "evaluator": 0}
    assert summary["rows_lost"] < status["env_steps"]
    # To within a chunk, which may have been on its way when the server died.
    assert summary["replay_rows"] + summary["rows_lost"] == pytest.approx(
        summary["env_steps"], abs=300
    )
    assert f"{summary['rows_lost']:,} were lost" in run.output
    assert run.folder.read_evaluations()[-1]["return_mean"] > -1.5


def test_the_learner_and_server_can_die_together_before_the_first_checkpoint(train):
    run = train("checkpoint.every_seconds=1e6")
    run.wait_for_learning()
    pids = {role: run.pids(role)[0] for role in ("replay", "learner")}
    for pid in pids.values():
        os.kill(pid, signal.SIGKILL)
    for role, pid in pids.items():
        status = wait_for_replacement(run, role, pid)
    assert_ratio_holds(status)
    assert status["rows_lost"] > 1000


def test_a_killed_supervisor_leaves_no_orphan_and_its_run_resumes(train, out):
    run = train("checkpoint.every_seconds=4", "evaluation.skip_when_behind=false")
    wait_for(lambda: list(out.glob("checkpoints/last/manifest.*")))
    run.wait_for_learning()
    family = run.process.children(recursive=True)
    os.kill(run.pids("worker")[0], signal.SIGSTOP)  # it cannot even notice
    run.kill()
    wait_for(lambda: not any(map(is_running, family)), 30)
    assert json.loads(perilune("status", out, "--json").stdout)["status"] == "dead"
    assert json.loads(run.folder.summary.read_text())["env_steps"] > 0

    steps = (Checkpoints(run.folder).open(pytest.fail).totals.env_steps // 1000 + 4) * 1000
    assert (
        "restored step"
        in perilune("resume", out, "--trust", "--steps", steps, "--workers", 2).stdout
    )
    lines, summary = run.folder.read_evaluations(), json.loads(run.folder.summary.read_text())
    assert [line["env_steps"] for line in lines] == list(range(1000, steps + 1, 1000))
    assert (summary["env_steps"], summary["updates"]) == (steps, (steps - 200) * RATIO)


def test_an_environment_that_always_fails_ends_the_run_once_and_it_resumes(train, out, tmp_path):
    run = train("evaluation.every_steps=1e6")
    run.wait_for_learning()
    (tmp_path / "all").write_text("raise")
    summary = run.finish(expect=1)
    assert summary["status"] == "failed"
    assert run.output.count("Traceback") == run.output.count('raise RuntimeError("the engine') == 1
    (tmp_path / "all").unlink()
    said = perilune(
        "resume", out, "--trust", "--local", "--steps", summary["env_steps"] + 500
    ).stdout
    assert f"restored step {summary['env_steps']:,}" in said


def test_nan_stops_the_run_and_is_never_saved(train, out, tmp_path):
    run = train()
    run.wait_for_learning()
    wait_for(lambda: list(out.glob("checkpoints/last/manifest.*")))
    (tmp_path / "all").write_text("huge reward")
    assert "NaN" in run.finish(expect=1)["error"]
    assert "became NaN or infinite" in run.output
    store = Checkpoints(run.folder)
    assert all(
        np.isfinite(a).all() for a in store.learner_state(store.open(pytest.fail)).arrays.values()
    )
    assert all(np.isfinite(load_policy(out, which).act([0.5])) for which in ("best", "last"))


def test_a_full_disk_leaves_the_checkpoint_before_usable(tmp_path):
    disk, copy = tmp_path / "disk", tmp_path / "copy"
    disk.mkdir()
    script = (
        'mount -t tmpfs -o size=600k tmpfs "$0" && { "$@"; s=$?; cp -r "$0/run" copy; exit $s; }'
    )
    train = toy_command("Homing", disk / "run", "steps=1e9", "checkpoint.every_seconds=0.5")
    command = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        disk,
        PERILUNE,
        *train,
        "--local",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert (done.returncode, "No space left" in done.stderr, "Traceback" in done.stderr) == (
        1,
        True,
        False,
    )
    steps = table_state(Checkpoints(RunFolder(copy)).open(pytest.fail).table).env_steps
    said = perilune("resume", copy, "--trust", "--local", "--steps", steps + 500).stdout
    assert f"restored step {steps:,}" in said
