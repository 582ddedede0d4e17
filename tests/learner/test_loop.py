import numpy as np
import pytest

from perilune import roles
from perilune.checkpoints import Checkpoints
from perilune.ledger import Ledger, Totals
from perilune.run_folder import RunFolder
from perilune.saver import Saver
from perilune.table_keeper import TableKeeper, table_state
from perilune_core.errors import RunFailed
from perilune_core.reports import LearnerState
from replay_server import wire
from replay_server.client import InProcess, Writer
from replay_server.replay import Replay
from replay_server.stubs import replay_pb2 as pb
from tests.support import random_rows, toy_settings

# Blocks of 10 updates, and a learning rate that falls noticeably from one to the next.
SETS = (
    "replay.max_policy_lag=40",
    "replay.warmup_steps=0",
    "replay.updates_per_step=0.1",
    "steps=500",
)


def served(settings, spaces, store, counters):
    server = InProcess(Replay())
    keeper = TableKeeper(server, settings, spaces, credit_seconds=60)
    keeper.restore(store, counters, print)
    return server, keeper


def insert_rows(server, spaces, count, reward=1.0):
    rows = random_rows(spaces.transition_schema(), count)
    writer = Writer(server, f"writer-{count}")
    writer.stage(rows | {"reward": rows["reward"] * np.float32(reward)}, count)
    writer.send(0)


def learn(learner, updates):
    for _ in range(20):
        learner.step()
    state = learner.save(final=True)[0].state
    assert state.updates == updates
    return state


@pytest.mark.parametrize(
    "sets",
    [
        ["replay.priority_exponent=0.6"],
        ["algorithm=sac"],
        ["env.kwargs.discrete=true", "algorithm.target_every=15"],
    ],
)
def test_ten_updates_a_checkpoint_and_ten_more_equal_twenty(sets, out):
    settings, spaces = toy_settings("Homing", *SETS, *sets)
    store = Checkpoints(RunFolder(out))
    server, keeper = served(settings, spaces, store, pb.TableState())
    learner = roles.learner(settings, spaces, server, 1, LearnerState())
    insert_rows(server, spaces, 100)
    saver = Saver(store, keeper, Ledger(settings, Totals(), 0), spaces, inline=True)
    saver.begin(learn(learner, 10), [])
    assert saver.finish()
    insert_rows(server, spaces, 101)
    uninterrupted = learn(learner, 20)

    store = Checkpoints(RunFolder(out))
    manifest = store.open(pytest.fail)
    server, _ = served(settings, spaces, store, table_state(manifest.table))
    learner = roles.learner(settings, spaces, server, 1, store.learner_state(manifest))
    insert_rows(server, spaces, 101)
    np.testing.assert_equal(learn(learner, 20).arrays, uninterrupted.arrays)


def test_errors_become_priorities(out):
    settings, spaces = toy_settings("Homing", *SETS, "replay.priority_exponent=0.6")
    server, _ = served(settings, spaces, Checkpoints(RunFolder(out)), pb.TableState())
    insert_rows(server, spaces, 300)
    learn(roles.learner(settings, spaces, server, 1, LearnerState()), 30)
    reply = server("ReadRows", pb.ReadRowsRequest(end_id=300, priorities_instead=True))
    assert len(set(np.frombuffer(reply.priorities.values.data))) > 250


def test_nan_weights_are_never_published(out):
    settings, spaces = toy_settings("Homing", *SETS, "algorithm.reward_scale=1")
    server, _ = served(settings, spaces, Checkpoints(RunFolder(out)), pb.TableState())
    insert_rows(server, spaces, 300, reward=1e37)
    with pytest.raises(RunFailed, match="NaN"):
        learn(roles.learner(settings, spaces, server, 1, LearnerState()), 30)
    assert server("GetWeights", pb.Nothing()).version.update == 0


def test_large_rows_take_several_calls_to_a_block_and_publish_once_in_it(out, monkeypatch):
    settings, spaces = toy_settings("Homing", *SETS)
    batch_bytes = settings.algorithm.batch_size * wire.row_bytes(spaces.transition_schema())
    monkeypatch.setattr(wire, "CALL_BYTES", 3 * batch_bytes)
    server, _ = served(settings, spaces, Checkpoints(RunFolder(out)), pb.TableState())
    insert_rows(server, spaces, 450)
    learner, published = roles.learner(settings, spaces, server, 1, LearnerState()), set()
    for _ in range(20):
        learner.step()
        published.add(server("GetWeights", pb.Nothing()).version.update)
    assert sorted(published) == [0, 9, 18, 27, 36, 45]
