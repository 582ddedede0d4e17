"""The CPU's counterpart of a CUDA graph: run a function once, then replay its kernels.

Replay has no autograd, no views, no allocation and none of the function's own Python. Each kernel
writes into the tensor that it returned the first time, so every view of that tensor stays valid.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
Kernel = Callable[[], object]

# These read only the shape of their argument.
_SHAPE_ONLY = {
    aten.empty_like, aten.new_empty, aten.ones_like, aten.zeros_like, aten.new_zeros, aten.new_ones
}  # fmt: skip
_COPIES = {aten._to_copy, aten.clone}


class Tape(TorchDispatchMode):
    """Records what runs inside `with tape:`, which takes effect as usual."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._calls: list[tuple[Any, Any, dict[str, Any], Any]] = []
        self._kernels: list[Kernel] = []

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
        self._calls.append(tree_map_only(Tensor, Tensor.detach, (op, args, kwargs or {}, result)))
        return result

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)  # type: ignore[no-untyped-call]
        changed = {
            _memory(tensor)
            for op, args, kwargs, _ in self._calls
            for tensor in _written(op, args, kwargs)
        }
        for op, args, kwargs, result in self._calls:
            inputs, outputs = _memories((args, kwargs)), _memories(result)
            if op._schema.is_mutable:
                if torch.Tag.inplace_view not in op.tags:
                    self._kernels.append(partial(op._op, *args, **kwargs))
            elif outputs <= inputs or "empty" in op.__name__:
                continue  # a view, or memory with nothing in it yet
            elif inputs and op.overloadpacket not in _SHAPE_ONLY:
                self._kernels.append(_writing_into(result, op, args, kwargs))
            elif outputs & changed:  # a constant needs making again only if it is overwritten
                self._kernels.append(partial(_copy_result, result, partial(op, *args, **kwargs)))
        self._calls.clear()

    def replay(self) -> None:
        with torch.inference_mode():
            for kernel in self._kernels:
                kernel()


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _memories(tree: Any) -> set[int]:
    return {_memory(leaf) for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)}


def _written(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    parameters = op._schema.arguments
    values = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    written = [values.get(parameter.name) for parameter in parameters if parameter.is_write]
    return [leaf for leaf in tree_leaves(written) if isinstance(leaf, Tensor)]


def _writing_into(result: Any, op: Any, args: Any, kwargs: dict[str, Any]) -> Kernel:
    if op.overloadpacket in _COPIES:
        return partial(result.copy_, args[0])
    variant, names = _out_variant(op)
    outputs = result if isinstance(result, tuple) else (result,)
    if variant is None or any(output is None for output in outputs):
        return partial(_copy_result, result, partial(op._op, *args, **kwargs))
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


def _copy_result(result: Any, compute: Kernel) -> None:
    fresh: Any = compute()
    pairs = [(result, fresh)] if isinstance(result, Tensor) else zip(result, fresh, strict=True)
    for kept, new in pairs:
        if kept is not None:
            kept.copy_(new)
