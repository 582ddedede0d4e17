"""The operator calls that a tape has recorded, and how they can share memory."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


class Call(NamedTuple):
    op: Any
    args: Any
    kwargs: dict[str, Any]
    result: Any

    @property
    def inputs(self) -> list[Tensor]:
        return tensors((self.args, self.kwargs))

    @property
    def made(self) -> list[Tensor]:
        """The results that are neither views nor changed inputs."""
        given = {memory(tensor) for tensor in self.inputs}
        return [tensor for tensor in tensors(self.result) if memory(tensor) not in given]

    @property
    def changed(self) -> list[Tensor]:
        parameters = self.op._schema.arguments
        values = dict(zip((p.name for p in parameters), self.args, strict=False)) | self.kwargs
        return tensors([values.get(p.name) for p in parameters if p.is_write])


def tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def share_memory(calls: list[Call], kept: set[int]) -> None:
    """Move each result into memory that an earlier one no longer needs, so that it stays in cache.

    Memory in `kept` is read from outside the calls, and stays where it is.
    """
    last_use = {memory(t): index for index, call in enumerate(calls) for t in tensors(call)}
    homes: dict[int, torch.UntypedStorage] = {}
    free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
    for index, call in enumerate(calls):
        spent = {memory(t): t for t in call.inputs if memory(t) in homes}
        spent = {address: t for address, t in spent.items() if last_use[address] == index}
        for result in (tensor for tensor in call.made if memory(tensor) not in kept):
            storage = result.untyped_storage()
            reusable = [address for address in spent if _may_overwrite(call, address, result)]
            if reusable:
                del spent[reusable[0]]
                storage = homes[reusable[0]]
            elif free[storage.nbytes()]:
                storage = free[storage.nbytes()].pop()
            homes[memory(result)] = storage
        for address in spent:
            free[homes[address].nbytes()].append(homes[address])
    moves = [(t, homes[memory(t)]) for t in tensors(calls) if memory(t) in homes]
    for tensor, storage in moves:
        tensor.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _may_overwrite(call: Call, address: int, result: Tensor) -> bool:
    def layout(t: Tensor) -> tuple[Any, ...]:
        return t.dtype, t.shape, t.stride(), t.storage_offset(), t.untyped_storage().nbytes()

    readers = [tensor for tensor in call.inputs if memory(tensor) == address]
    return torch.Tag.pointwise in call.op.tags and all(layout(t) == layout(result) for t in readers)
