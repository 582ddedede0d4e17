"""What stands between an observation and an algorithm, where a flat list of values will not do."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from perilune_core import convolution, user_code
from perilune_core.arrays import Array, Arrays, under
from perilune_core.errors import BadInput
from perilune_core.layout import Layout
from perilune_core.networks.fixed import RectifiedConvolution, acting


class Encoder(nn.Module):
    """From `Layout.flat` [B, values] and the images, as `prepared`, to features [B, size]."""

    size: int
    capturable = False

    def prepared(self, images: Array) -> Array:
        """The part of the work that needs no weights, done while the last batch is in use."""
        return images

    def arrays(self) -> Arrays:
        raise NotImplementedError


class ImageEncoder(nn.Module):
    """Convolutions, then a dense layer under layer norm and tanh (Yarats et al. 2021)."""

    wide_dtype: torch.dtype | None = None  # of the products, which the engine may set

    def __init__(self, planes: int, height: int, width: int, size: int) -> None:
        super().__init__()
        (first, *rest), outputs = convolution.plan(height, width)
        layers = [nn.Conv2d(planes * first.stride**2, first.channels, 2)]
        for layer in rest:
            inputs = layers[-1].out_channels
            layers.append(nn.Conv2d(inputs, layer.channels, layer.kernel, layer.stride))
        self.layers, self.dense = nn.ModuleList(layers), nn.Linear(outputs, size)
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Linear) and module.bias is not None:
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
                nn.init.zeros_(module.bias)

    def forward(self, folded: Tensor) -> Tensor:
        own = self.dense.weight.dtype
        x = folded.to(self.wide_dtype or own).permute(0, 3, 1, 2)  # channels stay last in memory
        with torch.autocast(x.device.type, self.wide_dtype, enabled=bool(self.wide_dtype)):
            for layer, weight, bias in self._layers():
                x = nn.functional.conv2d(x, weight, bias, layer.stride).relu_()
            x = self.dense(x.permute(0, 2, 3, 1).flatten(1)).to(own)
        return nn.functional.layer_norm(x, x.shape[-1:], eps=convolution.LAYER_NORM_EPSILON).tanh()

    def arrays(self) -> Arrays:
        tensors = {"dense.weight": self.dense.weight, "dense.bias": self.dense.bias}
        for index, (_, weight, bias) in enumerate(self._layers()):
            tensors |= {f"{index}.weight": weight.permute(2, 3, 1, 0), f"{index}.bias": bias}
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}

    def _layers(self) -> list[tuple[Any, Any, Any]]:
        """The first weights are scaled down in place of the far more numerous pixels."""
        layers: Any = self.layers
        return [(c, c.weight if i else c.weight / 255, c.bias) for i, c in enumerate(layers)]


class FixedConvolutions:
    """What `convolution.convolved` computes, in bfloat16."""

    def __init__(self, arrays: Arrays, planes: tuple[int, int, int]) -> None:
        self._layers = [
            RectifiedConvolution(
                arrays[f"{i}.weight"], arrays[f"{i}.bias"], stride if i else 1, 0, "cpu", "bfloat16"
            )
            for i, (_, stride, _) in enumerate(convolution.plan(*planes[1:])[0])
        ]

    def __call__(self, folded: Array) -> Array:
        with acting():
            x = torch.from_numpy(folded).permute(0, 3, 1, 2)
            for layer in self._layers:
                x = layer(x)
            return x.permute(0, 2, 3, 1).float().numpy()


class Convolutional(Encoder):
    capturable = True

    def __init__(self, layout: Layout, size: int) -> None:
        super().__init__()
        encoders = [ImageEncoder(*leaf.planes, size) for leaf in layout.images.values()]
        self.images, self._names = nn.ModuleList(encoders), list(layout.images)
        self.size = layout.flat_size + size * len(encoders)

    def prepared(self, images: Array) -> Array:
        return convolution.folded(images, convolution.plan(*images.shape[2:])[0][0].stride)

    def forward(self, flat: Tensor, images: list[Tensor]) -> Tensor:
        encoded = [encoder(image) for encoder, image in zip(self.images, images, strict=True)]
        return torch.cat([flat, *encoded], dim=1)

    def arrays(self) -> Arrays:
        encoders: Any = zip(self._names, self.images, strict=True)
        return {k: v for name, each in encoders for k, v in under(name, each.arrays()).items()}


class UsersEncoder(Encoder):
    """A user's module, which gets each part of the observation in its own shape."""

    def __init__(self, layout: Layout, reference: str) -> None:
        super().__init__()
        self._layout = layout
        blanks = [torch.zeros(2, *leaf.planes) for leaf in layout.images.values()]
        example = self._parts(torch.zeros(2, layout.flat_size), blanks)
        try:
            self.module = user_code.load(reference)(example)
            with torch.no_grad():
                shape = self.module.eval()(example).shape
        except Exception as error:
            raise BadInput(
                f"cannot use the encoder {reference}: {type(error).__name__}: {error}\n"
                "It must be a torch module, made from an example batch and then called on batches."
            ) from error
        if len(shape) != 2 or shape[0] != 2:
            raise BadInput(f"{reference} must return [batch, features], not {list(shape)}")
        self.size = shape[1]
        self.train()

    def forward(self, flat: Tensor, images: list[Tensor]) -> Tensor:
        return self.module(self._parts(flat, images))

    def arrays(self) -> Arrays:
        state = self.module.state_dict()
        return under("own", {name: tensor.cpu().numpy().copy() for name, tensor in state.items()})

    def acting_on(self, arrays: Arrays) -> Callable[[Array, list[Array]], Array]:
        """The forward pass with these weights, from and to NumPy."""
        self.module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        self.eval()

        def encode(flat: Array, images: list[Array]) -> Array:
            with torch.inference_mode():
                return np.asarray(self(torch.tensor(flat), [torch.tensor(i) for i in images]))

        return encode

    def _parts(self, flat: Tensor, images: list[Tensor]) -> Tensor | dict[str, Tensor]:
        layout = self._layout
        pictures = zip(layout.images.values(), images, strict=True)
        parts = {leaf.name: image / 255 for leaf, image in pictures}
        start = 0
        for leaf in sorted(layout.leaves, key=lambda leaf: bool(leaf.sizes)):
            if not leaf.axes:
                shape = (sum(leaf.sizes),) if leaf.sizes else leaf.shape
                values = flat[:, start : start + math.prod(shape)]
                parts[leaf.name] = values.reshape(len(flat), *shape)
                start += math.prod(shape)
        return parts if layout.leaves[0].path else parts[""]


def encoder_for(layout: Layout, reference: str | None, size: int) -> Encoder | None:
    if reference:
        return UsersEncoder(layout, reference)
    return Convolutional(layout, size) if layout.images else None
