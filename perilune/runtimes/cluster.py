"""Places the roles on a Ray that is already running.

The supervisor's node is as stable as the run can be, so it also takes the replay server, the
evaluator and, unless the GPU is elsewhere, the learner. Each worker takes one CPU of any node.
"""

import contextlib
import logging
import os
import socket
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from perilune.runtimes.hosting import Identity, Process
from perilune.runtimes.ray_actors import QUIET, Actor, RayProcess, starting_ray
from perilune.shipping import Shipment
from perilune_core.errors import BadInput
from perilune_core.settings import RunSettings

# Kept free of workers on the supervisor's node.
SERVICE_CPUS = 3
_SPOT = ("ray.io/market-type", "spot")


class ClusterRuntime:
    local = False

    def __init__(self, settings: RunSettings, shipment: Shipment) -> None:
        import ray

        self._ray: Any = ray
        self._actor_class: Any = ray.remote(Actor)
        self._home = ray.get_runtime_context().get_node_id()
        self.host: str = self._nodes()[self._home]["NodeManagerAddress"]
        self._device, self._shipment = settings.learner.device, ray.put(shipment)
        self._processes: set[RayProcess] = set()
        self._workers: dict[RayProcess, str | None] = {}  # and the node meant for each
        self._requested, self._worker_gpu = 0, getattr(settings.algorithm, "worker_gpu", 0)
        # Not the learner's own claim, which a waiting worker could take at a restart.
        cpus, alone = int(self._resource(self._home, "CPU")), len(self._nodes()) == 1
        spare = max(1, cpus - settings.workers.count) if alone else cpus
        self._kept = max(0, min(SERVICE_CPUS, cpus - 1, spare))
        bundle = {"CPU": self._kept, f"node:{self.host}": 0.001}
        self._reservation = self._ray.util.placement_group(
            [bundle], bundle_label_selector=[{"ray.io/node-id": self._home}]
        )
        self._reservation.wait(2)

    def spawn(self, role: str) -> Process:
        pinned = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        node = self._emptiest() if role == "worker" and not self._worker_gpu else None
        options: dict[str, Any] = {"num_cpus": 0, "scheduling_strategy": pinned(self._home, False)}
        if role == "worker":
            strategy = pinned(node, True, _spill_on_unavailable=True) if node else "SPREAD"
            options = {"num_cpus": 1, "num_gpus": self._worker_gpu, "scheduling_strategy": strategy}
        elif role == "learner" and self._wants_gpu():
            options["num_gpus"] = 1
            if not self._resource(self._home, "GPU"):
                del options["scheduling_strategy"]
                options["label_selector"] = {_SPOT[0]: f"!{_SPOT[1]}"}

        def forget(identity: Identity | None) -> None:
            self._processes.discard(process)
            self._workers.pop(process, None)

        actor = self._actor_class.options(**options).remote(_settle, self._home, self._shipment)
        process = RayProcess(actor, forget)
        self._processes.add(process)
        if role == "worker":
            self._workers[process] = node
        return process

    def lacks(self, role: str) -> tuple[str, int] | None:
        free = self._ray.available_resources()
        if role == "worker" and free.get("CPU", 0) < 1:
            room = int(self._ray.cluster_resources().get("CPU", 0)) - self._kept
            return "a free CPU", len(self._workers) - room
        if role == "worker" and free.get("GPU", 0) < self._worker_gpu:
            return f"{self._worker_gpu:g} of a GPU", 0
        if role == "learner" and self._wants_gpu() and free.get("GPU", 0) < 1:
            return "a free GPU on a node that is not a spot instance", int(
                not self._ray.cluster_resources().get("GPU")
            )
        return None

    def request(self, cpus: int) -> None:
        """The autoscaler takes a floor on the whole cluster's size, which stays until replaced.

        So it is set only while workers wait. Those that run keep their nodes by being busy.
        """
        from ray.autoscaler.sdk import request_resources

        floor = int(self._ray.cluster_resources().get("CPU", 0)) + cpus if cpus else 0
        if floor != self._requested:
            request_resources(num_cpus=floor)
            self._requested = floor

    def close(self) -> None:
        self.request(0)
        for process in list(self._processes):
            process.kill(None)
        self._ray.util.remove_placement_group(self._reservation)

    def _emptiest(self) -> str | None:
        """The node with the least share of its CPUs taken by our workers. Our own comes last."""
        taken = Counter(self._workers.values()) + Counter({self._home: self._kept})
        cpus = {name: node["Resources"].get("CPU", 0) for name, node in self._nodes().items()}
        free = [name for name in cpus if taken[name] + 1 <= cpus[name]]
        return min(free, key=lambda n: (n == self._home, taken[n] / cpus[n]), default=None)

    def _wants_gpu(self) -> bool:
        stable = [
            name
            for name, node in self._nodes().items()
            if name == self._home or _SPOT not in node["Labels"].items()
        ]
        found = self._device == "auto" and any(self._resource(name, "GPU") for name in stable)
        return self._device == "cuda" or found

    def _resource(self, node: str, name: str) -> float:
        return self._nodes()[node]["Resources"].get(name, 0)

    def _nodes(self) -> dict[str, Any]:
        return {node["NodeID"]: node for node in self._ray.nodes() if node["Alive"]}


def _settle(home: str, shipment: Shipment) -> str:
    ray: Any = sys.modules["ray"]
    at_home = ray.get_runtime_context().get_node_id() == home
    shipment.unpack(None if at_home else ray._private.worker._global_node.get_session_dir_path())
    if not ray.get_gpu_ids():  # a GPU that Ray did not give us may be another job's
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return ray.util.get_node_ip_address()


def has_session() -> bool:
    """Whether the caller has started or joined a Ray of their own."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextlib.contextmanager
def cluster(address: str | None, settings: RunSettings) -> Iterator[ClusterRuntime]:
    """Joins the cluster at `address` for the run, or uses the caller's session and leaves it be."""
    shipment = Shipment.pack(settings, with_files=True)
    with _joined(address), contextlib.closing(ClusterRuntime(settings, shipment)) as runtime:
        yield runtime


def runs_that_fit(address: str | None, workers: int, takes_gpu: bool) -> int:
    """Each run keeps its services on this node, and its workers anywhere."""
    with _joined(address) as ray:
        home = ray.get_runtime_context().get_node_id()
        [here] = (node["Resources"].get("CPU", 0) for node in ray.nodes() if node["NodeID"] == home)
        free, total = ray.available_resources(), ray.cluster_resources()
    limits = [here // SERVICE_CPUS, free.get("CPU", 0) // (SERVICE_CPUS + workers)]
    return int(min(limits + [free.get("GPU", 0)] * (takes_gpu and "GPU" in total)))


@contextlib.contextmanager
def _joined(address: str | None) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        if not has_session():
            _connect(address or "auto")
            stack.callback(sys.modules["ray"].shutdown)
        yield sys.modules["ray"]


def _connect(address: str) -> None:
    host, _, port = address.rpartition(":")
    if address != "auto" and ("://" in address or not host or not port.isdigit()):
        raise BadInput(
            f"--address {address}: run this on a node of the cluster, with `auto` or the head's "
            "HOST:PORT. From another machine, use `perilune submit`."
        )
    os.environ.update(QUIET)
    import ray

    try:
        if address != "auto":  # Ray itself would try for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        with starting_ray():
            ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        reason = str(error).partition(". ")[0].strip()
        raise BadInput(
            f"cannot join the Ray cluster at {address}: {reason}. "
            "Start one with `ray up`, or leave out --address."
        ) from error
