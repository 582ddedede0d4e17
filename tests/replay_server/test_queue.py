import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_server.queue import Queue
from replay_server.stubs import replay_pb2 as pb


class Bench:
    """Each row holds the update of the policy that made it."""

    def __init__(self, **limits):
        usual = {"total_steps": 10**9, "credit_seconds": 5, "work_is_steps": True, "round_size": 12}
        self.now, self.credits = 0.0, {}
        self.queue = Queue(pb.Limits(**usual | limits), pb.TableState(), lambda: self.now)

    def ask(self, writer, wanted=99):
        self.credits[writer] = credit = self.queue.grant(writer, wanted, True, 0)
        return credit.steps if credit else 0

    def send(self, writer):
        if credit := self.credits.pop(writer, None):
            return self.queue.insert(
                writer, {"update": np.full(credit.steps, credit.update)}, credit.steps
            )

    def learn(self, new_learner=False):
        """How old each row of the round was."""
        rows, _ = self.queue.take()
        ages = (self.queue.applied - rows["update"]).tolist() if rows else []
        if rows or new_learner:
            self.queue.published(self.queue.applied + 1, new_learner)
        return ages


EVENTS = st.tuples(
    st.sampled_from(["ask", "ask", "send", "send", "learn", "die", "wait", "restart"]),
    st.integers(0, 2),
    st.integers(1, 12),
)


@pytest.mark.parametrize("lag", [0, 2])
@given(st.lists(EVENTS, min_size=40, max_size=150))
def test_whatever_happens_rounds_are_whole_fresh_and_go_on(lag, events):
    bench = Bench(max_round_lag=lag)
    for event, writer, size in events:
        if event == "ask":
            bench.ask(writer, size)
        elif event == "send":
            bench.send(writer)
        elif event == "die":
            bench.ask(writer, 0)
        elif event == "wait":
            bench.now += size
        else:
            ages = bench.learn(new_learner=event == "restart")
            assert len(ages) in (0, 12) and max(ages, default=0) <= lag
    bench.now += 5
    for _ in range(12):
        bench.ask("new"), bench.send("new")
    assert len(bench.learn()) == 12


def test_a_round_of_episodes_waits_for_a_long_one_but_not_for_a_dead_worker():
    bench = Bench(round_size=2, work_is_steps=False, credit_seconds=np.inf)
    assert bench.ask("long", 1) == bench.ask("short", 1) == 1
    bench.send("short")
    bench.now += 1e6
    assert not bench.ask("short") and not bench.learn()
    bench.ask("long", 0)
    assert bench.ask("short") == 1
    bench.send("short")
    assert bench.learn() == [0, 0]


def test_a_slow_worker_gets_a_smaller_share():
    bench = Bench(round_size=100, paced=True)
    for turn in range(12):
        shares = {name: bench.ask(name, 50 if turn == 0 else 999) for name in ("quick", "slow")}
        began = bench.now
        for name, pace in (("quick", 400), ("slow", 100)):
            bench.now = began + shares[name] / pace
            bench.send(name)
        assert len(bench.learn()) == 100
    assert shares == {"quick": pytest.approx(80, abs=1), "slow": pytest.approx(20, abs=1)}


def test_a_round_is_given_again_if_its_reply_was_lost_and_the_last_one_is_short():
    bench = Bench(total_steps=5)
    assert bench.ask("w") == 5
    bench.send("w")
    assert [len(bench.queue.take()[0]["update"]) for _ in range(2)] == [5, 5]


def test_gradients_go_through_as_they_come_with_their_staleness():
    bench = Bench(round_size=0)
    assert [bench.ask(writer, 1) for writer in "abc"] == [1, 1, 1]
    assert [bench.send(writer) for writer in "ab"] == [0, 1]
    assert not bench.ask("a", 1)
    assert len(bench.learn()) == 2
    assert bench.ask("a", 1) == 1
