import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from perilune import load_policy, scoreboard
from perilune.checkpoints import Checkpoints
from perilune.ledger import Ledger, Totals
from perilune.run_folder import RunFolder
from perilune.saver import Saver
from perilune.table_keeper import TableKeeper, table_state
from perilune_core.errors import BadInput
from perilune_core.reports import LearnerState
from perilune_core.weights import Snapshot
from replay_server import wire
from replay_server.client import InProcess, Writer
from replay_server.replay import Replay
from replay_server.stubs import replay_pb2 as pb
from tests.support import (
    ROOT,
    constant_weights,
    perilune,
    random_rows,
    stored_rows,
    toy_command,
    toy_settings,
)

ROWS_PER_PART = 100
STORED_RUN = ROOT / "tests" / "stored_runs" / "format-1"


class Opened:
    """A table and its checkpoints, as a run has them. Each row's reward is its id."""

    def __init__(self, path):
        settings, self.spaces = toy_settings("Homing", "replay.capacity=450")
        self.store, self.server, self.said = Checkpoints(RunFolder(path)), InProcess(Replay()), []
        self.manifest = self.store.open(self.said.append)
        keeper = TableKeeper(self.server, settings, self.spaces, 60)
        counters = table_state(self.manifest.table) if self.manifest else pb.TableState()
        self.end = keeper.restore(self.store, counters, self.said.append).end_id
        self.saver = Saver(self.store, keeper, Ledger(settings, Totals(), 0), self.spaces, True)

    def add_and_save(self, count):
        schema, writer = self.spaces.transition_schema(), Writer(self.server, f"w{self.end}")
        rows = random_rows(schema, count)
        writer.stage(rows | {"reward": np.arange(self.end, self.end + count, dtype="f")}, count)
        writer.send(0)
        self.end += count
        self.saver.begin(LearnerState(self.end, self.end, {"w": np.array(self.end)}), [])
        assert self.saver.finish()

    @property
    def ids(self):
        return stored_rows(self.server)["reward"].tolist()


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(wire, "CALL_BYTES", ROWS_PER_PART * 20)


def files(out, pattern="*"):
    return sorted((out / "checkpoints" / "last").glob(pattern))


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_rows_are_written_once_and_the_folder_stays_bounded(out):
    run, written = Opened(out), set()
    for count in [30] * 40 + [1000, 7]:
        run.add_and_save(count)
        written |= set(files(out, "rows-*"))
        assert len(files(out)) <= 17
        assert Opened(out).ids == list(range(run.end))[-450:]
    assert len(written) < 42 + run.end // ROWS_PER_PART


@pytest.mark.parametrize("pattern", ["manifest.*", "learner.*", "rows-200.*"])
@pytest.mark.parametrize("harm", [flip_a_bit, lambda path: path.write_bytes(b"")])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(out, pattern, harm):
    run = Opened(out)
    run.add_and_save(150), run.add_and_save(100)
    harm(victim := files(out, pattern)[-1])
    reopened = Opened(out)
    assert f"{victim} is damaged" in reopened.said[0]
    assert (reopened.manifest.learner_updates, reopened.ids) == (150, list(range(150)))
    reopened.add_and_save(20)
    assert Opened(out).ids == list(range(170))


def test_damage_to_rows_that_both_share_costs_only_the_older_rows(out):
    run = Opened(out)
    run.add_and_save(150), run.add_and_save(100)
    files(out, "rows-0.*")[0].unlink()
    reopened = Opened(out)
    assert "is missing, and holds rows 0 to 100" in reopened.said[0]
    assert (reopened.manifest.learner_updates, reopened.ids) == (250, list(range(100, 250)))


def test_with_every_checkpoint_damaged_the_run_does_not_start_over_silently(out):
    Opened(out).add_and_save(10)
    flip_a_bit(files(out, "learner.*")[0])
    with pytest.raises(BadInput, match="every checkpoint"):
        Opened(out)


KILLED_SAVE = """
import os, sys
from replay_server import wire
from tests.perilune.test_checkpoints import Opened
wire.CALL_BYTES = 2000
run, left = Opened(sys.argv[1]), int(sys.argv[2])

def count_down(event, arguments):
    global left
    if event in ("open", "os.rename", "os.remove") and (left := left - 1) == 0:
        os.kill(os.getpid(), 9)

sys.addaudithook(count_down)
run.add_and_save(60)
"""


@pytest.mark.slow
def test_kill_9_at_each_file_operation_of_a_save_leaves_a_usable_checkpoint(tmp_path):
    run, outcomes = Opened(tmp_path / "base"), set()
    run.add_and_save(70), run.add_and_save(80)
    for operation in range(1, 60):
        out = shutil.copytree(tmp_path / "base", tmp_path / str(operation))
        done = subprocess.run([sys.executable, "-c", KILLED_SAVE, out, str(operation)], cwd=ROOT)
        reopened = Opened(out)
        assert (reopened.said, reopened.ids) == ([], list(range(reopened.manifest.learner_updates)))
        outcomes.add((done.returncode, reopened.end))
        if done.returncode == 0:
            break
    assert outcomes == {(-9, 150), (-9, 210), (0, 210)}


def test_snapshots_are_skipped_to_the_newest_and_thinned_evenly(out, monkeypatch):
    monkeypatch.setattr(scoreboard, "MAX_KEPT_SNAPSHOTS", 6)
    settings, spaces = toy_settings("Homing", "checkpoint.snapshot_every_steps=1")
    ledger, folder = Ledger(settings, Totals(), 0), RunFolder(out)
    board = scoreboard.Scoreboard(folder, ledger, 0, [])
    for steps in range(1, 41):
        board.offer(Snapshot(constant_weights(spaces), steps, steps))
    assert ([s.env_steps for s in board.unscored], ledger.totals.evaluations_skipped) == (
        [1, 40],
        38,
    )
    kept = sorted(int(path.stem) for path in folder.snapshots.iterdir())
    assert (len(kept), kept[-1]) == (6, 40)
    assert max(np.diff(kept)) <= 16


def test_resume_takes_new_settings_says_so_and_refuses_what_cannot_fit(out):
    perilune(*toy_command("Homing", out, "steps=1200", "replay.updates_per_step=0.25"), "--local")
    resume, before = ("resume", out, "--local", "--trust"), RunFolder(out).config.read_text()
    for refused, message in [
        ((), "give more with --steps"),
        (("--steps", 3000, "--set", "algorithm.hidden=[8]"), "algorithm.hidden cannot change"),
        (("--steps", 3000, "--env", "Pendulum-v1"), "name the run's own environment"),
        (("--steps", 3000, "--set", "replay.capacity=500"), "must hold the 1,200 stored rows"),
    ]:
        assert message in perilune(*resume, *refused, expect=2).stderr
    assert RunFolder(out).config.read_text() == before

    sets = ("--set", "algorithm.learning_rate=1e-4", "--set", "replay.updates_per_step=0.1")
    said = perilune(*resume, "--steps", 3000, "--workers", 3, "--device", "cpu", *sets).stdout
    for line in (
        "restored step 1,200 and update 250",
        "1,200 replay rows",
        "workers.count: 1 -> 3",
        "-> 0.0001",
    ):
        assert line in said
    lines = RunFolder(out).read_evaluations()
    assert [(line["env_steps"], line["updates"]) for line in lines] == [
        (1000, 200),
        (1200, 250),
        (2000, 330),
        (3000, 430),
    ]
    assert (np.diff([line["seconds"] for line in lines]) >= 0).all()
    assert json.loads(RunFolder(out).summary.read_text())["replay_rows"] == 3000


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_stored_run_opens_whole(name, out):
    shutil.copytree(STORED_RUN.with_name(name), out)
    expected = json.loads(STORED_RUN.with_name(f"{name}.json").read_text())
    np.testing.assert_allclose(
        load_policy(out).act(expected["observation"]), expected["action"], rtol=1e-4
    )
    scored = json.loads(perilune("eval", out, "--episodes", 1, "--json").stdout)
    assert scored["return_mean"] == pytest.approx(expected["return"], rel=0.01)
    said = perilune("resume", out, "--local", "--steps", 400).stdout
    assert "restored step 300" in said and "300 replay rows with their priorities" in said
    assert "warning" not in said
    assert json.loads(perilune("status", out, "--json").stdout)["replay_rows"] == 400


@pytest.mark.parametrize("name", ["format-2-ppo", "format-2-alphazero"])
def test_a_stored_run_of_another_family_resumes_and_exports(name, out):
    shutil.copytree(STORED_RUN.with_name(name), out)
    perilune("export", out, out.with_suffix(".onnx"))
    said = perilune("resume", out, "--local", "--steps", 400).stdout
    assert "restored step 300" in said and "finished at 400" in said and "warning" not in said


def test_a_run_of_a_later_format_is_refused(out):
    shutil.copytree(STORED_RUN, out)
    RunFolder(out).summary.write_text('{"format_version": 99}')
    assert "upgrade" in perilune("resume", out, expect=2).stderr
