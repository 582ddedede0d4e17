from types import SimpleNamespace

import pytest
import torch

from learner.engine import threads


@pytest.mark.parametrize(
    ("count", "busy", "idle", "expected"),
    [(4, 0.98, 0, 4), (4, 0.48, 0, 2), (2, 1, 1.1, 3), (2, 0.7, 0.1, 1), (4, 0.07, 0, 1)],
)
def test_the_learner_takes_the_cores_that_others_leave(count, busy, idle, expected, monkeypatch):
    now = 0
    torch.set_num_threads(count)
    clocks = SimpleNamespace(monotonic=lambda: now, thread_time=lambda: now * busy)
    monkeypatch.setattr(threads, "time", clocks)
    monkeypatch.setattr(threads.machine, "idle_seconds", lambda: now * idle)
    governor = threads.ThreadGovernor(most=4)
    now = 1
    governor.adjust()
    assert torch.get_num_threads() == expected
