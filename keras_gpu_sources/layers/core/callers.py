"""What follows from who is calling a layer: whether it trains, and whether it gets batches."""

from typing import Any

import keras

from keras_gpu_sources.keras_internals import layer_context, layer_kinds


def is_training(layer: keras.Layer, training: Any) -> bool:
    """Obey a given `training`. With none, augment in a training step or outside of models."""
    context = layer_context.read(layer, training)
    if context.training is not None:
        return context.training
    if context.step.trains:
        return True
    if context.outermost is context.step.model:
        return False
    return context.outermost is layer or not layer_kinds.has_weights(context.outermost)


def is_in_a_model(layer: keras.Layer) -> bool:
    return isinstance(layer_context.read(layer, None).outermost, keras.Model)


def refuse_batch_without_channels(layer: keras.Layer, shape: tuple) -> None:
    """For an input with the rank of one image, which in a model that takes batches is a batch."""
    context = layer_context.read(layer, None)
    if context.step.model is not None or _takes_batches(context.outermost):
        raise ValueError(
            f"`{type(layer).__name__}` would take this batch for one image, whose rows are the "
            "samples. Give each sample a height, a width and channels, as in `Input((28, 28, 1))`, "
            "or `Input((1, 32, 1))` for a signal. If it is one image, pass `image[None]`. "
            f"Received: images.shape={tuple(shape)}"
        )


def _takes_batches(model: Any) -> bool:
    if not isinstance(model, keras.Model):
        return False
    # An input whose first two sizes are unknown may be one image of any size.
    shapes = [x.shape for x in keras.tree.flatten(getattr(model, "inputs", ())) if x is not None]
    return model.compiled or any(shape[:1] == (None,) and None not in shape[1:] for shape in shapes)
