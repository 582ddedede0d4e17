import json
import socket
import subprocess
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from perilune.ledger import Ledger, Totals
from perilune.metrics import RunCollector
from perilune.run_folder import read_json
from tests.support import toy_command, toy_settings, wait_for


def test_a_runs_name_stays_text_and_unknown_values_are_absent():
    name, registry = 'a "b"} 1\n\\ é', CollectorRegistry()
    registry.register(RunCollector(name, Ledger(toy_settings("Homing")[0], Totals(), 0)))
    families = list(text_string_to_metric_families(generate_latest(registry).decode()))
    assert {sample.labels["run"] for family in families for sample in family.samples} == {name}
    assert [family.name for family in families if family.type == "gauge"] == ["perilune_workers"]


@pytest.mark.slow
def test_a_real_prometheus_scrapes_a_live_run_and_answers_for_q_bias(start, out, tmp_path):
    run = start(*toy_command("timed_homing", out, "steps=1e9", "checkpoint.every_seconds=2"))
    run.wait_for_learning()
    target = urlsplit(read_json(run.folder.addresses)["metrics"]).netloc
    job = {
        "job_name": "perilune",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [target]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def query():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            reply = opener.open(f"http://{address}/api/v1/query?query=perilune_q_bias", timeout=10)
        except urllib.error.URLError:
            return None
        return json.load(reply)["data"]["result"]

    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(["prometheus", *flags], cwd=tmp_path) as prometheus:
        try:
            [series] = wait_for(query)
        finally:
            prometheus.terminate()
    assert series["metric"]["run"] == out.name
    assert float(series["value"][1]) in [
        line["q_bias_mean"] for line in run.folder.read_evaluations()
    ]
    subprocess.run(
        ["promtool", "check", "metrics"], input=run.metrics_text(), text=True, check=True
    )
