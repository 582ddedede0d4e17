"""Runs each role as an actor of an embedded Ray. This is the only module that imports Ray."""

import contextlib
import copy
import logging
import math
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from perilune import janitor
from perilune.runtime import SLICE_SECONDS, Host, Process

OBJECT_STORE_BYTES = 200 * 2**20
# Ray's daemons must outlive a signal sent to the whole process group, or nothing could be saved.
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

_RAY_SETTINGS = {
    # Listen on loopback only, and do not look for this machine's address by a public resolver.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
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


class _Actor:
    def __init__(self, environment: dict[str, str | None]) -> None:
        for name, value in environment.items():  # undo what was set for Ray's start
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        with contextlib.suppress(PermissionError):
            os.setpgid(0, 0)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        self._host = Host()

    def call(self, method: str, *arguments: Any) -> Any:
        return self._host(method, *arguments)


class _RayProcess:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        result: Future[Any] = Future()

        def deliver(done: Future[Any]) -> None:
            if error := done.exception():
                result.set_exception(error)
            else:  # a copy, since Ray's arrays point into its small object store
                result.set_result(copy.deepcopy(done.result()))

        self._actor.call.remote(method, *arguments).future().add_done_callback(deliver)
        return result

    def kill(self, pid: int | None) -> None:
        import ray

        # Ray asks an actor to exit, which a frozen one cannot hear.
        janitor.kill(child for child in psutil.Process().children(True) if child.pid == pid)
        ray.kill(self._actor)


class RayRuntime:
    local = False
    slice = (SLICE_SECONDS, math.inf)

    def __init__(self, environment: dict[str, str | None]) -> None:
        import ray

        self._actor_class = ray.remote(num_cpus=0)(_Actor)
        self._environment = environment

    def spawn(self) -> Process:
        return _RayProcess(self._actor_class.remote(self._environment))


@contextlib.contextmanager
def embedded_ray(processes: int) -> Iterator[RayRuntime]:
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
            with mock.patch.dict(os.environ, private), _signals_held():
                _start(home, processes)
            yield RayRuntime(original)
        finally:
            with mock.patch.object(ray._private.node.Node, "kill_all_processes"):
                ray.shutdown()  # by itself it would wait for each daemon; the janitor is quicker


def _start(home: str, processes: int) -> None:
    import ray

    with contextlib.ExitStack() as stack:
        # Even with the dashboard off, Ray starts its server for usage reports and waits for it.
        # Nor has one machine a use for the log shipper, the autoscaler or Ray's own death notices.
        node, driver = ray._private.node.Node, ray._private.worker
        for name in ("start_api_server", "start_log_monitor", "start_monitor"):
            stack.enter_context(mock.patch.object(node, name, create=True))
        stack.enter_context(mock.patch.object(driver, "listen_error_messages", create=True))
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


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Processes started inside inherit the block, and Ray's own handlers do not stay.

    Ray's native one for SIGTERM would abort this process 3 s later, in the middle of saving.
    """
    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        with mock.patch.object(signal, "signal"):
            yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
