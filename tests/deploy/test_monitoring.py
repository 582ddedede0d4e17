import itertools
import json
import math
import re
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

import pytest
from ruamel.yaml import YAML

from perilune.discovery import targets_folder
from tests.support import PERILUNE, ROOT, LiveRun, perilune, toy_command, wait_for

MONITORING = ROOT / "deploy" / "monitoring"


def read_yaml(name):
    return YAML(typ="safe").load(MONITORING / name)


DASHBOARD = json.loads((MONITORING / "grafana/dashboards/perilune.json").read_text())
[SELECTOR] = DASHBOARD["templating"]["list"]
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
RULES = read_yaml("alerts.yml")["groups"][0]["rules"]
COMPOSE = read_yaml("compose.yml")
PROMETHEUS, GRAFANA = COMPOSE["services"]["prometheus"], COMPOSE["services"]["grafana"]


def mounts(service):
    """The source of each path in the container."""
    pairs = (
        volume.split(":")[:2] if isinstance(volume, str) else (volume["source"], volume["target"])
        for volume in service["volumes"]
    )
    return {target: source for source, target in pairs}


def flag(name):
    return dict(word.split("=") for word in PROMETHEUS["command"])[f"--{name}"]


def series_read_by(query):
    return re.findall(r"\b(?:perilune_\w+|up|ALERTS)\b(?:\{.*?\})?", query)


@pytest.mark.parametrize(
    "arguments",
    [
        ("check", "config", MONITORING / "prometheus.yml"),
        ("check", "rules", "--lint-fatal", MONITORING / "alerts.yml"),
        ("test", "rules", Path(__file__).with_name("alerts_test.yml")),
    ],
    ids=lambda arguments: " ".join(arguments[:2]),
)
def test_promtool_passes(arguments):
    subprocess.run(["promtool", *arguments], check=True)


def test_every_alert_is_seen_to_fire_and_is_in_the_manual():
    tests = YAML(typ="safe").load(Path(__file__).with_name("alerts_test.yml"))["tests"]
    fired = {c["alertname"] for test in tests for c in test["alert_rule_test"] if c["exp_alerts"]}
    documented = set(re.findall(r"`(Perilune\w+)`", (ROOT / "docs/metrics.md").read_text()))
    assert fired == documented == {rule["alert"] for rule in RULES}


def test_compose_pins_its_images_and_keeps_to_loopback():
    for service in COMPOSE["services"].values():
        assert re.fullmatch(r"[\w/]+:v?\d+\.\d+\.\d+", service["image"])
        assert service["network_mode"] == "host" and "ports" not in service
    assert flag("web.listen-address").startswith("127.0.0.1:")
    environment = GRAFANA["environment"]
    assert environment["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert re.fullmatch(r"\$\{\w+:\?.+\}", environment["GF_SECURITY_ADMIN_PASSWORD"])
    for name in ("REPORTING_ENABLED", "CHECK_FOR_UPDATES", "CHECK_FOR_PLUGIN_UPDATES"):
        assert environment[f"GF_ANALYTICS_{name}"] == "false"


@pytest.mark.parametrize("state", ["", "/elsewhere"])
def test_compose_gives_prometheus_its_rules_and_the_folder_that_runs_write(monkeypatch, state):
    monkeypatch.setenv("XDG_STATE_HOME", state)
    mounted, config = mounts(PROMETHEUS), Path(flag("config.file"))
    settings = read_yaml(mounted[str(config)])
    [rules], [job] = settings["rule_files"], settings["scrape_configs"]
    assert read_yaml(mounted[str(config.parent / rules)])["groups"][0]["rules"] == RULES
    assert mounted[flag("storage.tsdb.path")] in COMPOSE["volumes"]
    [pattern] = job["file_sd_configs"][0]["files"]
    source = mounted[str((config.parent / pattern).parent)]
    expanded = subprocess.check_output(["sh", "-c", f'echo "{source}"'], text=True)  # as compose
    assert expanded.strip() == str(targets_folder())


def test_grafana_is_provisioned_with_this_prometheus_and_this_dashboard():
    mounted = mounts(GRAFANA)
    [source] = read_yaml(mounted["/etc/grafana/provisioning/datasources/perilune.yml"])[
        "datasources"
    ]
    assert source["url"] == f"http://{flag('web.listen-address')}"
    interval = read_yaml("prometheus.yml")["global"]["scrape_interval"]
    assert source["jsonData"]["timeInterval"] == interval
    for user in (SELECTOR, *DASHBOARD["panels"]):
        assert user["datasource"] == {"type": source["type"], "uid": source["uid"]}

    provider = read_yaml(mounted["/etc/grafana/provisioning/dashboards/perilune.yml"])
    folder = provider["providers"][0]["options"]["path"]
    home = Path(GRAFANA["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    shipped = MONITORING / mounted[folder] / home.relative_to(folder)
    assert json.loads(shipped.read_text()) == DASHBOARD


def test_panels_do_not_overlap_and_show_only_the_selected_runs():
    panels, cells = DASHBOARD["panels"], []
    for panel in panels:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        cells += itertools.product(range(x, x + width), range(y, y + height))
        assert x + width <= 24
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"]) > 0
    assert len(set(cells)) == len(cells)
    assert len({panel["id"] for panel in panels}) == len(panels)
    assert SELECTOR["multi"]  # only then does Grafana escape a value for `=~`
    for query in QUERIES:
        read = series_read_by(query)
        assert all('instance=~"$run"' in series for series in read)
        assert query.count("$run") == len(read) > 0


@pytest.fixture
def ask():
    """Starts Prometheus as the manual does. Gives a call to its API, None until that is ready."""
    state = targets_folder().parent
    targets_folder().mkdir(parents=True)
    for name in ("prometheus.yml", "alerts.yml"):
        shutil.copy(MONITORING / name, state)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(path, **parameters):
        url = f"http://{address}/api/v1/{path}?{urlencode(parameters)}"
        try:
            with opener.open(url, timeout=30) as reply:
                return json.load(reply)["data"]
        except urllib.error.HTTPError as error:
            assert error.code == 503, (parameters, error.read())
        except urllib.error.URLError:
            assert server.poll() is None

    flags = [
        f"--config.file={state}/prometheus.yml",
        f"--storage.tsdb.path={state}/prometheus",
        f"--web.listen-address={address}",
        "--log.level=warn",
    ]
    with subprocess.Popen(["prometheus", *flags]) as server:
        try:
            wait_for(lambda: call("query", query="up"))
            yield call
        finally:
            server.terminate()


@pytest.fixture
def launch():
    runs = []

    def launched(folder, *arguments):
        folder.parent.mkdir(exist_ok=True)
        runs.append(LiveRun(folder, [PERILUNE, *map(str, arguments), "--local"]))
        return runs[-1]

    yield launched
    for run in runs:
        run.kill()


@pytest.mark.slow
def test_prometheus_finds_two_runs_answers_every_query_and_follows_a_resume(ask, launch, tmp_path):
    def now(query):
        result = ask("query", query=query)["result"]
        return {series["metric"]["instance"]: float(series["value"][1]) for series in result}

    def drawn(query, selection):
        """The instances for which Grafana would have a finite value to draw."""
        query = query.replace("$run", selection).replace("$__rate_interval", "20s")
        end = math.ceil(time.time())
        result = ask("query_range", query=query, start=end - 60, end=end, step=1)["result"]
        return {
            series["metric"]["instance"]
            for series in result
            if any(math.isfinite(float(value)) for _, value in series["values"])
        }

    name, sets = 'a "b"|(c.*', ("steps=1e9", "checkpoint.every_seconds=2", "learner.threads=1")
    folders = [tmp_path / parent / name for parent in ("one", "two")]
    first, second = (launch(f, *toy_command("timed_homing", f, *sets)) for f in folders)
    wait_for(lambda: len(now("count_over_time(perilune_q_bias[1m]) >= 2")) == 2)
    wait_for(lambda: len(now("perilune_checkpoint_age_seconds")) == 2)

    series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", SELECTOR["query"]).groups()
    instances = set(ask(f"label/{label}/values", **{"match[]": series}))
    assert len(instances) == 2
    for query in QUERIES:
        assert drawn(query, SELECTOR["allValue"]) == instances, query
        assert drawn(query, f"({'|'.join(instances)})") == instances, query
        assert drawn(query, min(instances)) == {min(instances)}, query
    for rule in RULES:
        now(rule["expr"])
        for series in series_read_by(rule["expr"]):
            assert now(series).keys() == instances, series
    wait_for(lambda: {rule["health"] for rule in ask("rules")["groups"][0]["rules"]} == {"ok"})
    assert not now('ALERTS{alertstate="firing"}')

    for series in ask("query", query="perilune_q_bias")["result"]:
        logged = [
            line["q_bias_mean"] for r in (first, second) for line in r.folder.read_evaluations()
        ]
        assert series["metric"]["run"] == name and float(series["value"][1]) in logged
    subprocess.run(
        ["promtool", "check", "metrics"], input=first.metrics_text(), text=True, check=True
    )

    first.kill()
    perilune("stop", second.folder.path)
    second.finish()
    [left] = targets_folder().iterdir()
    killed = json.loads(left.read_text())[0]["labels"]["instance"]
    wait_for(lambda: killed in now('ALERTS{alertname="PeriluneRunDown"}'))
    launch(folders[0], "resume", folders[0], "--trust")
    wait_for(lambda: now("perilune_env_steps_total").keys() == {killed} and now("up")[killed])
    assert [target["labels"]["instance"] for target in ask("targets")["activeTargets"]] == [killed]
