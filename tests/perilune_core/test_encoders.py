import tracemalloc

import numpy as np
import pytest
import torch

from perilune_core import convolution
from perilune_core.gym_spaces import read_spaces
from perilune_core.networks.encoders import FixedConvolutions, ImageEncoder
from perilune_core.settings import EnvSettings
from tests.support import ROOT


@pytest.mark.parametrize("shape", [(4, 84, 84), (3, 210, 161), (1, 16, 35)])
def test_the_numpy_encoder_equals_the_torch_one(shape):
    encoder = ImageEncoder(*shape, size=32)
    images = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
    folded = convolution.folded(images, convolution.plan(*shape[1:])[0][0].stride)
    expected = encoder(torch.tensor(folded)).detach()
    np.testing.assert_allclose(convolution.encode(images, encoder.arrays()), expected, atol=1e-4)
    quick = convolution.encode(images, encoder.arrays(), FixedConvolutions(encoder.arrays(), shape))
    encoder.wide_dtype = torch.bfloat16
    for rounded in (quick, encoder(torch.tensor(folded)).detach()):
        np.testing.assert_allclose(rounded, expected, atol=0.05)


def test_a_large_batch_is_encoded_in_parts():
    arrays = ImageEncoder(4, 84, 84, size=32).arrays()
    images = np.random.default_rng(0).integers(256, size=(500, 4, 84, 84), dtype=np.uint8)
    tracemalloc.start()
    features = convolution.encode(images, arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * images.nbytes
    np.testing.assert_allclose(features[::99], convolution.encode(images[::99], arrays), atol=1e-4)


def test_the_folded_first_layer_is_an_8_by_8_kernel_with_stride_4():
    images, kernel = torch.randint(256, (2, 3, 42, 45), dtype=torch.uint8), torch.randn(5, 3, 8, 8)
    folded = torch.tensor(convolution.folded(images.numpy(), 4)).permute(0, 3, 1, 2)
    torch.testing.assert_close(
        torch.conv2d(folded.double(), torch.pixel_unshuffle(kernel, 4).double()),
        torch.conv2d(images.double(), kernel.double(), stride=4),
    )


@pytest.mark.parametrize(("stack", "planes"), [(1, 3), (4, 12)])
def test_a_stack_is_known_to_bring_one_new_frame_a_step(stack, planes):
    name = f"{ROOT}/tests/spaces.py:Signpost"
    settings = EnvSettings(id=name, kwargs={"shown_as": "image"}, frame_stack=stack)
    column = read_spaces(settings).layout.columns["image.0"]
    assert (column.shape, column.new_planes) == ((planes, 18, 18), 3)
