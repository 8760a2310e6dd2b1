"""The AugMix layer."""

from typing import Any

from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.arguments import Range
from keras_gpu_sources.layers.core.base import register
from keras_gpu_sources.layers.geometry.base import GeometricLayer
from keras_gpu_sources.layers.policies import operations
from keras_gpu_sources.layers.targets import data_dict
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import distributions, ranges, tensors
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Tensor

_NUM_CORRUPTIONS = 4  # the first changes of colour, which ImageNet-C also tests with
_PLACED = (data_dict.MASKS, data_dict.BOXES, data_dict.KEYPOINTS, data_dict.PIXELS)


@register
class AugMix(GeometricLayer):
    """Blends each image with a few copies of itself, each changed by its own chain of operations.

    The operations are those of `RandAugment`, or none. The copies are moved in different ways, so
    no mask, box, keypoint or pixel target could follow. With those, give `geometric=False`.

    Args:
        value_range: The `(low, high)` of the pixel values, by default (0, 255). Values that arrive
            within it are clipped to it.
        num_chains: How many copies are blended.
        chain_depth: How many operations each copy gets at most.
        factor: The range of each operation's strength, within 0 to 1. One number is the range from
            0 to it.
        alpha: The copies' weights are drawn from Dirichlet(alpha), and the image's own from
            Beta(alpha, alpha).
        all_ops: Whether to use brightness, desaturation, contrast and sharpness too.
        interpolation: "bilinear" or "nearest".
        seed: Fixes the draws.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        p: The chance that a sample is changed.
        geometric: Whether to use shear, translation and rotation.
        fill_mode: "reflect", "mirror", "nearest", "wrap" or "constant". By default "reflect", or
            "constant" if `fill_value` is not 0.
        fill_value: What lies outside the image when `fill_mode="constant"`.

    Examples:
        >>> images = np.tile(np.reshape([40.0, 80.0, 120.0, 160.0], (1, 1, 4, 1)), (3, 1, 1, 1))
        >>> layer = kgs.layers.AugMix(num_chains=2, chain_depth=1, geometric=False, seed=0)
        >>> print(keras.ops.convert_to_numpy(layer(images))[:, 0, :, 0].round().astype(int))
        [[ 40  80 120 160]
         [ 41 129 126 122]
         [  4  85 165 246]]
    """

    def __init__(
        self,
        value_range: Range | None = None,
        num_chains: int = 3,
        chain_depth: int = 3,
        factor: float | Range = 0.3,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: str = "bilinear",
        seed: int | None = None,
        data_format: str | None = None,
        *,
        p: float = 1.0,
        geometric: bool = True,
        fill_mode: str | None = None,
        fill_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            fill_value=fill_value,
            seed=seed,
            data_format=data_format,
            p=p,
            interpolation=interpolation,
            fill_mode=fill_mode,
            **kwargs,
        )
        self.set_value_range(value_range)
        self.num_chains = arguments.integer("num_chains", num_chains, 1, arguments.MAX_NUM_OPS)
        self.chain_depth = arguments.integer("chain_depth", chain_depth, 0, arguments.MAX_NUM_OPS)
        self.factor = arguments.range_from_zero("factor", factor)
        self.alpha = arguments.number("alpha", alpha, 0.0)
        if self.alpha == 0:
            arguments.refuse("alpha", "above 0 (`p=0` turns the layer off)", alpha)
        self.all_ops = arguments.flag("all_ops", all_ops, ValueError)
        self.geometric = self.moves_pixels = arguments.flag("geometric", geometric, ValueError)

    def update_bundle(self, bundle: Bundle) -> None:
        if self.geometric:
            self._refuse_placed_targets(bundle)
        images, count, chains = bundle.images, bundle.count, self.num_chains
        # The chains run side by side as one larger batch, which compiles once and not for each.
        draws, changed = self.start_draws(chains * bundle.samples, bundle.frames)
        copies = native.concatenate([images] * chains, 0)
        copied = Bundle(copies, 2, "channels_last", tensors.dtype_of(images), bundle.context)
        first_color_op = 0 if self.all_ops else _NUM_CORRUPTIONS
        first = 0 if self.geometric else operations.NUM_WARPS
        last = (
            operations.NUM_WARPS + operations.NUM_COLOR_OPS - first_color_op
        )  # which does nothing
        for _ in range(self.chain_depth):
            picked = first + distributions.whole(draws, last + 1 - first)
            operations.apply_keras_operation(
                self, copied, draws, picked, first_color_op, self.geometric
            )

        gammas = native.reshape(distributions.log_gammas(draws, self.alpha)[:, 0], (chains, count))
        weights = ops.exp(gammas - native.amax(gammas, axis=0))
        weights = weights * (distributions.beta(draws, self.alpha)[:count] / ops.sum(weights, 0))
        mixed = images
        for i in range(chains):
            change = tensors.span(copied.images, 0, i * count, count) - images
            mixed = mixed + change * tensors.per_sample(weights[i], images)
        mixed = ranges.clip(mixed, images, self.value_range)
        bundle.images = mixed if changed is None else tensors.select(changed[:count], mixed, images)

    def _refuse_placed_targets(self, bundle: Bundle) -> None:
        def refuse(key: str) -> Tensor:
            raise ValueError(
                f'`AugMix` blends copies that are moved in different ways, which "{key}" cannot '
                "follow. Give it `geometric=False`, or use `RandAugment` or `TrivialAugment`. "
                f'Received: a dict with the key "{key}"'
            )

        for key in filter(bundle.has, _PLACED):
            refuse(key)
        bundle.refuse_spatial_labels()
        bundle.copy().update_weights(by_sample=None, by_pixel=lambda _: refuse(data_dict.WEIGHTS))
