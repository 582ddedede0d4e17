import json
import re
import subprocess

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from perilune.discovery import announced, targets_folder
from perilune.ledger import Ledger, Totals
from perilune.metrics import RunCollector
from tests.support import toy_settings

URL = "http://127.0.0.1:9464/metrics"


@pytest.fixture
def ledger():
    settings, _ = toy_settings("Homing", "steps=5000", "checkpoint.every_seconds=7")
    return Ledger(settings, Totals(), 0)


def exposition(ledger, run="run"):
    registry = CollectorRegistry()
    registry.register(RunCollector(run, ledger))
    return generate_latest(registry).decode()


def values(ledger):
    return {
        (s.name.removeprefix("perilune_"), *(v for k, v in s.labels.items() if k != "run")): s.value
        for family in text_string_to_metric_families(exposition(ledger))
        for s in family.samples
    }


def listed():
    """The address of each instance."""
    groups = [g for path in targets_folder().iterdir() for g in json.loads(path.read_text())]
    return {group["labels"]["instance"]: group["targets"] for group in groups}


def fail_at(location, url):
    with pytest.raises(OSError, match="disk full"), announced(location, url, pytest.fail):
        raise OSError("disk full")


def test_a_runs_name_stays_text_and_unknown_values_are_absent(ledger):
    name = 'a "b"} 1\n\\ é'
    text = exposition(ledger, name)
    families = list(text_string_to_metric_families(text))
    assert {sample.labels["run"] for family in families for sample in family.samples} == {name}
    assert {f.name.removeprefix("perilune_") for f in families if f.type == "gauge"} == {
        "bottleneck",
        "checkpoint_interval_seconds",
        "env_steps_wanted",
        "uptime_seconds",
        "workers",
        "workers_wanted",
    }
    subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)


def test_values_follow_a_run_that_grows_and_its_series_stay_the_same(ledger):
    before = values(ledger)
    workers = ledger.settings.workers.model_copy(update={"count": 500})
    ledger.settings = ledger.settings.model_copy(update={"workers": workers})
    ledger.processes = [{"role": "worker", "node": f"n{i}", "pid": i} for i in range(300)]
    after = values(ledger)
    assert after.keys() == before.keys()
    assert (before["workers_wanted",], after["workers_wanted",], after["workers",]) == (1, 500, 300)
    assert (after["env_steps_wanted",], after["checkpoint_interval_seconds",]) == (5000, 7)


@pytest.mark.parametrize("part", ["warm-up", "environments", "learner", "replay", "evaluator"])
def test_exactly_one_part_is_the_bottleneck(ledger, monkeypatch, part):
    monkeypatch.setattr(Ledger, "bottleneck", part)
    parts = {key[1]: value for key, value in values(ledger).items() if key[0] == "bottleneck"}
    assert parts.pop(part) == 1
    assert list(parts.values()) == [0] * 4


def test_runs_of_one_name_are_listed_apart_until_they_end(tmp_path):
    with announced("/runs/lander", URL, pytest.fail):
        with announced("s3://bucket/runs/lander", "http://[::1]:80/metrics", pytest.fail):
            assert sorted(listed().values()) == [["127.0.0.1:9464"], ["[::1]:80"]]
            assert all(instance.startswith("lander-") for instance in listed())
        assert list(listed().values()) == [["127.0.0.1:9464"]]
    assert not any((tmp_path / "state/perilune/targets").iterdir())


def test_a_failed_run_stays_listed_and_its_resume_keeps_the_instance():
    fail_at("s3://bucket/lander/", URL)
    [instance] = listed()
    with announced("s3://bucket/lander", "http://127.0.0.1:9465/metrics", pytest.fail):
        assert listed() == {instance: ["127.0.0.1:9465"]}


def test_a_dead_run_is_dropped_when_another_takes_its_port():
    fail_at("/runs/dead", URL)
    fail_at("/runs/elsewhere", "http://127.0.0.1:9465/metrics")
    with announced("/runs/new", URL, pytest.fail):
        assert {instance.partition("-")[0] for instance in listed()} == {"elsewhere", "new"}


@pytest.mark.parametrize("text", ["", "[]", "{}", "[1]"])
def test_a_damaged_file_of_another_run_is_left_alone(text):
    targets_folder().mkdir(parents=True)
    (targets_folder() / "0123abcd.json").write_text(text)
    with announced("/runs/new", URL, pytest.fail):
        pass
    assert [path.read_text() for path in targets_folder().iterdir()] == [text]


@pytest.mark.parametrize("name", ['a"} or up{b="', "(a|b).*\\$run\n", "\udcff", "x" * 255])
def test_an_instance_is_plain_text_whatever_the_name(name):
    with announced(f"/runs/{name}", URL, pytest.fail):
        [instance] = listed()
    assert re.fullmatch(r"[A-Za-z0-9_-]{10,49}", instance)


def test_an_unwritable_folder_is_one_warning(tmp_path):
    (tmp_path / "state").write_text("a file, which stops root too")
    warnings = []
    with announced("/runs/lander", URL, warnings.append):
        pass
    [warning] = warnings
    assert str(tmp_path / "state") in warning and "XDG_STATE_HOME" in warning
