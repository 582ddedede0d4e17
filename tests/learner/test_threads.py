from types import SimpleNamespace

import pytest
import torch

from learner.engine import threads


@pytest.mark.parametrize(
    ("idle", "ours", "expected"), [(0, 3.9, 4), (0, 1.9, 2), (1.1, 2, 3), (0, 0.3, 1)]
)
def test_the_learner_takes_the_cores_that_others_leave(idle, ours, expected, monkeypatch):
    now = 0
    clocks = SimpleNamespace(monotonic=lambda: now, process_time=lambda: now * ours)
    monkeypatch.setattr(threads, "time", clocks)
    monkeypatch.setattr(threads.machine, "idle_seconds", lambda: now * idle)
    governor = threads.ThreadGovernor(most=4)
    now = 1
    governor.adjust()
    assert torch.get_num_threads() == expected
