"""The whole service: real Ray, gRPC and processes."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from perilune import control
from perilune_core.files import read_json
from replay_server.channel import Channel
from replay_server.rpc import Endpoint, Refused
from replay_server.stubs import control_pb2
from tests.support import (
    PERILUNE,
    ROOT,
    SMALL,
    TOYS,
    is_running,
    perilune,
    self_signed,
    toy_command,
    wait_for,
)

METRICS = {
    f"perilune_{name}"
    for name in (
        *("env_steps_total", "updates_total", "replay_rows", "workers", "eval_return"),
        *("q_predicted", "q_observed", "q_bias", "loss:critic", "loss:actor", "policy_lag_updates"),
        *("replay_ratio", "wait_seconds_total:learner", "wait_seconds_total:worker"),
        *("restarts_total:worker", "call_seconds_count:Sample", "checkpoint_age_seconds"),
    )
}


def test_a_live_run_can_be_watched_and_stopped(start, out):
    run = start(
        *toy_command("timed_homing", out, "steps=1e9", "checkpoint.every_seconds=1"), "--workers", 2
    )
    wait_for(run.folder.config.exists)
    assert not {"perilune_q_bias", "perilune_eval_return"} & run.metrics().keys()
    wait_for(lambda: run.metrics().keys() >= METRICS)
    run.wait_until(lambda status: status["workers"] == 2)

    status = json.loads(perilune("status", out, "--json").stdout)
    roles = sorted(process["role"] for process in status["processes"])
    assert roles == ["evaluator", "learner", "replay", "worker", "worker"]
    assert len({process["pid"] for process in status["processes"]}) == 5
    assert status["replay_rows"] > 0
    assert "limited by" in perilune("status", out).stdout
    for process in status["processes"]:
        has_torch = "libtorch" in Path(f"/proc/{process['pid']}/maps").read_text()
        assert has_torch == (process["role"] == "learner")
        assert psutil.Process(process["pid"]).name().startswith("ray::")
    assert "in use by a live run" in perilune("resume", out, "--trust", expect=2).stderr

    port = read_json(run.folder.addresses)["control_port"]
    with pytest.raises(Refused, match="token"):
        Channel(control.SERVICE, Endpoint(f"127.0.0.1:{port}", "wrong"))(
            "Stop", control_pb2.ControlRequest()
        )
    assert run.folder.tokens.stat().st_mode & 0o777 == 0o600
    tokens, shown = read_json(run.folder.tokens).values(), run.metrics_text() + json.dumps(status)

    family = run.process.children(recursive=True)
    assert "stopped" in perilune("stop", out).stdout
    summary = run.finish()
    assert summary["replay_rows"] == summary["env_steps"]
    assert run.folder.read_evaluations()[-1]["updates"] == run.folder.read_policy("last").updates
    assert not any(map(is_running, family))
    assert re.search(r"metrics +http://127\.0\.0\.1:\d+/metrics", run.output)
    written = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert not any(token in shown + run.output or token.encode() in written for token in tokens)


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_a_signal_to_the_process_group_saves_closes_and_leaves_no_process(
    number, start, out, tmp_path
):
    run = start(*toy_command("Faulty", out, f"env.kwargs.folder={tmp_path}", "steps=1e9"))
    run.wait_for_learning()
    family, [worker] = run.process.children(recursive=True), run.pids("worker")
    (tmp_path / "slow close").touch()  # so that the stop takes several seconds
    os.killpg(run.process.pid, number)
    summary = run.finish()
    assert (summary["status"], sum(summary["restarts"].values())) == ("stopped", 0)
    assert run.folder.read_policy("last").updates == summary["updates"]
    assert list(out.glob("checkpoints/last/manifest.*"))
    assert (tmp_path / f"closed-{worker}").exists()
    assert not any(map(is_running, family))
    assert "Traceback" not in run.output and "SIGTERM" not in run.output


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 4, 16])
def test_the_ratio_and_the_lag_bound_hold_with_any_number_of_workers(workers, start, out):
    sets = ("steps=1e9", "replay.updates_per_step=0.5", "replay.max_policy_lag=64")
    run = start(*toy_command("Homing", out, *sets), "--workers", workers)
    first = run.wait_until(lambda status: status["workers"] == workers and status["updates"], 200)
    status = run.wait_until(lambda status: status["updates"] > first["updates"] + 4000)
    assert status["updates"] / (status["env_steps"] - 200) == pytest.approx(0.5, rel=0.02)
    assert 0 <= status["max_policy_lag"] <= 64
    assert sum(status["restarts"].values()) == 0


@pytest.mark.slow
def test_a_terminal_shows_a_progress_bar(out):
    screen, terminal = pty.openpty()
    command = [PERILUNE, *toy_command("timed_homing", out, "steps=1e9"), "--local"]
    with subprocess.Popen(command, stdout=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        for awaited in (b"left", b"Q-bias", b"stopped"):
            if awaited == b"stopped":
                process.terminate()
            while awaited not in shown:
                shown += os.read(screen, 65536)
    assert process.returncode == 0
    for part in ("━", "steps/s", "updates/s", "return", "Q-bias", "left"):
        assert part in shown.decode()


@pytest.mark.slow
def test_a_module_id_works_in_the_workers_and_tls_serves_the_run(out, tmp_path):
    certificate, key = self_signed(tmp_path)
    sets = [*SMALL, f"replay.tls_certificate={certificate}", f"replay.tls_key={key}"]
    arguments = [
        "--env",
        "toys:ToyHoming-v0",
        "--steps",
        1000,
        "--out",
        out,
        *(f"--set={s}" for s in sets),
    ]
    assert "finished at 1,000 steps" in perilune("train", *arguments, cwd=TOYS.parent).stdout


@pytest.mark.slow
def test_a_run_uses_a_server_that_runs_alone_and_outlasts_its_restart(standalone, start, out):
    server, port = standalone()
    sets = ("steps=1e9", f"replay.address=127.0.0.1:{port}", "checkpoint.every_seconds=1")
    run = start(*toy_command("Homing", out, *sets))
    run.wait_for_learning()
    assert not run.pids("replay")
    assert "another run" in perilune(*toy_command("Homing", f"{out}2", *sets), expect=2).stderr
    server.kill(), server.wait()
    standalone(port)
    run.wait_for_learning()
    perilune("stop", out)
    assert run.finish()["status"] == "stopped"
    assert "the replay server is back" in run.output


@pytest.mark.slow
def test_code_that_lies_in_a_run_folder_is_not_imported(out):
    shutil.copytree(ROOT / "tests" / "stored_runs" / "format-1", out)
    (out / "torch.py").write_text("raise SystemExit")
    assert "finished at 320" in perilune("resume", ".", "--steps", 320, cwd=out).stdout
