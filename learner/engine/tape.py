"""The CPU's counterpart of a CUDA graph: run a function once, then replay its kernels.

Replay has no autograd, no views, no allocation and none of the function's own Python. Each kernel
writes into a tensor that was set aside for it, so every view of that tensor stays valid.
"""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .calls import Call, memory, share_memory, tensors

aten = torch.ops.aten
Kernel = Callable[[], object]

_EMPTY = {aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided}
# These read only the shape of their argument.
_FILLED = {aten.ones_like, aten.zeros_like, aten.new_zeros, aten.new_ones}
_COPIES = {aten._to_copy, aten.clone}
# Tapes may be replayed side by side, but they move the weights one at a time.
_MOVING = threading.Lock()
# `torch.NAME` takes the same arguments as these, and reads them in half the time.
_DIRECT = {"mm", "bmm", "addmm", "baddbmm", "cat", "neg", "exp", "tanh", "abs", "hypot", "where"}
_ARITHMETIC = {"add", "sub", "mul", "div"}
_UNBATCHED: dict[Any, Any] = {aten.bmm.default: torch.mm, aten.baddbmm.default: torch.addmm}


class Tape:
    """Runs `function` once. `result` is what it returned, which each replay fills in anew."""

    def __init__(self, function: Callable[[], Any]) -> None:
        with _Recorder() as recorder:
            self.result = function()
        changed = {memory(tensor) for call in recorder.calls for tensor in call.changed}
        kept = {memory(tensor) for tensor in tensors(self.result)}
        calls = []
        for call in recorder.calls:
            made = {memory(tensor) for tensor in call.made}
            if _is_constant(call) and not made & changed:
                kept |= made
            elif made or (call.changed and torch.Tag.inplace_view not in call.op.tags):
                calls.append(call)
        share_memory(calls, kept)
        own = {memory(tensor) for call in calls for tensor in call.made}
        self._kernels = [
            partial(_alone, _kernel(call)) if _moves_state(call, own) else _kernel(call)
            for call in calls
            if call.op.overloadpacket not in _EMPTY
        ]

    def replay(self) -> None:
        with torch.inference_mode():
            for kernel in self._kernels:
                kernel()


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Call] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = op(*args, **(kwargs or {}))
        if not all(isinstance(leaf, Tensor | None) for leaf in tree_leaves(result)):
            raise RuntimeError(f"{op} reads a value into Python, so the update cannot be captured")
        # Detached aliases keep their shapes, whatever is later done to the originals in place.
        self.calls.append(
            tree_map_only(Tensor, Tensor.detach, Call(op, args, kwargs or {}, result))
        )
        return result


def _is_constant(call: Call) -> bool:
    return not call.inputs or call.op.overloadpacket in _FILLED


def _moves_state(call: Call, own: set[int]) -> bool:
    return any(memory(each) not in own for each in call.changed)


def _alone(kernel: Kernel) -> None:
    with _MOVING:
        kernel()


def _kernel(call: Call) -> Kernel:
    op, args, kwargs, result = call
    if op._schema.is_mutable:
        return partial(op._op, *args, **kwargs)
    if op.overloadpacket in _COPIES:
        return partial(result.copy_, args[0])
    if op in _UNBATCHED and len(result) == 1:  # the plain product is the quicker kernel
        return partial(_UNBATCHED[op], *(matrix[0] for matrix in args), **kwargs, out=result[0])
    name = op.overloadpacket.__name__
    if plain := name in _ARITHMETIC and len(args) == 2 and result.dtype == torch.float32:
        # A number would be made into a tensor on every call.
        args = [each if isinstance(each, Tensor) else result.new_tensor(each) for each in args]
    if plain or name in _DIRECT:
        return partial(getattr(torch, name), *args, **kwargs, out=result)
    variant, names = _out_variant(op)
    outputs = result if isinstance(result, tuple) else (result,)
    if variant is None or any(output is None for output in outputs):
        return partial(_copy_result, outputs, partial(op._op, *args, **kwargs))
    return partial(variant._op, *args, **kwargs, **dict(zip(names, outputs, strict=True)))


@cache
def _out_variant(op: Any) -> tuple[Any, list[str]]:
    """The overload that takes the same arguments and, by these names, its outputs."""
    wanted = [(parameter.name, parameter.type) for parameter in op._schema.arguments]
    for name in op.overloadpacket.overloads():
        variant = getattr(op.overloadpacket, name)
        parameters = variant._schema.arguments
        outputs = [parameter.name for parameter in parameters if parameter.is_out]
        if outputs and [(p.name, p.type) for p in parameters if not p.is_out] == wanted:
            return variant, outputs
    return None, []


def _copy_result(outputs: tuple[Tensor | None, ...], compute: Callable[[], Any]) -> None:
    fresh = compute()
    for kept, new in zip(outputs, fresh if isinstance(fresh, tuple) else [fresh], strict=True):
        if kept is not None:
            kept.copy_(new)
