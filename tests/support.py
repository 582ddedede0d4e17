"""Ways to set up and drive the product that many tests share."""

import datetime
import ipaddress
import json
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client.parser import text_string_to_metric_families

from perilune import api, config, control, layers, registry
from perilune.run_folder import RunFolder
from perilune_core.arrays import Column, under
from perilune_core.files import read_json
from perilune_core.normalizer import Normalizer
from perilune_core.weights import Weights
from replay_server import wire
from replay_server.stubs import replay_pb2 as pb

ROOT = Path(__file__).parent.parent
TOYS = ROOT / "tests" / "toys.py"
PERILUNE = str(Path(sys.executable).parent / "perilune")
SCHEMA = {"value": Column("int64"), "vector": Column("float32", (2,))}
# Before a command, this leaves it loopback as its only network.
SEALED = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
SMALL = (
    "algorithm.hidden=[32,32]",
    "algorithm.batch_size=64",
    "algorithm.gamma=0.9",
    "workers.envs=8",
    "replay.warmup_steps=200",
    "evaluation.every_steps=1000",
    "evaluation.episodes=4",
)
ROUNDS = {
    "ppo": {"round_steps": 256, "epochs": 4, "learning_rate": 3e-3},
    "a2c": {"round_steps": 40, "learning_rate": 5e-3},
    "a3c": {"t_max": 5, "learning_rate": 5e-3},
    "reinforce": {"round_episodes": 4},
    "actor-critic": {"round_steps": 40, "learning_rate": 5e-3, "entropy_weight": 0.1},
    "grpo": {"group_size": 4, "epochs": 2},
    "es": {"round_pairs": 12},
}


def toy_settings(toy, *sets):
    """The settings and spaces of a small run on an environment of toys.py."""
    return config.resolve(None, layers.from_overrides([f"env={TOYS}:{toy}", *SMALL, *sets]))


def toy_command(toy, out, *sets):
    overrides = [word for setting in (*SMALL, *sets) for word in ("--set", setting)]
    return ["train", "--env", f"{TOYS}:{toy}", "--out", str(out), *overrides]


def small_for(algorithm):
    small = layers.flatten(layers.from_overrides(SMALL))
    if algorithm not in ROUNDS:
        return small
    small |= {} if algorithm == "es" else {"algorithm.initial_std": 0.3}
    small = {k: v for k, v in small.items() if k not in registry.entry(algorithm).settings.unused}
    return small | {f"algorithm.{key}": value for key, value in ROUNDS[algorithm].items()}


def quick_run(env, out, steps, settings=(), **options):
    """A small run in this process."""
    small = small_for(options.get("algorithm")) | dict(settings)
    return api.train(
        env=env, out=out, steps=steps, settings=small, local=True, quiet=True, **options
    )


def constant_weights(spaces, output=0.0, q=0.0, gamma=0.99, head="tanh", **extra):
    """An actor whose output, and a critic whose Q, are the same everywhere."""

    def network(inputs, bias):
        weight = np.zeros((*bias.shape[:-2], inputs, bias.shape[-1]), np.float32)
        return {"0.weight": weight, "0.bias": np.float32(bias), "layer_norm": np.array(False)}

    features, actions = spaces.observation_size, spaces.actions.size
    outputs = np.zeros((1, actions * (2 if head == "tanh-gaussian" else 1))) + output
    arrays = under("actor", network(features, outputs))
    arrays |= under("critic", network(features + actions, np.reshape(q, (-1, 1, 1))))
    arrays |= under("action", spaces.actions.arrays())
    arrays |= under("observation", Normalizer.fixed(spaces.layout.vector).arrays())
    arrays |= spaces.layout.arrays()
    scalars = {"gamma": gamma, "reward_scale": 1.0} | extra
    return Weights(head, arrays | {name: np.array(value) for name, value in scalars.items()})


def numbered_rows(first, count):
    values = np.arange(first, first + count)
    return {"value": values, "vector": np.float32(np.stack([values, -values], axis=1))}


def random_rows(schema, count):
    rng = np.random.default_rng(count)
    return {name: rng.random((count, *c.shape)).astype(c.dtype) for name, c in schema.items()}


def open_table(call, schema=SCHEMA, capacity=1000, priority_exponent=0.0, **limits):
    limits = {"total_steps": 10**9, "max_policy_lag": 16, "credit_seconds": 60} | limits
    request = pb.CreateTableRequest(
        id="test",
        schema=wire.schema_message(schema),
        capacity=capacity,
        priority_exponent=priority_exponent,
        limits=pb.Limits(**limits),
        state=pb.TableState(anchor_steps=limits.get("warmup_steps", 0)),
    )
    call("CreateTable", request)
    call("OpenTable", pb.TableId(id="test"))
    return call


def stored_rows(call):
    return wire.get_arrays(call("ReadRows", pb.ReadRowsRequest(end_id=2**62)).rows)


def self_signed(folder):
    """Paths of a certificate for 127.0.0.1 and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem, unencrypted = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, unencrypted)
    )
    return str(folder / "cert.pem"), str(folder / "key.pem")


def perilune(*arguments, expect=0, **options):
    command = [PERILUNE, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=280, **options
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def is_sealed():
    return list(psutil.net_if_addrs()) == ["lo"]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {condition}"
        time.sleep(0.1)
    return result


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class LiveRun:
    """A `perilune train` or `resume` in the background, in a process group of its own."""

    def __init__(self, path, command, log=None, **options):
        self.folder, self._log = RunFolder(path), log or Path(f"{path}.log")
        with self._log.open("w") as log:
            self.process = psutil.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )

    @property
    def output(self):
        return self._log.read_text()

    def status(self):
        assert self.process.poll() is None, self.output
        return control.status(self.folder)

    def wait_until(self, condition, seconds=90):
        def met():
            status = self.status()
            return status["status"] == "running" and condition(status) and status

        return wait_for(met, seconds)

    def wait_for_learning(self):
        """Until every role runs, and both steps and updates have gone well on from now."""
        roles = {"worker", "learner", "evaluator"}  # the server starts before any update
        before = self.wait_until(lambda status: roles <= {p["role"] for p in status["processes"]})
        return self.wait_until(
            lambda now: (
                now["updates"] > before["updates"] + 300
                and now["env_steps"] > before["env_steps"] + 1000
            )
        )

    def pids(self, role):
        return [process["pid"] for process in self.status()["processes"] if process["role"] == role]

    def metrics_text(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(read_json(self.folder.addresses)["metrics"], timeout=10).read().decode()

    def metrics(self):
        """Values by name, with the values of labels other than `run` after a colon."""
        return {
            ":".join([s.name, *(v for k, v in s.labels.items() if k != "run")]): s.value
            for family in text_string_to_metric_families(self.metrics_text())
            for s in family.samples
        }

    def finish(self, expect=0):
        assert self.process.wait(150) == expect, self.output
        return json.loads(self.folder.summary.read_text())

    def kill(self):
        if self.process.poll() is None:
            self.process.kill()
            self.process.wait()
