import os
import re
import signal
import subprocess
import sys

import psutil
import pytest
from hypothesis import HealthCheck, settings

# Tests use the engine without the learner's thread governor, so its threads must not spin.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
pytest.register_assert_rewrite("tests.support")

from tests.support import PERILUNE, ROOT, SEALED, LiveRun, is_sealed  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a `sealed` test in a new pytest, whose only network is loopback."""
    if not pyfuncitem.get_closest_marker("sealed") or is_sealed():
        return None
    command = [*SEALED, sys.executable, "-m", "pytest", "-q", pyfuncitem.nodeid]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return True


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def start(out):
    """Starts a command in the background whose run folder is `out`."""
    runs = []

    def started(*arguments, **options):
        runs.append(LiveRun(out, [PERILUNE, *map(str, arguments)], **options))
        return runs[-1]

    yield started
    for run in runs:
        run.kill()


@pytest.fixture
def standalone():
    """Starts `perilune replay-server`, and gives its process and port."""
    servers = []

    def started(port=0):
        command = [PERILUNE, "replay-server", "--port", str(port), "--capacity", "1000000"]
        servers.append(psutil.Popen(command, stdout=subprocess.PIPE, text=True))
        return servers[-1], int(re.search(r":(\d+),", servers[-1].stdout.readline())[1])

    yield started
    for server in servers:
        if server.poll() is None:
            server.terminate()
            assert server.wait(20) == 0
