"""Runs an algorithm's updates as quickly as the machine allows."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from perilune_core import machine
from perilune_core.arrays import Arrays, row_count
from perilune_core.layout import Layout
from perilune_core.networks.dormant import CHECK_EVERY, Dormancy
from perilune_core.networks.encoders import ImageEncoder
from perilune_core.networks.mlp import Mlp
from perilune_core.networks.residual import Residual
from perilune_core.settings import LearnerSettings

from ..algorithms.algorithm import Algorithm, Transitions
from ..algorithms.optimizer import Adam
from . import launch
from .encoding import Encoding
from .lanes import denormals_flushed, overlapped

UPDATES_PER_LAUNCH = {"cpu": 1, "cuda": 8}
# Multiply-adds in the largest product that make one more thread worth waking.
_WORK_PER_THREAD = 4_000_000
_MAX_THREADS = 8
_ALIGNMENT = 64
# Networks go back and forth between a few widths, as units fall dormant and wake.
_WIDTHS_KEPT = 16


class _Field(NamedTuple):
    span: slice
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


_Launches = dict[tuple[Any, ...], tuple[Tensor, launch.Launch]]


class Engine:
    def __init__(
        self,
        algorithm: Algorithm,
        settings: LearnerSettings,
        batch_size: int,
        encoding: Encoding | None = None,
    ) -> None:
        gpu = settings.device == "cuda" or (settings.device == "auto" and _has_usable_gpu())
        self.device = torch.device("cuda" if gpu else "cpu")
        self.encoding = encoding
        if encoding:
            algorithm.add_module("encoding", encoding)  # so that its state is the algorithm's
        self.algorithm = algorithm.to(self.device)
        self._optimizers = [each for each in algorithm.modules() if isinstance(each, Adam)]
        self._state = algorithm.state_dict()  # which an update changes only in place
        self._turn = 0  # updates so far, modulo a whole number of periods and of checks
        self.losses: dict[str, Tensor] = {}

        networks = [module for module in algorithm.modules() if isinstance(module, Mlp)]
        self.precision = settings.precision_on(self.device.type)
        for module in algorithm.modules():
            if isinstance(module, Mlp | Residual | ImageEncoder):
                module.wide_dtype = torch.bfloat16 if self.precision == "bfloat16" else None

        sizes = [math.prod(shape) for network in networks for shape in network.shapes]
        sizes += [each.numel() for each in algorithm.parameters() if each.ndim > 1]
        work = batch_size * algorithm.cells * max(sizes, default=0)
        worthwhile = 1 if gpu else max(1, work // _WORK_PER_THREAD)
        self.threads = settings.threads or min(worthwhile, machine.cores(), _MAX_THREADS)
        torch.set_num_threads(self.threads)

        # Not inherited: a subclass's own code may break the rules unawares. Nor would a tape save
        # anything beside convolutions.
        captured = vars(type(algorithm)).get("capturable") and not settings.plain
        captured = captured and (not encoding or (gpu and encoding.encoder.capturable))
        self._capture = (launch.graphed if gpu else launch.taped) if captured else launch.plain
        overlappable = vars(type(algorithm)).get("overlappable") and self._capture is launch.taped
        self.overlaps = bool(overlappable and settings.overlap and self.threads > 1)
        self.is_captured = bool(captured)

        # Rows that are not replayed need the very policy that acted. Lanes lose more by meeting at
        # each check than they gain.
        skips = settings.skip_dormant and algorithm.Batch is Transitions and not self.overlaps
        for network in networks:
            network.fused = not gpu and not settings.plain
            if network.fused and skips and network.can_skip_dormant:
                network.dormancy = Dormancy(network.silence)
        self._dormancies = [network.dormancy for network in networks if network.dormancy]
        self._per_launch = UPDATES_PER_LAUNCH[self.device.type]
        self._launches_at: Callable[..., _Launches] = lru_cache(_WIDTHS_KEPT)(lambda *_: {})
        self._fields: dict[str, _Field] = {}

    def inputs(self, layout: Layout, rows: Arrays, side: str, normalizer: Arrays) -> Arrays:
        """The fields of a batch that hold its observations. `side` is "" or "next_"."""
        columns = layout.of(rows, side)
        fields = {f"{side}observation": layout.flat(columns, normalizer)}
        for name in layout.images:
            assert self.encoding
            fields[side + name] = self.encoding.encoder.prepared(columns[name])
        return fields

    def pack(self, batches: Arrays) -> Tensor:
        """Lay each batch's bytes end to end, so that one copy feeds an update. Any thread."""
        fields, end = {}, 0
        for name, array in batches.items():
            dtype = array.dtype if array.dtype in (np.uint8, np.bool_) else np.dtype(np.float32)
            size = math.prod(array.shape[1:]) * dtype.itemsize
            fields[name] = _Field(slice(end, end + size), dtype, array.shape[1:])
            end += -(-size // _ALIGNMENT) * _ALIGNMENT
        pinned = self.device.type == "cuda"
        packed = torch.empty(row_count(batches), end, dtype=torch.uint8, pin_memory=pinned)
        for name, (span, dtype, _) in fields.items():
            target = packed.numpy()[:, span].view(dtype)
            target[...] = batches[name].reshape(target.shape)
        self._fields = fields
        return packed

    @denormals_flushed()
    def run(self, packed: Tensor) -> Tensor:
        """One update for each packed batch. Returns the size of each row's error, [batches, B]."""
        results = []
        while len(packed):
            until_check = -self._turn % CHECK_EVERY if self._dormancies else len(packed)
            batches, packed = packed[: until_check or 1], packed[until_check or 1 :]
            results += self._run(batches) if until_check else self._check(batches)
            self._turn = (self._turn + len(batches)) % (self.algorithm.period * CHECK_EVERY)
        errors = [each.pop("error") for each in results if "error" in each]
        for each in results:
            self.losses |= each
        return torch.cat(errors).mean(1) if errors else torch.empty(0)

    def _check(self, batch: Tensor) -> list[launch.Results]:
        for dormancy in self._dormancies:
            dormancy.width = None
        results = self._run(batch)
        for dormancy in self._dormancies:
            dormancy.choose()
        return results

    def _run(self, packed: Tensor) -> list[launch.Results]:
        results: list[launch.Results] = []
        done, period = 0, self.algorithm.period
        launches = self._launches_at(*(dormancy.width for dormancy in self._dormancies))
        lanes, launched = self.lanes, partial(self._launched, launches, packed)
        keys = {self._key(lane, i, 1) for lane in range(lanes) for i in range(period)}
        while done < len(packed):
            # Each tape is recorded alone, since autograd would notice the weights moving.
            if lanes > 1 and keys <= launches.keys():
                return results + overlapped(launched, range(done, len(packed)))
            lane = lanes - 1 if self._key(0, done, 1) in launches else 0
            count = self._per_launch if len(packed) - done >= self._per_launch else 1
            results.append(launched(lane, done, count))
            done += count
        return results

    @property
    def lanes(self) -> int:
        return 2 if self.overlaps and torch.get_num_threads() > 1 else 1

    def _key(self, lane: int, index: int, count: int) -> tuple[Any, ...]:
        phase = (self._turn + index) % self.algorithm.period
        return phase, lane, count, *(field.shape for field in self._fields.values())

    def _launched(
        self, launches: _Launches, packed: Tensor, lane: int, index: int, count: int = 1
    ) -> launch.Results:
        if (key := self._key(lane, index, count)) not in launches:
            launches[key] = self._prepare(key[0], count, packed)
        inputs, updates = launches[key]
        inputs.copy_(packed[index : index + count], non_blocking=True)
        results = updates()  # which the next launch overwrites
        return results | {"error": results["error"].abs()} if "error" in results else results

    def _prepare(self, phase: int, count: int, packed: Tensor) -> tuple[Tensor, launch.Launch]:
        precision = next(self.algorithm.parameters()).dtype
        inputs = torch.empty(count, packed.shape[1], dtype=torch.uint8, device=self.device)

        def unpacked(row: Tensor, field: _Field) -> Tensor:
            tensor = row[field.span].view(getattr(torch, field.dtype.name)).view(field.shape)
            return tensor.to(precision) if tensor.is_floating_point() else tensor

        def updates() -> launch.Results:
            losses: launch.Results = {}
            errors = []
            for offset, row in enumerate(inputs):
                fields = {name: unpacked(row, field) for name, field in self._fields.items()}
                results = self._update(fields, (phase + offset) % self.algorithm.period)
                losses |= {name: value.detach() for name, value in results.items()}
                errors += [losses["error"]] if "error" in losses else []
            return losses | ({"error": torch.stack(errors)} if errors else {})

        return inputs, self._capture(updates)

    def _update(self, fields: dict[str, Tensor], phase: int) -> launch.Results:
        if self.encoding:
            return self.encoding.update(self.algorithm, fields, phase)
        return self.algorithm.update(self.algorithm.Batch(**fields), phase)

    def set_learning_rate(self, rate: float) -> None:
        for optimizer in self._optimizers:
            optimizer.set_rate(rate)

    def describe(self) -> dict[str, str | int]:
        gpu = self.device.type == "cuda"
        device = torch.cuda.get_device_name(self.device) if gpu else "cpu"
        return {"device": device, "precision": self.precision, "threads": self.threads}

    def is_finite(self) -> bool:
        tensors = [*self._state.values(), *self.losses.values()]
        return bool(torch.stack([tensor.sum().float() for tensor in tensors]).isfinite().all())

    def state(self) -> Arrays:
        tensors = self.algorithm.state_dict()
        arrays = {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}
        return arrays | {"phase": np.array(self._turn)}

    @denormals_flushed()
    def restore(self, state: Arrays) -> None:
        self.algorithm.load_state_dict({name: torch.tensor(state[name]) for name in self._state})
        self._turn = int(state["phase"])
        for dormancy in self._dormancies:
            dormancy.choose()


def _has_usable_gpu() -> bool:
    """torch also counts a card that its build has no kernels for."""
    try:
        return torch.cuda.is_available() and bool(torch.ones(1, device="cuda").add(1).item())
    except RuntimeError:
        return False
