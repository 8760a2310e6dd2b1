"""Rectangles of whole pixels, one for each sample."""

from keras import ops

from keras_gpu_sources.ops import distributions, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.tensors import Size, Tensor


def draw_rectangle(
    draws: Draws, shares: tuple[Tensor, Tensor], size: Size
) -> tuple[Tensor, Tensor]:
    """Place a rectangle that takes `shares` of the height and the width anywhere inside the image.

    Returns:
        Which pixels it covers, `(batch, height, width, 1)`, and exactly what share of them that is.
    """
    covered, area = [], 1.0
    for share, pixels in zip(shares, size, strict=True):
        full = tensors.as_float(pixels)
        length = ops.round(share * full)
        offset = tensors.positions(pixels) - distributions.whole(draws, full - length + 1)[:, None]
        covered.append((offset >= 0) & (offset < length[:, None]))
        area = area * length / full
    return covered[0][:, :, None, None] & covered[1][:, None, :, None], area
