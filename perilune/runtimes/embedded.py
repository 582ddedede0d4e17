"""A Ray of the run's own, on this machine."""

import contextlib
import importlib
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
from typing import Any
from unittest import mock

import psutil

from perilune.runtimes import janitor
from perilune.runtimes.hosting import Identity, OneMachine, Process
from perilune.runtimes.ray_actors import QUIET, Actor, RayProcess, starting_ray
from perilune.shipping import Shipment
from perilune_core.settings import RunSettings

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

    def __init__(self, environment: dict[str, str | None], shipment: Shipment) -> None:
        import ray

        self._actor_class = ray.remote(num_cpus=0)(Actor)
        self._arguments = environment, shipment

    def spawn(self, role: str) -> Process:
        return RayProcess(self._actor_class.remote(_settle, *self._arguments), _kill)


def _settle(environment: dict[str, str | None], shipment: Shipment) -> str:
    shipment.unpack(None)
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
def embedded_ray(settings: RunSettings) -> Iterator[EmbeddedRuntime]:
    """A Ray of this run's own, which contacts nothing outside the machine and leaves nothing."""
    shipment = Shipment.pack(settings, with_files=False)
    # Not $TMPDIR: Ray's socket paths must stay under 108 bytes.
    home = tempfile.mkdtemp(prefix="ray-", dir="/tmp")
    command = [sys.executable, "-P", janitor.__file__, home]
    with (
        contextlib.ExitStack() as afterwards,
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True),
    ):
        # Ray probes cloud metadata addresses unless this file is in its HOME.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, "token").write_text(secrets.token_hex())
        private = {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
        original = {name: os.environ.get(name) for name in private}
        with _for_this_run(RAY_AUTH_TOKEN_PATH=f"{home}/token", **_RAY_SETTINGS) as ray:
            try:
                with mock.patch.dict(os.environ, private), starting_ray():
                    _start(home, settings.workers.count + 2 + bool(settings.evaluation.episodes))
                yield EmbeddedRuntime(original, shipment)
            finally:
                daemons = janitor.daemons(psutil.Process(), home)
                afterwards.callback(psutil.wait_procs, daemons, 1)  # or they would stay as zombies
                with mock.patch.object(ray._private.node.Node, "kill_all_processes"):
                    ray.shutdown()  # it would wait for each daemon; the janitor is quicker


@contextlib.contextmanager
def _for_this_run(**variables: str) -> Iterator[Any]:
    """Ray with our settings, whether or not the caller has imported it, or will use it later."""
    ray: Any = importlib.import_module("ray")
    read_at_import: Any = {"ENABLE_RAY_CLUSTER": False, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}

    def reload() -> None:
        ray._raylet.Config.initialize("")
        ray._raylet.AuthenticationTokenLoader.instance().reset_cache()

    try:
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch.multiple(ray._private.ray_constants, **read_at_import),
        ):
            reload()
            yield ray
    finally:
        reload()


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
