"""A Ray cluster of several nodes on loopback addresses. Only for tests marked `sealed`."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from perilune.runtimes import janitor
from perilune.runtimes.ray_actors import QUIET
from tests.support import free_port, is_sealed

RAY = str(Path(sys.executable).with_name("ray"))


class RayNodes:
    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="nodes-", dir="/tmp"))
        # Without this file in its HOME, Ray probes cloud metadata addresses.
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        (self.home / "token").write_text(secrets.token_hex())
        self.address, self._nodes = f"127.0.0.2:{free_port()}", {}
        self.environment = {
            **os.environ,
            **QUIET,
            "HOME": str(self.home),
            "RAY_TMPDIR": str(self.home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(self.home / "token"),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "0",
            "RAY_worker_niceness": "0",
            "RAY_enable_metrics_collection": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_health_check_period_ms": "1000",
        }

    def add(self, ip, cpus):
        """The first node is the head."""
        assert is_sealed()
        head = ["--head", "--include-dashboard=false", f"--port={self.address.split(':')[1]}"]
        options = [f"--address={self.address}"] if self._nodes else head
        options += [f"--node-ip-address={ip}", f"--num-cpus={cpus}", "--min-worker-port=0"]
        options += ["--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        node = self._nodes[ip] = psutil.Popen(
            [RAY, "start", "--block", "--object-store-memory=100000000", *options],
            env=self.environment | {"PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        said = []
        for line in node.stdout:
            if "--block" in line:
                return
            said.append(line)
        raise AssertionError("".join(said))

    def processes(self, ip):
        return janitor.families([self._nodes[ip]])

    def python(self, program, *arguments):
        command = [sys.executable, "-c", program, self.address, *map(str, arguments)]
        return subprocess.check_output(command, env=self.environment, text=True, timeout=200)

    def close(self):
        janitor.kill(self._nodes.values())
        shutil.rmtree(self.home, ignore_errors=True)
