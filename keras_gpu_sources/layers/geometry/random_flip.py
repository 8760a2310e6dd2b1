"""The RandomFlip layer."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from keras_gpu_sources import arguments
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.layers.geometry.moves import Move
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import distributions, tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.homography import Homography, Mirrors, center
from keras_gpu_sources.ops.tensors import Scalar, Size, Tensor

_MODES = ("horizontal", "vertical", "horizontal_and_vertical")
_MAX_KEYPOINTS = 2**20


@register
class RandomFlip(GeometricLayer):
    """Flips each image with a chance of one half, for each axis on its own.

    Args:
        mode: "horizontal" (left to right), "vertical" or "horizontal_and_vertical".
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that the coins are tossed for a sample at all.
        keypoint_pairs: Pairs of point numbers, such as those of the left and the right eye. A
            mirrored sample swaps the two. One that is flipped along both axes is only turned.

    Examples:
        >>> images = np.tile(np.reshape([1, 2, 3], (1, 1, 3, 1)), (3, 1, 1, 1))
        >>> layer = kgs.layers.RandomFlip("horizontal", seed=0)
        >>> keras.ops.convert_to_numpy(layer(images))[:, 0, :, 0].tolist()
        [[3.0, 2.0, 1.0], [1.0, 2.0, 3.0], [1.0, 2.0, 3.0]]
    """

    looks_outside = False

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        keypoint_pairs: Sequence[Sequence[int]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, data_format=data_format, p=p, **kwargs)
        self.mode = arguments.choice("mode", mode, _MODES)
        self.keypoint_pairs = None if keypoint_pairs is None else _checked_pairs(keypoint_pairs)

    def matrix(self, draws: Draws, height: Scalar, width: Scalar) -> Homography:
        return flips(draws, ["vertical" in self.mode, "horizontal" in self.mode], (height, width))

    def moves_whole_pixels(self, size: Size) -> bool:
        return True

    def draw_move(self, bundle: Bundle, size: Size) -> Move:
        move = super().draw_move(bundle, size)
        if not self.keypoint_pairs:
            return move
        self._refuse_heat_maps(bundle.copy(), max(map(max, self.keypoint_pairs)))
        xx, xy, _, yx, yy = move.matrix.entries[:5]
        mirrored = xx * yy - xy * yx + 0 * tensors.positions(bundle.count) < 0
        return dataclasses.replace(move, swaps=((self.keypoint_pairs, mirrored),))

    def _refuse_heat_maps(self, bundle: Bundle, last: int) -> None:
        """Channels may be points or colours, so none can be swapped."""
        counts: list[int] = []

        def count_points(points: Tensor) -> Tensor:
            counts.append(points.shape[-2])
            return points

        def check(target: Tensor) -> Tensor:
            channels = target.shape[-1] or 0
            if channels in counts or (not counts and channels > last):
                raise ValueError(
                    '`keypoint_pairs` swaps "keypoints", and no channels of "pixel_targets". If '
                    "those are heat maps of the points, draw them after the flip. If not, give "
                    "them as a list, with one channel each. "
                    f"Received: pixel targets with {channels} channels"
                )
            return target

        bundle.update_keypoints(count_points)
        bundle.update_pixel_targets(check)


def flips(draws: Draws, chosen: Sequence[bool], size: Size) -> Homography:
    """A coin for each `chosen` axis of `size`."""
    signs = [distributions.sign(draws) if flag else 1.0 for flag in chosen[::-1]]
    return Mirrors.upright(signs, pivot=center(size))


def _checked_pairs(value: Any) -> tuple[tuple[int, int], ...]:
    pairs = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(pairs, list | tuple) and all(map(arguments.is_pair, pairs)):
        points = [point for pair in pairs for point in pair]
        numbered = all(point == int(point) and 0 <= point < _MAX_KEYPOINTS for point in points)
        if numbered and len(set(points)) == len(points):
            return tuple((int(first), int(second)) for first, second in pairs)
    expected = f"a list of pairs of point numbers below {_MAX_KEYPOINTS}, with no point twice"
    arguments.refuse("keypoint_pairs", f"{expected}, such as [(1, 2), (3, 4)]", value)
