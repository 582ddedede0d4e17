"""A Ray of the run's own, on this machine."""

import contextlib
import logging
import os
import secrets
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import psutil

from perilune.runtimes import janitor
from perilune.runtimes.hosting import Identity, OneMachine, Process
from perilune.runtimes.ray_actors import QUIET, Actor, RayProcess, starting_ray

OBJECT_STORE_BYTES = 200 * 2**20

_RAY_SETTINGS = QUIET | {
    # Listen on loopback only, and do not look for this machine's address by a public resolver.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_AUTH_MODE": "token",
    # At Ray's usual nice 15, its daemons would come before the learner.
    "RAY_worker_niceness": "0",
    # Nothing reads these, and on a small machine they take a good part of a core.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "OPENBLAS_NUM_THREADS": "1",
}


class EmbeddedRuntime(OneMachine):
    local = False

    def __init__(self, environment: dict[str, str | None]) -> None:
        import ray

        self._actor_class = ray.remote(num_cpus=0)(Actor)
        self._environment = environment

    def spawn(self, role: str) -> Process:
        return RayProcess(self._actor_class.remote(_settle, self._environment), _kill)


def _settle(environment: dict[str, str | None]) -> str:
    for name, value in environment.items():  # undo what was set for Ray's start
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
    return socket.gethostname()


def _kill(identity: Identity | None) -> None:
    """Ray asks an actor to exit, which a frozen one cannot hear."""
    if identity:
        janitor.kill(
            child for child in psutil.Process().children(True) if child.pid == identity.pid
        )


@contextlib.contextmanager
def embedded_ray(processes: int) -> Iterator[EmbeddedRuntime]:
    """A Ray of this run's own, which contacts nothing outside the machine and leaves nothing."""
    # Not $TMPDIR: Ray's socket paths must stay under 108 bytes.
    home = tempfile.mkdtemp(prefix="ray-", dir="/tmp")
    command = [sys.executable, "-P", janitor.__file__, home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        # Ray probes cloud metadata addresses unless this file is in its HOME.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, "token").write_text(secrets.token_hex())
        private = {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
        original = {name: os.environ.get(name) for name in private}
        os.environ.update(_RAY_SETTINGS, RAY_AUTH_TOKEN_PATH=f"{home}/token")
        import ray

        try:
            with mock.patch.dict(os.environ, private), starting_ray():
                _start(home, processes)
            yield EmbeddedRuntime(original)
        finally:
            with mock.patch.object(ray._private.node.Node, "kill_all_processes"):
                ray.shutdown()  # by itself it would wait for each daemon; the janitor is quicker


def _start(home: str, processes: int) -> None:
    import ray

    with contextlib.ExitStack() as stack:
        # Even with the dashboard off, Ray starts its server for usage reports and waits for it.
        # Nor has one machine a use for the log shipper or the autoscaler.
        for name in ("start_api_server", "start_log_monitor", "start_monitor"):
            stack.enter_context(mock.patch.object(ray._private.node.Node, name, create=True))
        ray.init(
            address="local",
            num_cpus=processes,  # how many processes Ray starts ahead of need
            num_gpus=0,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
            _temp_dir=home,
        )
