"""Several Ray nodes on one machine. `make cluster-test` has hosts that share nothing."""

import contextlib
import signal
from collections import Counter

import psutil
import pytest

from perilune.runtimes import janitor
from tests.ray_nodes import RayNodes
from tests.support import SMALL, TOYS, free_port, perilune, toy_command, wait_for

HEAD, SECOND, THIRD = "127.0.0.2", "127.0.0.3", "127.0.0.4"
REQUESTED = """
import ray, sys
from ray._private.ray_constants import AUTOSCALER_RESOURCE_REQUEST_CHANNEL
from perilune.runtimes.ray_actors import starting_ray
with starting_ray():  # or the notice of a dead node may be printed beside the answer
    ray.init(sys.argv[1], logging_level="CRITICAL")
request = ray.experimental.internal_kv._internal_kv_get(AUTOSCALER_RESOURCE_REQUEST_CHANNEL)
print((request or b"").count(b"CPU"))
"""


@pytest.fixture
def nodes():
    with contextlib.closing(RayNodes()) as nodes:
        yield nodes


def places(status):
    return Counter((process["role"], process["node"]) for process in status["processes"])


@pytest.mark.slow
@pytest.mark.sealed
def test_a_run_spreads_scales_and_outlasts_its_nodes(nodes, start, out, tmp_path):
    nodes.add(HEAD, cpus=1), nodes.add(SECOND, cpus=2)
    project = tmp_path / "my project"
    (project / "parts").mkdir(parents=True)
    (project / "parts" / "toys.py").write_text(TOYS.read_text())
    (project / "length.txt").write_text("10")
    (project / "world.py").write_text(
        "from parts.toys import Homing\n"
        "def make():\n    return Homing(length=int(open('length.txt').read()))"
    )
    sets = [f"--set={s}" for s in (*SMALL, "steps=1e9", "env.files=['*.txt']")]
    arguments = ["--env=world.py:make", f"--out={out}", "--workers=2", f"--address={nodes.address}"]
    run = start("train", *arguments, *sets, env=nodes.environment, cwd=project)
    services = {(role, HEAD): 1 for role in ("learner", "replay", "evaluator")}
    run.wait_until(lambda status: places(status) == services | {("worker", SECOND): 2})
    for pid in run.pids("worker"):
        assert psutil.Process(pid).cwd().startswith(str(nodes.home))

    assert "2 workers wait for a free CPU" in perilune("scale", out, 5).stdout
    run.wait_until(lambda status: "2 workers wait" in (status["unplaced"] or ""))
    assert "2 workers wait for a free CPU" in run.output
    assert int(nodes.python(REQUESTED)) == 5
    nodes.add(THIRD, cpus=2)
    run.wait_until(lambda status: status["workers"] == 5 and not status["unplaced"])
    assert int(nodes.python(REQUESTED)) == 0
    perilune("scale", out, 4)

    cut_off = [psutil.Process(pid) for pid in run.pids("worker")[:2]]
    for sign in (signal.SIGSTOP, signal.SIGCONT):
        for process in cut_off:
            process.send_signal(sign)
        assert sum(run.wait_for_learning()["restarts"].values()) == 0
    janitor.kill(nodes.processes(SECOND))
    run.wait_until(lambda status: status["restarts"]["worker"] >= 2)
    run.wait_for_learning()
    wait_for(lambda: int(nodes.python(REQUESTED)))
    perilune("stop", out)
    assert run.finish()["status"] == "stopped"
    assert int(nodes.python(REQUESTED)) == 0


@pytest.mark.slow
@pytest.mark.sealed
def test_a_missing_gpu_is_named(nodes, start, out):
    nodes.add(HEAD, cpus=2)
    command = [*toy_command("Homing", out), "--device=cuda", f"--address={nodes.address}"]
    run = start(*command, env=nodes.environment)
    wait_for(lambda: "1 learner waits for a free GPU" in run.output)
    run.process.terminate()
    assert run.finish()["status"] == "stopped"


@pytest.mark.slow
@pytest.mark.sealed
def test_a_sweep_runs_as_many_at_once_as_the_cluster_holds(nodes, out):
    nodes.add(HEAD, cpus=6), nodes.add(SECOND, cpus=2)
    options = [*toy_command("Homing", out, "steps=1000")[1:], f"--address={nodes.address}"]
    said = perilune("sweep", *options, "--seeds", 2, env=nodes.environment).stdout
    assert "2 at once" in said and said.count("finished at 1,000 steps") == 2


@pytest.mark.parametrize(
    ("address", "said"),
    [(f"127.0.0.1:{free_port()}", "cannot join"), ("http://127.0.0.1:8265", "perilune submit")],
    ids=["closed", "url"],
)
def test_a_wrong_address_is_refused_before_anything_is_written(address, said, out):
    assert said in perilune(*toy_command("Homing", out), "--address", address, expect=2).stderr
    assert not out.exists()
