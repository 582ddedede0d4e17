"""The real `ray up` on deploy/ssh.yaml, driven from a laptop as a user would."""

import json
import shlex
import time

import pytest

from tests.cluster.hosts import HOME, KEY, USER, network
from tests.support import ROOT, SMALL, TOYS, wait_for

STEPS = 60_000
WORLD = """
import time
from pathlib import Path
from toys import Homing

class Slow(Homing):
    def step(self, action):
        time.sleep(0 if Path("/tmp/hurry").exists() else 0.05)
        return super().step(action)

class Broken(Homing):
    def step(self, action):
        raise RuntimeError("no fuel")
"""


@pytest.fixture
def hosts(tmp_path):
    with network(tmp_path, nodes=3) as (laptop, nodes):
        text = (ROOT / "deploy" / "ssh.yaml").read_text()
        blanks = ("HEAD_ADDRESS", "WORKER_ADDRESS_1", "WORKER_ADDRESS_2", "USER", "~/.ssh/KEY")
        for blank, value in zip(blanks, [*(n.address for n in nodes), USER, KEY], strict=True):
            text = text.replace(blank, value)
        laptop.write(f"{HOME}/cluster.yaml", text)
        laptop.write(f"{HOME}/project/world.py", WORLD)
        laptop.write(f"{HOME}/project/toys.py", TOYS.read_text())
        laptop.write(f"{HOME}/project/run.yaml", f"steps: {STEPS}")
        laptop.give_home()
        yield laptop, *nodes


@pytest.mark.cluster
@pytest.mark.timeout(1500)
def test_a_submitted_run_scales_outlives_a_node_and_leaves_nothing(hosts):
    laptop, head, kept, lost = hosts
    run = "runs/it's $mine"

    def submit(*arguments, expect=0):
        command = ["perilune", "submit", "../cluster.yaml", *arguments]
        return laptop.run(f"cd project; {shlex.join(command)}", expect)

    def status():
        time.sleep(2)
        return json.loads(submit("status", run, "--json").stdout)

    def nodes_of(role):
        return sorted(p["node"] for p in status()["processes"] if p["role"] == role)

    def fetch(url):
        code = f"import urllib.request as u; print(u.urlopen({url!r}, timeout=20).read().decode())"
        return shlex.join(["python", "-c", code])

    assert "`ray up ../cluster.yaml`" in submit("status", run, expect=2).stderr
    laptop.run("cd /checkout; ray up --yes ~/cluster.yaml")
    wait_for(lambda: time.sleep(3) or "/9.0 CPU" in head.run("ray status").stdout, 300)
    assert "Connection refused" in kept.run(fetch(f"http://{head.address}:8265"), 1).stderr
    assert "Error 401" in head.run(fetch("http://127.0.0.1:8265/api/jobs/"), 1).stderr

    assert "no fuel" in submit("train", "--env", "world.py:Broken", expect=1).stderr
    sets = (*SMALL, "replay.updates_per_step=0.02", "metrics.host=0.0.0.0", "metrics.port=9400")
    train = ("train", "run.yaml", "--env", "world.py:Slow", "--workers", "2", "--out", run)
    started = submit(*train, *(f"--set={setting}" for setting in sets)).stdout
    assert f"run      {run}\n" in started
    workers = [kept.address, lost.address]
    wait_for(lambda: nodes_of("worker") == workers)
    assert nodes_of("learner") == nodes_of("replay") == nodes_of("evaluator") == [head.address]

    submit("scale", run, "6")
    wait_for(lambda: nodes_of("worker") == sorted(workers * 3))
    submit("scale", run, "3")
    wait_for(lambda: len(nodes_of("worker")) == 3)
    assert set(nodes_of("worker")) == set(workers)
    scraped = kept.run(fetch(f"http://{head.address}:9400/metrics")).stdout
    assert 'perilune_workers{run="it\'s $mine"} 3.0' in scraped

    lost.ip("link set eth0 down")
    wait_for(lambda: nodes_of("worker") == [kept.address] * 3, 240)
    lost.kill()
    assert status()["env_steps"] < STEPS
    kept.run("touch /tmp/hurry")
    head.run("touch /tmp/hurry")
    [follow] = [line[9:] for line in started.splitlines() if line.startswith("logs")]
    assert f"finished at {STEPS:,} steps" in laptop.run(f"cd project; {follow}").stdout
    score = submit("eval", run, "--env", "world.py:Slow", "--json").stdout
    assert json.loads(score)["return_mean"] > -2  # random play gets -6

    assert kept.programs()
    laptop.run("ray down --yes cluster.yaml")
    wait_for(lambda: time.sleep(3) or not head.programs() + kept.programs(), 240)
    assert (head.root / HOME[1:] / "perilune-work" / run / "summary.json").exists()
