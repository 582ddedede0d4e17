import pytest

from perilune import config, layers
from perilune_core.errors import BadInput
from tests.support import TOYS


def from_text(tmp_path, text):
    path = tmp_path / "réglages one.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return config.resolve(None, layers.from_file(path))[0]


def with_sets(*sets, preset=None):
    return config.resolve(preset, layers.from_overrides(sets))[0]


def test_the_default_is_the_fast_preset_on_the_continuous_lander():
    settings = with_sets()
    assert settings == with_sets(preset="fast")
    assert settings.env.id == "LunarLanderContinuous-v3"
    assert (settings.replay.capacity, settings.algorithm.batch_size) == (1_000_000, 256)


def test_the_reference_preset_is_the_study():
    settings = with_sets(preset="reference")
    study = {
        "steps": 1_000_000,
        "algorithm.hidden": (400, 300),
        "algorithm.gamma": 0.99,
        "algorithm.tau": 0.005,
        "algorithm.learning_rate": 1e-3,
        "algorithm.final_learning_rate": None,
        "algorithm.batch_size": 256,
        "algorithm.n_step": 1,
        "algorithm.twin_critics": False,
        "algorithm.target_noise": 0,
        "algorithm.policy_delay": 1,
        "algorithm.exploration.scale": 0.1,
        "algorithm.reward_scale": 1,
        "algorithm.normalize_observations": False,
        "replay.capacity": 1_000_000,
        "replay.warmup_steps": 10_000,
        "replay.updates_per_step": 1,
        "evaluation.every_steps": 10_000,
        "evaluation.episodes": 10,
        "evaluation.skip_when_behind": False,
    }
    assert study.items() <= layers.flatten(settings.model_dump()).items()


@pytest.mark.parametrize("preset", layers.preset_descriptions())
def test_every_preset_resolves_and_its_config_file_repeats_it(preset, tmp_path):
    settings = with_sets(preset=preset)
    assert from_text(tmp_path, config.to_yaml(settings)) == settings


def test_an_algorithm_that_fits_the_actions_is_chosen():
    assert with_sets("env=CartPole-v1").algorithm.name == "dqn"


@pytest.mark.parametrize(("name", "on"), [("td3", True), ("ddpg", False)])
def test_an_algorithm_named_alone_is_that_algorithm(name, on):
    a = with_sets(f"algorithm={name}").algorithm
    assert [a.twin_critics, a.target_noise > 0, a.policy_delay > 1] == [on] * 3


def test_another_algorithm_keeps_a_presets_shared_keys_and_its_own_switches():
    td3, sac = (
        with_sets(f"algorithm={name}", preset="reference").algorithm for name in ("td3", "sac")
    )
    assert (td3.hidden, td3.twin_critics, td3.policy_delay) == ((400, 300), True, 2)
    assert (sac.hidden, sac.exploration.kind) == ((400, 300), "policy")
    assert with_sets("algorithm=ddpg", preset="fast").algorithm.policy_delay == 1


def test_later_layers_win_and_zero_and_null_are_honoured():
    file = {"seed": 5, "steps": 7, "replay": {"updates_per_step": 2}}
    sets = layers.from_overrides(["seed=0", "replay.updates_per_step=null"])
    settings, _ = config.resolve("reference", file, sets)
    assert (settings.seed, settings.steps, settings.replay.updates_per_step) == (0, 7, None)


CLEAN = "steps: 1000000\nalgorithm:\n  name: td3\n  learning_rate: 0.001\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# café\n{CLEAN}replay:\nenv:\n",
        CLEAN.replace("1000000", "1e6").replace("0.001", "1e-3"),
        CLEAN.replace("1000000", "1_000_000").replace("td3", "TD3"),
        CLEAN.replace("1000000", '"1e6"').replace("0.001", "'0.001'"),
        "steps: 1e6\nalgorithm: td3\nalgorithm.learning_rate: 1e-3\nenv: {wrappers: , kwargs: }",
        CLEAN.replace("td3", "\u00a0td3 "),
        '{"steps": 1000000, "algorithm": {"name": "td3", "learning_rate": 1e-3}}',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_run(text, tmp_path):
    assert from_text(tmp_path, text) == from_text(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "algorithm: {gama: 0.9}",
            r"one\.yaml: algorithm\.gama is not a setting of td3\. Did you mean algorithm\.gamma",
        ),
        ("replay: {capacty: 9}", r"Did you mean replay\.capacity"),
        ("{env: CartPole-v1, algorithm: {tau: 0.1}}", r"algorithm\.tau is not a setting of dqn"),
        ("algorithm: {learning_rate: .nan}", "learning_rate: .*finite"),
        ("algorithm: {gamma: 1.5}", r"gamma: .*less than or equal to 1 \(got 1\.5\)"),
        ("steps: true", "one.yaml: steps: must be a number"),
        ("replay: 5", "one.yaml: replay must hold `key: value` lines"),
        ("steps: 1.5", "steps: .*integer"),
        ("algorithm: tdd3", "Did you mean td3"),
        (
            "{env: Pendulum-v1, algorithm: dqn}",
            "dqn needs discrete actions.*use --algorithm td3 or ddpg or sac",
        ),
        ("algorithm: {name: sac, exploration: {scale: 0.3}}", "takes no other key"),
        ("replay: {capacity: 100}", r"warmup_steps \(5,000\) is above capacity \(100\)"),
        (f"env: {TOYS}:Unbounded", "unbounded: give it a finite low and high"),
        (f"env: {TOYS}:Missing", "no attribute 'Missing'"),
        ("env: LunarLandr-v3", "Did you mean: `LunarLander`"),
        ("seed: 1\nseed: 2", 'one.yaml, line 2: .*duplicate key "seed": keep one'),
        ("- a list", "must hold `key: value` lines"),
        ("a: &a [*a]", "expands to over"),
        pytest.param("#" * 1_000_001, "over 1 MB", id="huge"),
    ],
)
def test_a_wrong_setting_is_named_with_its_fix(text, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        from_text(tmp_path, text)


def test_an_environments_keywords_are_stored_as_they_are(tmp_path):
    settings = with_sets(f"env={TOYS}:Counter", "env.kwargs={length: .inf, ending: {0: 1.5}}")
    stored = from_text(tmp_path, config.to_yaml(settings))
    assert stored.env.kwargs == {"length": float("inf"), "ending": {0: 1.5}}


@pytest.mark.parametrize("preset", [None, "fast"])
def test_one_key_of_the_exploration_leaves_the_algorithms_own_kind(preset):
    sets = ("env=CartPole-v1", "algorithm=dqn", "algorithm.exploration.scale=0.3")
    exploration = with_sets(*sets, preset=preset).algorithm.exploration
    assert (exploration.kind, exploration.scale) == ("epsilon-greedy", 0.3)


def test_data_files_are_found_from_any_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    replay = with_sets("replay.prefill=steps.npz", "replay.token_file=../tokens").replay
    assert replay.prefill == str(tmp_path / "steps.npz")
    assert replay.token_file == str(tmp_path.parent / "tokens")
    assert with_sets("replay.prefill=s3://runs/old").replay.prefill == "s3://runs/old"
