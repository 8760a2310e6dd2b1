"""The base of the layers whose adjustments can share one pass over the pixels."""

from collections.abc import Sequence

from keras_gpu_sources.layers.core.pixel_layer import PixelLayer
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import color
from keras_gpu_sources.ops.color import Adjustment
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.tensors import Tensor


class ColorLayer(PixelLayer):
    def draw_adjustments(self, draws: Draws) -> list[Adjustment]:
        raise NotImplementedError

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        return color.adjust(images, [(self.draw_adjustments(draws), None)], draws.frames)

    @property
    def only_adjusts(self) -> bool:
        """False for a subclass that changes the images in a way of its own."""
        cls = type(self)
        return (
            cls.transform is ColorLayer.transform and cls.update_bundle is ColorLayer.update_bundle
        )

    def update_bundle(self, bundle: Bundle) -> None:
        if self.only_adjusts:
            adjust(bundle, [self])
        else:
            super().update_bundle(bundle)


def adjust(bundle: Bundle, run: Sequence[ColorLayer]) -> None:
    drawn = []
    for layer in run:
        draws, changed = layer.start_draws(bundle.samples, bundle.frames)
        drawn.append((layer.draw_adjustments(draws), changed))
    bundle.images = color.adjust(bundle.pixels, drawn, bundle.frames)
