"""The PixelLayer base."""

import re
from typing import Any

from keras import ops

from keras_gpu_sources.layers.core import configs
from keras_gpu_sources.layers.core.random_layer import RandomLayer
from keras_gpu_sources.layers.targets.bundle import Bundle
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.draws import Draws
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Tensor

# How TensorFlow, JAX and torch say that two tensors do not broadcast.
_SHAPES_DIFFER = re.compile("broadcast|[Ii]ncompatible shapes|must be equal|must match the size")
_DRAW_AXES = "A draw is `(batch,)`, so give it `[:, None, None, None]` before it meets the images."


class PixelLayer(RandomLayer):
    """The base of a random layer that changes values and moves nothing. Define `transform`.

    The base adds the seed, `p`, layouts, dtypes and saving, and leaves the targets as they are.

    Args:
        seed: Fixes the draws.
        p: The chance that a sample is changed.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.

    Examples:
        >>> class RandomDarken(kgs.layers.PixelLayer):
        ...     def transform(self, images, draws):
        ...         return images - draws.uniform(10, 11)[:, None, None, None]
        >>> int(RandomDarken()(np.full((1, 2, 2, 1), 50.0))[0, 0, 0, 0])
        39
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        p: float = 1.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, p=p, data_format=data_format, **kwargs)
        if type(self).transform is PixelLayer.transform:
            raise TypeError(
                "A subclass of `PixelLayer` must define `transform(self, images, draws)`. "
                f"Received: class {type(self).__name__}"
            )

    def transform(self, images: Tensor, draws: Draws) -> Tensor:
        """The changed images, in the same shape. This is called in training only.

        Args:
            images: `(batch, height, width, channels)` in float32. Clips come as one batch of
                frames, with each draw repeated for the frames of a clip.
            draws: Random numbers for each sample: `uniform`, `normal`, `integers` and `chance`,
                and a `key` for a kernel.
        """
        raise NotImplementedError

    def update_bundle(self, bundle: Bundle) -> None:
        draws, changed = self.start_draws(bundle.samples, bundle.frames)
        ours = configs.is_ours(type(self).transform)

        def change(images: Tensor) -> Tensor:
            result = (self.transform if ours else self._checked)(images, draws)
            return tensors.select(changed, result, images)

        # A user's `transform` may hold what XLA cannot compile.
        bundle.images = native.merged(change, bundle.images) if ours else change(bundle.images)

    def _checked(self, images: Tensor, draws: Draws) -> Tensor:
        """A user's `transform`, with its likely mistakes named."""
        name = f"`{type(self).__name__}.transform`"
        try:
            # float32 is the dtype of the draws, and TensorFlow mixes no two.
            result = self.transform(native.writable(native.cast(images, "float32")), draws)
        except Exception as error:
            if not _SHAPES_DIFFER.search(str(error)):
                raise
            raise ValueError(f"{name} failed on shapes. {_DRAW_AXES} Received: {error}") from error
        if not ops.is_tensor(result):
            raise TypeError(
                f"{name} must return the images as a tensor, computed with `keras.ops`. "
                f"Received: a result of type {type(result).__name__}"
            )
        if not tensors.agree(result.shape, images.shape):
            raise ValueError(
                f"{name} must keep the images' shape, {tuple(images.shape)}, since the targets and "
                "the samples that `p` passes over keep theirs. To resize, use a layer such as "
                f"`RandomResizedCrop`. {_DRAW_AXES} "
                f"Received: a result of shape {tuple(result.shape)}"
            )
        return native.cast(result, images.dtype)
