"""What `Augmented` takes over from its model: own methods, losses and a KerasHub preprocessor."""

import inspect
from typing import Any

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.keras_internals import inner_model, keras_hub, layer_kinds

# Keras calls all of these on the outer model only.
_HANDED_ON = ("compute_loss", "compute_metrics", "predict_step")
_REFUSED = ("train_step", "test_step")
_STOCK_COMPILE = inspect.signature(keras.Model.compile)


def has_own(model: keras.Model, *names: str) -> bool:
    return any(getattr(type(model), name) is not getattr(keras.Model, name) for name in names)


def computes_for_itself(model: keras.Model) -> bool:
    return has_own(model, "compute_loss", "compute_metrics")


def check(model: Any) -> None:
    if not isinstance(model, keras.Model):
        arguments.refuse("model", "a `keras.Model`", model)
    for name in (*_REFUSED, *_HANDED_ON):
        # A function that was assigned to the model cannot be shown another `self`.
        if name in vars(model) or (name in _REFUSED and has_own(model, name)):
            remedy = (
                "Move it to a subclass of `Augmented`, or call the augmentation on a dict in the "
                "model's own `train_step`"
                if name in _REFUSED
                else "Define it in the model's class"
            )
            raise ValueError(
                f"`Augmented` would not use the `{name}` of `{type(model).__name__}`. {remedy}. "
                f"Received: model={model.name}"
            )


def check_box_format(model: keras.Model, augment: keras.Layer) -> None:
    """A detector's loss reads the boxes that `augment` has moved."""
    theirs = getattr(model, "bounding_box_format", None)
    ours = layer_kinds.setting([augment], "bounding_box_format")
    if has_own(model, "compute_loss") and theirs and ours and theirs != ours:
        raise ValueError(
            f"`{type(model).__name__}` reads boxes as {theirs!r}, so give `augment` that format. "
            f"Received: bounding_box_format={ours!r}"
        )


def compile_arguments(model: keras.Model, args: tuple, kwargs: dict) -> dict[str, Any]:
    """Those for Keras's `compile`. A task's `compile` gets the others, and supplies the loss."""
    if has_own(model, "compile"):
        stock = _STOCK_COMPILE.parameters
        if own := {name: value for name, value in kwargs.items() if name not in stock}:
            model.compile(**own)
        kwargs = {name: value for name, value in kwargs.items() if name in stock}
    given = dict(list(_STOCK_COMPILE.bind(None, *args, **kwargs).arguments.items())[1:])
    if given.get("loss") is not None or not has_own(model, "compile", *_HANDED_ON):
        return given
    theirs = inner_model.compile_arguments(model)
    names = ["loss", "loss_weights"]
    if not {"metrics", "weighted_metrics"} & given.keys():
        names += ["metrics", "weighted_metrics"]
    return given | {name: theirs.get(name) for name in names if given.get(name) is None}


def holds_preprocessor(model: keras.Model, augment: keras.Layer) -> bool:
    preprocessor = getattr(model, "preprocessor", None)
    parts = (preprocessor, getattr(preprocessor, "image_converter", None))
    # By name, since a reloaded model holds two copies of a layer that was shared.
    applied = {(type(layer), layer.name) for layer in layer_kinds.sublayers(augment)}
    return any((type(part), getattr(part, "name", None)) in applied for part in parts)


def check_preprocessor(model: keras.Model, augment: keras.Layer) -> None:
    """A model may apply its preprocessor in its own `fit`, in a way that only it knows."""
    if getattr(model, "preprocessor", None) is None or not has_own(model, "fit"):
        return
    if hasattr(model, "preprocess_samples") or holds_preprocessor(model, augment):
        return
    raise ValueError(
        f"`Augmented` would skip the `preprocessor` of `{type(model).__name__}`, which only its "
        "own `fit`, `evaluate` and `predict` apply. End `augment` with it, give the model a "
        "`preprocess_samples(x, y, sample_weight)` as KerasHub's tasks have, or set "
        f"`model.preprocessor = None` if the images are ready. Received: model={model.name}"
    )


def preprocessed(model: keras.Model, augment: keras.Layer, x: Any, y: Any, weights: Any) -> tuple:
    """The data as a KerasHub task's own `fit` would hand them to its step."""
    if not hasattr(model, "preprocess_samples") or holds_preprocessor(model, augment):
        return x, y, weights
    # The preprocessor writes into the dicts that it is given.
    x, y, weights = keras.tree.map_structure(lambda leaf: leaf, (x, y, weights))
    with keras_hub.on_the_device():
        data = model.preprocess_samples(x, y, weights)
    return keras.utils.unpack_x_y_sample_weight(data)
