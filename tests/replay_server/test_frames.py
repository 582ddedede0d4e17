import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perilune_core.arrays import Column
from replay_server.memory import needed_bytes
from replay_server.table import RingTable, unpacked

IMAGE = Column("uint8", (2, 3, 5), new_planes=1)
SCHEMA = {"image.0": IMAGE, "next_image.0": IMAGE}
SHADES = st.lists(st.lists(st.integers(0, 9), min_size=4, max_size=4), max_size=9)


@pytest.fixture(autouse=True, scope="module")
def small_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("replay_server.frames._GROWTH_BYTES", 45)
        yield


@given(st.integers(1, 7), st.lists(SHADES, max_size=8))
def test_the_ring_holds_its_rows_and_each_of_their_planes_once(capacity, chunks):
    table, history = RingTable(SCHEMA, capacity, np.random.default_rng(0)), []
    for chunk in chunks:
        planes = np.uint8(chunk).reshape(-1, 4, 1, 1) + np.zeros((3, 5), np.uint8)
        table.insert({"image.0": planes[:, :2], "next_image.0": planes[:, 2:]})
        history = (history + chunk)[-capacity:]
        rows = unpacked(table.read_packed(np.arange(table.first_id, table.end_id)))
        assert np.hstack([rows[name][:, :, 2, 4] for name in SCHEMA]).tolist() == history
        assert len(table.frames["image.0"]) == len({shade for row in history for shade in row})


def test_a_million_stacks_of_four_need_little_more_than_a_million_frames():
    stack = Column("uint8", (4, 84, 84), new_planes=1)
    size = needed_bytes({"image.0": stack, "next_image.0": stack}, 10**6, prioritised=False)
    assert 1 < size / (10**6 * 84 * 84) < 1.03
