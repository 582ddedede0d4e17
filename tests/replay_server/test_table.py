import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perilune_core.errors import BadInput
from perilune_core.spaces import DiscreteActions
from replay_server.memory import require_room
from replay_server.rpc import Malformed
from replay_server.samplers import Prioritised, SumTree
from replay_server.table import RingTable, check_rows
from tests.support import SCHEMA, numbered_rows


def make_table(capacity, prioritised=False, first_id=0):
    priorities = Prioritised(capacity, 0.5, 1.0) if prioritised else None
    return RingTable(SCHEMA, capacity, np.random.default_rng(0), priorities, first_id)


@given(
    st.integers(1, 12), st.lists(st.integers(1, 30), min_size=1), st.booleans(), st.integers(0, 50)
)
def test_the_ring_holds_and_samples_exactly_the_newest_rows(capacity, chunks, prioritised, first):
    table, end = make_table(capacity, prioritised, first), first
    for count in chunks:
        table.insert(numbered_rows(end, count))
        end += count
        newest = list(range(first, end))[-capacity:]
        assert (
            table.read_packed(np.arange(table.first_id, table.end_id))["value"].tolist() == newest
        )
        batch = table.sample(2, 200, 0.4)
        assert set(batch["value"]) == set(newest)
        assert (batch["vector"][:, 0] == batch["value"]).all()
        assert (batch.get("id", batch["value"]) == batch["value"]).all()


def test_priorities_set_the_odds_and_the_weights_undo_them():
    table = make_table(8, prioritised=True)
    table.insert(numbered_rows(0, 3))
    table.prioritise(np.arange(3), np.array([1.0, 4.0, 25.0]))
    batch = table.sample(100, 1000, importance_exponent=1.0)
    np.testing.assert_allclose(np.bincount(batch["value"]) / 1e5, [1 / 8, 2 / 8, 5 / 8], atol=0.01)
    np.testing.assert_allclose(
        batch["weight"], np.array([1, 1 / 2, 1 / 5])[batch["value"]], rtol=1e-6
    )
    assert len(set(batch["value"][:1000])) == 3  # each batch is a fair draw by itself


def test_a_new_row_gets_the_highest_priority_and_an_overwritten_id_is_ignored():
    table = make_table(2, prioritised=True)
    table.insert(numbered_rows(0, 2))
    table.prioritise(np.array([1]), np.array([9.0]))
    table.insert(numbered_rows(2, 1))
    table.prioritise(np.array([0, 1]), np.array([100.0, 4.0]))
    assert table.priorities.priorities(np.arange(2)) == pytest.approx([9, 4])


def test_empty_slots_are_never_drawn():
    table = make_table(500, prioritised=True)
    table.insert(numbered_rows(1, 100))
    table.prioritise(np.arange(100), np.random.default_rng(0).random(100))
    assert set(table.sample(1000, 1000, 0.4)["value"]) == set(range(1, 101))


def test_a_deep_sum_tree_draws_in_proportion():
    tree, slots = SumTree(1_000_003), np.array([0, 17, 18, 500_001, 1_000_002])
    tree.set(slots, np.array([1.0, 9, 3, 2, 4]))
    tree.set(np.array([17, 17]), 0.0)
    drawn, counts = np.unique(tree.draw(100_000, np.random.default_rng(0)), return_counts=True)
    assert drawn.tolist() == [0, 18, 500_001, 1_000_002]
    np.testing.assert_allclose(counts / 1e5, [0.1, 0.3, 0.2, 0.4], atol=0.01)


@pytest.mark.parametrize("action", [-1, 3])
def test_an_action_that_does_not_exist_is_refused(action):
    table = RingTable({"action": DiscreteActions(3).column}, 8, np.random.default_rng(0))
    with pytest.raises(Malformed, match="indices below 3"):
        check_rows(table.schema, {"action": np.int32([0, action])})


def test_a_buffer_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(BadInput, match=r"needs 16,000\.0 GB"):
        require_room(SCHEMA, 10**12, prioritised=False, filled=1)
