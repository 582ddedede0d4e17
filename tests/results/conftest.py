import shutil

import pytest

from tests.support import quick_run


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    settings = {"evaluation.every_steps": 100, "evaluation.episodes": 1, "replay.warmup_steps": 100}
    out = tmp_path_factory.mktemp("trained") / "pendulum"
    return quick_run("Pendulum-v1", out, 2000, settings).path


@pytest.fixture
def run(trained, out):
    return shutil.copytree(trained, out)
