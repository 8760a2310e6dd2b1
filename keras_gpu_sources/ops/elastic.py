"""A smooth random displacement that can be evaluated at any point, not only at pixels."""

import math
from dataclasses import dataclass

from keras import ops

from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Tensor

_WAVES = 12  # along each axis
_INVERSE_STEPS = 24
# Full steps would swing for ever where the field compresses the image to less than half.
_DAMPING = 0.6


@dataclass(frozen=True)
class ElasticField:
    """Takes a point of the output image to the input image.

    The displacement is a sum of random cosines with the spectrum of white noise under a gaussian
    blur (random Fourier features). Unlike blurred noise it costs the same for any smoothness, so
    each sample has its own, and boxes and keypoints can follow it.
    """

    frequency: Tensor  # (batch, 2, waves), for x and y
    phase: Tensor  # (batch, 2, waves)
    weights: Tensor  # (batch, 2, waves, waves), for the displacement in x and in y

    @classmethod
    def draw(cls, draws: Draws, sigma: Tensor, deviation: Tensor) -> "ElasticField":
        """A field as smooth as a blur of `sigma`, with a standard `deviation`, both in pixels."""
        per_wave, strength = (2, _WAVES), (2 / _WAVES * deviation)[:, None, None, None]
        # One frequency from each quantile, so that no sample gets only long or short waves.
        quantile = (tensors.positions(_WAVES) + draws.uniform(shape=per_wave)) * (0.9999 / _WAVES)
        frequency = ops.erfinv(quantile) / native.maximum(sigma, 1e-3)[:, None, None]
        weights = draws.normal(shape=(*per_wave, _WAVES)) * strength
        return cls(frequency, 2 * math.pi * draws.uniform(shape=per_wave), weights)

    def grid(
        self, height: Scalar, width: Scalar, scale: tuple[Scalar, ...] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Where each output pixel's centre comes from, as two `(batch, height, width)`.

        With a `scale`, for a picture with that many pixels to each of the field's, down and across.
        """
        x, y = tensors.positions(width)[None] + 0.5, tensors.positions(height)[None] + 0.5
        if scale:
            x, y = x / scale[1], y / scale[0]
        along_x, along_y = ops.swapaxes(self._waves(x, 0), 1, 2), self._waves(y, 1)
        dx, dy = (
            native.matmul(native.matmul(along_y, self.weights[:, i]), along_x) for i in (0, 1)
        )
        x, y = x[:, None, :] + dx, y[:, :, None] + dy
        return (x * scale[1], y * scale[0]) if scale else (x, y)

    def __call__(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Map points of shape `(batch or 1, n)`."""
        along_x, along_y = self._waves(x, 0), self._waves(y, 1)
        dx, dy = (ops.sum(native.matmul(along_y, self.weights[:, i]) * along_x, -1) for i in (0, 1))
        return x + dx, y + dy

    def find(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Where the output shows the input's points, of shape `(batch, n)`."""
        return _find(self.frequency, self.phase, self.weights, x, y)

    def _waves(self, position: Tensor, axis: int) -> Tensor:
        angle = position[:, :, None] * self.frequency[:, None, axis] + self.phase[:, None, axis]
        return ops.cos(angle)


@native.compiled
def _find(frequency: Tensor, phase: Tensor, weights: Tensor, x: Tensor, y: Tensor) -> tuple:
    field = ElasticField(frequency, phase, weights)

    def improve(_: Tensor, guess: Tensor) -> Tensor:
        shown_x, shown_y = field(guess[0], guess[1])
        return guess - _DAMPING * ops.stack([shown_x - x, shown_y - y])

    found = ops.fori_loop(0, _INVERSE_STEPS, improve, ops.stack([x, y]))
    return found[0], found[1]
