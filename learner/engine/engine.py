"""Runs an algorithm's updates as quickly as the machine allows."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from perilune_core import machine
from perilune_core.arrays import Arrays
from perilune_core.networks.mlp import Mlp
from perilune_core.settings import LearnerSettings

from ..algorithms.algorithm import Algorithm, Transitions
from ..algorithms.optimizer import Adam
from . import launch

UPDATES_PER_LAUNCH = {"cpu": 1, "cuda": 8}
# Multiply-adds in the largest product that make one more thread worth waking.
_WORK_PER_THREAD = 4_000_000
_MAX_THREADS = 8


@contextlib.contextmanager
def _denormals_flushed() -> Iterator[None]:
    """Adam's moments for a silent unit decay into denormals, which many CPUs handle slowly.

    Threads that torch starts meanwhile keep the setting. This thread may also step environments.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class Engine:
    def __init__(self, algorithm: Algorithm, settings: LearnerSettings, batch_size: int) -> None:
        gpu = settings.device == "cuda" or (settings.device == "auto" and torch.cuda.is_available())
        self.device = torch.device("cuda" if gpu else "cpu")
        self.algorithm = algorithm.to(self.device)
        self.phase = 0
        self.losses: dict[str, Tensor] = {}

        networks = [module for module in algorithm.modules() if isinstance(module, Mlp)]
        self.precision = settings.precision
        if self.precision == "auto":
            mixed = not gpu and not settings.plain and machine.has_bfloat16()
            self.precision = "bfloat16" if mixed else "float32"
        for network in networks:
            network.wide_dtype = torch.bfloat16 if self.precision == "bfloat16" else None
            network.fused = not gpu and not settings.plain
            network.skips_dormant = (
                network.fused and settings.skip_dormant and network.can_skip_dormant
            )

        work = batch_size * max(math.prod(shape) for net in networks for shape in net.shapes)
        worthwhile = 1 if gpu else max(1, work // _WORK_PER_THREAD)
        self.threads = settings.threads or min(worthwhile, machine.cores(), _MAX_THREADS)
        torch.set_num_threads(self.threads)

        self._capture = launch.plain if settings.plain else launch.graphed if gpu else launch.taped
        self._per_launch = UPDATES_PER_LAUNCH[self.device.type]
        self._launches: dict[tuple[int, int], tuple[Tensor, launch.Launch]] = {}
        self._shapes: list[tuple[int, ...]] = []

    def pack(self, batches: Arrays) -> Tensor:
        """Lay each batch's fields end to end, so that one copy feeds an update. Any thread."""
        fields = [batches[name] for name in Transitions._fields]
        self._shapes = [field.shape[1:] for field in fields]
        rows = [field.reshape(len(field), math.prod(field.shape[1:])) for field in fields]
        size = (len(rows[0]), sum(row.shape[1] for row in rows))
        packed = torch.empty(size, pin_memory=self.device.type == "cuda")
        np.concatenate(rows, axis=1, out=packed.numpy(), casting="unsafe")
        return packed

    @_denormals_flushed()
    def run(self, packed: Tensor) -> Tensor:
        """One update for each packed batch. Returns the size of each row's error, [batches, B]."""
        errors, done = [], 0
        while done < len(packed):
            count = self._per_launch if len(packed) - done >= self._per_launch else 1
            if (self.phase, count) not in self._launches:
                self._launches[self.phase, count] = self._prepare(self.phase, count, packed)
            inputs, updates = self._launches[self.phase, count]
            inputs.copy_(packed[done : done + count], non_blocking=True)
            self.losses |= updates()
            errors.append(self.losses.pop("error").abs())
            self.phase = (self.phase + count) % self.algorithm.period
            done += count
        return torch.cat(errors).mean(1)

    def _prepare(self, phase: int, count: int, packed: Tensor) -> tuple[Tensor, launch.Launch]:
        dtype = next(self.algorithm.parameters()).dtype
        inputs = torch.empty(count, packed.shape[1], dtype=dtype, device=self.device)
        sizes = [math.prod(shape) for shape in self._shapes]
        batches = [
            Transitions(*map(Tensor.view, row.split_with_sizes(sizes), self._shapes))
            for row in inputs
        ]

        def updates() -> launch.Results:
            losses: launch.Results = {}
            errors = []
            for offset, batch in enumerate(batches):
                results = self.algorithm.update(batch, (phase + offset) % self.algorithm.period)
                losses |= {name: value.detach() for name, value in results.items()}
                errors.append(losses["error"])
            return losses | {"error": torch.stack(errors)}

        return inputs, self._capture(updates)

    def set_learning_rate(self, rate: float) -> None:
        for module in self.algorithm.modules():
            if isinstance(module, Adam):
                module.set_rate(rate)

    def describe(self) -> dict[str, str | int]:
        gpu = self.device.type == "cuda"
        device = torch.cuda.get_device_name(self.device) if gpu else "cpu"
        return {"device": device, "precision": self.precision, "threads": self.threads}

    def is_finite(self) -> bool:
        tensors = [*self.algorithm.state_dict().values(), *self.losses.values()]
        return bool(torch.stack([tensor.sum().float() for tensor in tensors]).isfinite().all())

    def state(self) -> Arrays:
        tensors = self.algorithm.state_dict()
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}
        return arrays | {"phase": np.array(self.phase)}

    @_denormals_flushed()
    def restore(self, state: Arrays) -> None:
        tensors = {name: torch.tensor(array) for name, array in state.items()}
        self.phase = int(tensors.pop("phase")) % self.algorithm.period
        self.algorithm.load_state_dict(tensors)
