import numpy as np
import pytest

from actors.collectors import TransitionCollector
from actors.exploration import decayed, ladder
from perilune import roles
from perilune_core.settings import ExplorationSettings
from replay_server.client import InProcess, Reader
from replay_server.replay import Replay
from replay_server.stubs import replay_pb2 as pb
from tests.support import constant_weights, open_table, stored_rows, toy_settings


def collect(toy, *sets, steps, output=None):
    settings, spaces = toy_settings(toy, "workers.envs=1", "algorithm.n_step=1", *sets)
    collector = TransitionCollector(settings, spaces, 0, np.random.default_rng(0))
    collector.prepare(None if output is None else constant_weights(spaces, **output), 10**9)
    while steps:
        steps -= collector.advance(steps)
    return collector.take(final=True)


def table_for(spaces, **options):
    return open_table(InProcess(Replay()), spaces.transition_schema(), **options)


def test_a_reset_is_not_a_transition():
    rows = collect("Counter", steps=6)
    assert rows["observation"][:, 0].tolist() == [0, 1, 2] * 2
    assert rows["next_observation"][:, 0].tolist() == [1, 2, 3] * 2


@pytest.mark.parametrize(("ending", "target"), [("truncated", 10), ("terminated", 1)])
def test_a_time_limit_is_not_an_ending(ending, target):
    rows = collect("Counter", f"env.kwargs.ending={ending}", "algorithm.gamma=0.9", steps=3)
    assert rows["reward"][-1] + rows["discount"][-1] * 10 == pytest.approx(target)


def test_windows_stay_in_their_episode_across_chunks_workers_and_the_rings_wrap():
    settings, spaces = toy_settings(
        "Counter",
        "env.kwargs={length: 5, ending: truncated}",
        "algorithm.n_step=3",
        "algorithm.gamma=0.5",
        "workers={count: 2, envs: 3}",
        "replay.max_policy_lag=4",
        "replay.updates_per_step=0.25",
    )
    server = table_for(spaces, capacity=8)
    Reader(server, 1).publish(constant_weights(spaces), 0)
    workers = [roles.worker(settings, spaces, server, str(i), i, (0, i)) for i in range(2)]
    for turn in range(200):
        workers[turn % 2].step()
        rows = stored_rows(server)
        (start, episode), (end, next_episode) = rows["observation"].T, rows["next_observation"].T
        assert (episode == next_episode).all()
        assert (end == np.minimum(start + 3, 5)).all()
        assert (rows["discount"] == 0.5 ** (end - start)).all()
        assert (rows["reward"] == 2 - 2 * rows["discount"]).all()
    for worker in workers:
        worker.close()
    state = server("GetState", pb.TableId(id="test"))
    assert state.end_id == state.env_steps > 200


def test_no_two_environments_share_a_stream():
    episodes = []
    for seed, index, life in [
        (s, i, life) for s in (0, 1) for i in range(4) for life in [(0, 0), (0, 1), (1, 0)]
    ]:
        settings, spaces = toy_settings("Counter", "workers={count: 4, envs: 8}", f"seed={seed}")
        server = table_for(spaces, warmup_steps=2)
        worker = roles.worker(settings, spaces, server, "w", index, life)
        worker.step(), worker.step(), worker.close()
        episodes += stored_rows(server)["observation"][:, 1].tolist()
    assert len(set(episodes)) == len(episodes) == 48


def test_after_a_random_warm_up_workers_follow_each_new_policy():
    settings, spaces = toy_settings(
        "Counter", "algorithm.n_step=1", "algorithm.exploration={scale: 0, ladder_to: null}"
    )
    server = table_for(spaces, capacity=10**4, warmup_steps=400)
    reader, early = Reader(server, 1), roles.worker(settings, spaces, server, "early", 0, (0, 0))
    for update, output in enumerate([99, -99]):
        reader.publish(constant_weights(spaces, output), update)
        for worker in (early, roles.worker(settings, spaces, server, f"late-{update}", 0, (0, 1))):
            for _ in range(140):
                worker.step()
            assert (stored_rows(server)["action"][-200:] == np.sign(output)).all()
    warm_up = stored_rows(server)["action"][:400]
    assert np.histogram(warm_up, 4, (-1, 1))[0].min() > 160


def test_gaussian_noise_centres_on_the_policy_and_is_the_same_for_any_bounds():
    actions = collect(
        "Counter", "algorithm.exploration={scale: 0.1, ladder_to: null}", steps=2000, output={}
    )["action"]
    np.testing.assert_allclose([actions.mean(0), actions.std(0)], [[0, 0], [0.1, 0.1]], atol=0.01)


def test_ornstein_uhlenbeck_noise_persists_within_an_episode_only():
    noise = "algorithm.exploration={kind: ornstein-uhlenbeck, ladder_to: null}"
    actions = collect("Counter", noise, "env.kwargs.length=20", steps=4000, output={})["action"]
    episodes = actions[:, 0].reshape(-1, 20)
    assert np.corrcoef(episodes[:, -1], episodes[:, -2])[0, 1] == pytest.approx(0.85, abs=0.07)
    assert abs(np.corrcoef(episodes[:-1, -1], episodes[1:, 0])[0, 1]) < 0.2


def test_epsilon_is_the_share_of_random_actions():
    sets = ("env.kwargs.discrete=true", "algorithm.exploration={scale: 0.3, ladder_to: null}")
    actions = collect("Homing", *sets, steps=3000, output={"output": [0, 0, 1], "head": "greedy"})[
        "action"
    ]
    np.testing.assert_allclose(np.bincount(actions) / 3000, [0.1, 0.1, 0.8], atol=0.03)


def test_the_ladder_spans_all_workers_and_decay_ends_on_it():
    settings = ExplorationSettings(scale=0.1, ladder_to=0.8, decay_from=1, decay_steps=100)
    np.testing.assert_allclose(
        [ladder(settings, w, 2, 2) for w in (0, 1)], [[0.1, 0.4], [0.2, 0.8]]
    )
    assert [decayed(settings, np.array(0.2), t) for t in (0, 50, 999)] == pytest.approx(
        [1, 0.6, 0.2]
    )


@pytest.mark.parametrize("what", ["observation", "reward"])
def test_a_nan_is_named_before_it_becomes_a_row(what, tmp_path):
    (tmp_path / "all").write_text(f"nan {what}")
    with pytest.raises(ValueError, match=f"NaN or infinite {what}"):
        collect("Faulty", f"env.kwargs.folder={tmp_path}", steps=1)


def test_images_stay_bytes_and_doubles_become_floats():
    assert collect("Pixels", steps=2, output={})["observation"].dtype == np.uint8
    assert (
        collect("Homing", "env.kwargs.dtype=float64", steps=2, output={})["observation"].dtype
        == np.float32
    )


def test_each_steps_reward_is_clipped_before_it_is_summed():
    sets = ("algorithm.reward_clip=0.5", "algorithm.n_step=2", "algorithm.gamma=1")
    assert collect("Counter", *sets, steps=3)["reward"].tolist() == [1, 1, 0.5]
