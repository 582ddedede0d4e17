import math
import random

from hypothesis import given
from hypothesis import strategies as st

from replay_server.limiter import Limiter, updates_per_block
from replay_server.stubs import replay_pb2 as pb


def make_limiter(ratio=1.0, warmup=0, total=10**6, lag=16, clock=lambda: 0.0):
    limits = pb.Limits(
        total_steps=total,
        warmup_steps=warmup,
        updates_per_step=ratio,
        max_policy_lag=lag,
        credit_seconds=5,
    )
    return Limiter(limits, pb.TableState(anchor_steps=warmup), clock)


@given(
    ratio=st.sampled_from([0.01, 0.29, 1 / 3, 1, 2.5, 20]),
    warmup=st.integers(0, 60),
    total=st.integers(1, 300),
    lag=st.integers(4, 64),
    workers=st.integers(1, 16),
    chunk=st.integers(1, 100),
    seed=st.integers(0, 999),
)
def test_in_any_order_it_never_sticks_and_keeps_ratio_and_lag(
    ratio, warmup, total, lag, workers, chunk, seed
):
    limiter, credits, blocks = make_limiter(ratio, warmup, total, lag), {}, []
    learned_steps = 0

    def work(name):
        if credit := credits.pop(name, None):
            assert credit.update is None or limiter.applied - credit.update <= lag
            limiter.settle(name, credit.steps)
        credits[name] = limiter.grant(name, chunk, has_weights=True, rows=limiter.steps)
        return bool(credit or credits[name])

    def fetch():
        nonlocal learned_steps
        if len(blocks) == 2:
            return False
        before, until = learned_steps, min(total, learned_steps // 50 * 50 + 50)
        first = limiter.applied + sum(blocks)
        count, steps = limiter.allow(first, updates_per_block(lag), until, limiter.steps)
        assert first + count <= max(0, limiter.steps - warmup) * ratio + 1e-6
        blocks.extend([count] if count else [])
        learned_steps = max(learned_steps, steps)
        return count or learned_steps > before

    def apply():
        limiter.applied += (count := blocks.pop(0) if blocks else 0)
        return count

    moves = [fetch, apply, *(lambda name=str(i): work(name) for i in range(workers))]
    order = random.Random(seed)
    while learned_steps < total or blocks:
        assert any(move() for move in order.sample(moves, len(moves))), "stuck"
    assert limiter.steps == total
    assert limiter.applied == math.floor(max(0, total - warmup) * ratio + 1e-6)


def test_warm_up_needs_no_weights_and_ends_exactly():
    limiter = make_limiter(warmup=10)
    assert limiter.grant("a", 7, has_weights=False, rows=0)[:2] == (7, None)
    assert limiter.grant("b", 7, has_weights=False, rows=0)[:2] == (3, None)
    assert limiter.grant("c", 7, has_weights=False, rows=0) is None


def test_a_silent_worker_holds_the_learner_only_until_its_credit_lapses():
    now = 0.0
    limiter = make_limiter(clock=lambda: now)
    limiter.grant("silent", 1, has_weights=True, rows=1)
    limiter.settle("other", 100)
    limiter.applied = 16
    assert limiter.allow(16, 4, 1000, rows=100)[0] == 0
    now = 6.0
    assert limiter.allow(16, 4, 1000, rows=100)[0] == 4


def test_with_the_ratio_off_neither_side_waits():
    limiter = make_limiter(ratio=0)
    limiter.settle("a", 5000)
    assert limiter.grant("a", 64, has_weights=True, rows=5000).steps == 64
    assert limiter.allow(10**6, 4, 1000, rows=5000) == (4, 5000)


def test_after_the_loss_of_its_rows_the_table_refills_before_it_is_sampled():
    limiter = make_limiter(warmup=100)
    limiter.settle("a", 500)
    assert limiter.allow(0, 4, 1000, rows=10)[0] == 0
    assert limiter.grant("a", 64, has_weights=True, rows=10)
    assert not limiter.grant("a", 64, has_weights=True, rows=50)
