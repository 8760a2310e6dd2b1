"""Calls a layer that we cannot run ourselves, so that each target follows or there is an error.

| the layer | gets |
| --- | --- |
| a `Sequential` or Keras's `Pipeline` | taken apart, and each of its layers gets what it takes |
| one of Keras's image layers | the entries that it knows, unless it is known to misplace them |
| any other layer of Keras | the images alone |
| the user's own code | the dict. If only labels come along, the images alone once that has failed |
"""

import contextlib
import inspect
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import keras

from keras_gpu_sources import arguments
from keras_gpu_sources.keras_internals import eager_build, image_layers, layer_kinds
from keras_gpu_sources.keras_internals.image_layers import Kind
from keras_gpu_sources.layers.compose import traits
from keras_gpu_sources.layers.core.base import Layer
from keras_gpu_sources.layers.targets import data_dict, visibility
from keras_gpu_sources.layers.targets.context import Context
from keras_gpu_sources.layers.targets.data_dict import BOXES, IMAGES, KEYPOINTS, LABELS, MASKS
from keras_gpu_sources.ops import tensors

_STACKS = (keras.Sequential, keras.layers.Pipeline)
# The targets that Keras's image layers know, with the method that moves each.
_HOOKS = {
    LABELS: "transform_labels",
    MASKS: "transform_segmentation_masks",
    BOXES: "transform_bounding_boxes",
}
_IMAGES_ONLY = "If it takes images and moves no pixel, wrap it: `kgs.layers.ImagesOnly(layer)`."
_TRIAL_SIDE = 256  # stands in for a height or a width that is not known while tracing

_found_to_take_images: weakref.WeakSet = weakref.WeakSet()
_lending = threading.RLock()


def call(layer: keras.Layer, inputs: Any, context: Context) -> Any:
    if not isinstance(inputs, Mapping):
        return _run(layer, inputs, context)
    if isinstance(layer, Layer):  # not built yet, or a subclass with a `call` of its own
        return _with_dict(layer, inputs, context)
    rest, shares = visibility.split(inputs)
    if shares:
        _check_keeps_boxes_in_view(layer)
        return visibility.rejoin(layer, call(layer, rest, context), shares)
    if type(layer) in _STACKS:
        for member in layer.layers:
            inputs = call(member, inputs, context)
        return inputs
    if kind := image_layers.kind_of(layer):
        return _call_keras_image_layer(layer, kind, inputs, context)
    if layer_kinds.is_keras_tensor_layer(layer):
        return with_images(layer, inputs, context)
    # Keras asks for shapes while it loads a file, which has to open.
    if data_dict.following(inputs) and context.training is not None:
        return _call_own_code(layer, inputs, context)
    if layer in _found_to_take_images or _is_model_of_one_tensor(layer):
        return with_images(layer, inputs, context)
    return _by_trial(layer, inputs, context)


def with_images(layer: keras.Layer, inputs: Any, context: Context) -> Any:
    """Call `layer` on the images alone. It must leave them where their targets are."""
    if not isinstance(inputs, Mapping):
        return _run(layer, inputs, context)
    for inner in layer_kinds.sublayers(layer):
        mixes = traits.mixes(inner)
        if (mixes or traits.moves(inner)) and (follow := data_dict.following(inputs, mixes)):
            raise ValueError(
                f"`{layer.name}` takes the images alone, so its `{type(inner).__name__}` would "
                f"leave {follow} behind. Put its layers straight into the `kgs.layers.Pipeline`. "
                f"Received: keys={list(inputs)}"
            )
    images = data_dict.images_of(inputs)
    result = _run(layer, images, context)
    if follow := data_dict.following(inputs):
        before, after, at = images, result, _spatial_slice(layer, images, context)
        if not all(map(tensors.is_known, images.shape[at])):
            shape = list(images.shape)
            shape[at] = [side if tensors.is_known(side) else _TRIAL_SIDE for side in shape[at]]
            before = keras.KerasTensor(shape, tensors.dtype_of(images))
            after = layer.compute_output_spec(before)
        if not tensors.agree(before.shape[at], after.shape[at]):
            raise ValueError(
                f"`{layer.name}` takes the images alone and changes their size, so {follow} would "
                "no longer fit them. Use a layer that moves targets, such as `RandomCrop`, or put "
                f"this one in the model. Received: images of shape {tuple(before.shape)}, which "
                f"became {tuple(after.shape)}"
            )
    return data_dict.with_images(inputs, result)


def _run(layer: keras.Layer, inputs: Any, context: Context) -> Any:
    if not layer.built:
        eager_build.build(layer, inputs)
    if context.training is None or "training" not in inspect.signature(layer.call).parameters:
        return layer(inputs)
    return layer(inputs, training=context.training)


def _with_dict(layer: keras.Layer, entries: Mapping, context: Context) -> Any:
    lent: dict[str, Any] = {}
    if entries.get(BOXES) is not None and context.box_format:
        lent["bounding_box_format"] = context.box_format
    if entries.get(MASKS) is not None and context.mask_fill_value is not None:
        lent["mask_fill_value"] = context.mask_fill_value
    with _lending_to(layer, lent):
        # Keras's layers write into the dict that they are given.
        return _run(layer, keras.tree.map_structure(lambda x: x, entries), context)


@contextlib.contextmanager
def _lending_to(layer: keras.Layer, settings: dict[str, Any]) -> Iterator[None]:
    """For one call, so that a layer can be in two pipelines with different settings."""
    if not settings:
        yield
        return
    with _lending:
        inside = layer_kinds.sublayers(layer)
        unset = [(x, name) for name in settings for x in inside if getattr(x, name, "") is None]
        for inner, name in unset:
            setattr(inner, name, settings[name])
        try:
            yield
        finally:
            for inner, name in unset:
                setattr(inner, name, None)


def _spatial_slice(layer: keras.Layer, images: Any, context: Context) -> slice:
    layout = layer_kinds.setting([layer], "data_format") or context.data_format
    return tensors.spatial_slice(arguments.data_format(layout), data_dict.axes_in(images))


def _check_keeps_boxes_in_view(layer: keras.Layer) -> None:
    for inner in layer_kinds.sublayers(layer):
        kind = image_layers.kind_of(inner)
        hides = traits.moves(inner) or traits.mixes(inner)
        if hides and not (kind and image_layers.keeps_all_in_view(inner, kind)):
            raise ValueError(
                f"`min_visibility` cannot see how much of a box `{type(inner).__name__}` hides. "
                "Use layers from `kgs.layers`, and put them straight into the pipeline. "
                f"Received: layer={layer.name}"
            )


# The user's own code


def _is_model_of_one_tensor(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.Model) and isinstance(getattr(layer, "input_shape", None), tuple)


def _call_own_code(layer: keras.Layer, inputs: Mapping, context: Context) -> Any:
    """With targets that have a place in the image, which only the layer can keep in step."""
    note = f"`{layer.name}` must take the dict, and move {data_dict.following(inputs)} with the "
    note += f"images. {_IMAGES_ONLY}"
    if _is_model_of_one_tensor(layer):
        raise ValueError(f"{note} Received: a model with one tensor for its input")
    for inner in layer_kinds.sublayers(layer):
        if (kind := image_layers.kind_of(inner)) and kind.moves:
            _check_keras_moves(inner, kind, inputs, context, trusts_call=False)
    try:
        result = _with_dict(layer, inputs, context)
    except Exception as error:
        # Not `add_note`: Keras raises a new error from the first argument of this one.
        error.args = (f"{error.args[0] if error.args else ''}\n\n{note}", *error.args[1:])
        raise
    if not isinstance(result, Mapping) or IMAGES not in result:
        raise ValueError(f"{note} Received: a result of type {type(result).__name__}")
    if inputs.get(KEYPOINTS) is not None and result.get(KEYPOINTS) is inputs[KEYPOINTS]:
        at = _spatial_slice(layer, inputs[IMAGES], context)
        before, after = (tuple(entries[IMAGES].shape[at]) for entries in (inputs, result))
        if not tensors.agree(before, after):
            raise ValueError(
                f"`{layer.name}` changed the images' size, and left the keypoints as they were. "
                "Move them too, or return a copy if they still fit. "
                f"Received: images of size {before}, which became {after}"
            )
    return result


def _by_trial(layer: keras.Layer, inputs: Mapping, context: Context) -> Any:
    """The dict comes first, so that a layer that takes either form can mix the labels."""
    images, count = data_dict.images_of(inputs), len(layer.weights)
    try:
        with _undone_on_failure(layer):
            return _with_dict(layer, inputs, context)
    except Exception as error:
        dict_error = error
    if not layer.built and len(layer.weights) > count:
        raise ValueError(
            f"The `build` of `{layer.name}` made weights and then failed on a dict. {_IMAGES_ONLY}"
        ) from dict_error

    bare = None
    with contextlib.suppress(Exception), _undone_on_failure(layer):
        bare = _with_dict(layer, {IMAGES: images}, context)
    if isinstance(bare, Mapping):  # it does take a dict, and has refused these targets
        raise dict_error
    try:
        result = with_images(layer, inputs, context)
    except Exception as error:
        raise ValueError(
            f"`{layer.name}` can be given neither the images alone nor a dict with the targets."
            f"\n\nWith the images: {error}\n\nWith the dict: {dict_error}"
        ) from error
    _found_to_take_images.add(layer)
    return result


@contextlib.contextmanager
def _undone_on_failure(layer: keras.Layer) -> Iterator[None]:
    """A failed call must neither use up a draw, nor leave the layer built for a dict."""
    was_built, count = layer.built, len(layer.weights)
    seeds = [(state, keras.ops.copy(state)) for state in layer_kinds.seed_states(layer)]
    try:
        yield
    except Exception:
        for state, value in seeds:
            state.assign(value)
        if len(layer.weights) == count:
            layer.built = was_built
        raise


# Keras's image layers


def _call_keras_image_layer(layer: Any, kind: Kind, inputs: Mapping, context: Context) -> dict:
    images = data_dict.images_of(inputs)
    # Keras casts all that it is given to the images' dtype, so it gets only what it changes.
    given = {key: v for key, v in inputs.items() if v is not None and _changes(kind, key)}
    rest = {key: v for key, v in inputs.items() if key not in given}
    if not kind.moves:
        if len(given) == 1 and not kind.own:  # `RandomGrayscale` fails on a dict
            return data_dict.with_images(inputs, _run(layer, images, context))
        return {**rest, **_with_dict(layer, given, context)}

    _check_keras_moves(layer, kind, inputs, context, trusts_call=True)
    for key in (MASKS, BOXES):
        if isinstance(given.get(key), list | tuple) and not kind.own & {"call", _HOOKS[key]}:
            _refuse(layer, kind, f'takes only one entry under "{key}"', inputs)
    # A `call` of the user's may move what Keras's does not. One that does not hands it back.
    unknown = [key for key in _unknown_to_keras(inputs, kind) if key in given]
    for key in unknown:
        given[key] = keras.tree.map_structure(lambda v: _as_input(layer, v), given[key])
    masks, axis = given.get(MASKS), -3 if layer.data_format == "channels_first" else -1
    flat = not kind.own & {"call", _HOOKS[MASKS]} and _lacks_channels(masks, images)
    if flat:
        given[MASKS] = keras.ops.expand_dims(masks, axis)

    result = {**rest, **_with_dict(layer, given, context)}
    if flat:  # not a squeeze, since `CutMix` repeats a mask for each channel of the images
        result[MASKS] = keras.ops.take(result[MASKS], 0, axis)
    for key in unknown:
        pairs = zip(*map(keras.tree.flatten, (given[key], result.get(key))), strict=False)
        if any(before is after for before, after in pairs):
            _refuse(layer, kind, f'changed the images but not their "{key}"', inputs)
    if _fits(masks, images, layer) and not _fits(result.get(MASKS), result[IMAGES], layer):
        _refuse(layer, kind, "returned masks of another size than its images", inputs)
    return result


def _check_keras_moves(
    layer: Any, kind: Kind, inputs: Mapping, context: Context, trusts_call: bool
) -> None:
    """Refuse the targets that one of Keras's layers would leave behind or misplace."""
    if _unknown_to_keras(inputs, kind) and not (trusts_call and "call" in kind.own):
        fault = "would change the images but not their keypoints, pixel targets or sample weights"
        _refuse(layer, kind, fault, inputs)
    size = tuple(data_dict.images_of(inputs).shape[tensors.spatial_slice(layer.data_format)])
    box_format = layer.bounding_box_format or context.box_format
    fails = {
        BOXES: image_layers.misplaces_boxes(layer, kind, box_format, size),
        MASKS: image_layers.spoils_masks(layer, kind) and context.training is not None,
    }
    keys = [key for key in fails if inputs.get(key) is not None and _HOOKS[key] not in kind.own]
    if wrong := [key for key in keys if fails[key]]:
        fault = f"would not move {wrong} as they should be moved, on Keras {keras.__version__}"
        _refuse(layer, kind, fault, inputs)
    if traits.leaves_pictures_behind(layer) and None not in size:
        for leaf in keras.tree.flatten(inputs.get(LABELS)):
            shape = tuple(getattr(leaf, "shape", ()))
            if len(shape) >= 3 and size in (shape[-2:], shape[-3:-1]):
                raise ValueError(
                    f"These labels have the height and width of the images, but `{kind.name}` does "
                    f'not move labels. Give them as "{MASKS}" (in `Augmented`, '
                    f'`targets="{MASKS}"`). Received: labels.shape={shape}'
                )


def _unknown_to_keras(inputs: Mapping, kind: Kind) -> list[str]:
    return [key for key in data_dict.following(inputs, kind.mixes) if key not in _HOOKS]


def _changes(kind: Kind, key: str) -> bool:
    if key == IMAGES or kind.own & {"call", "get_random_transformation", _HOOKS.get(key)}:
        return True
    if key == BOXES and kind.name == "MaxNumBoundingBoxes":
        return True
    return kind.mixes if key == LABELS else kind.moves and key in _HOOKS


def _as_input(layer: Any, x: Any) -> Any:
    """`x` as Keras would convert it for `layer`, so that it gets there as the same object."""
    if x is None or keras.backend.is_keras_tensor(x):
        return x
    return keras.ops.cast(x, layer.compute_dtype)


def _lacks_channels(masks: Any, images: Any) -> bool:
    return hasattr(masks, "shape") and len(masks.shape) == len(images.shape) - 1


def _fits(masks: Any, images: Any, layer: Any) -> bool:
    if not hasattr(masks, "shape"):
        return False
    at = tensors.spatial_slice(layer.data_format)
    size = masks.shape[-2:] if _lacks_channels(masks, images) else masks.shape[at]
    return tensors.agree(size, images.shape[at])


def _refuse(layer: Any, kind: Kind, fault: str, inputs: Mapping) -> NoReturn:
    name, stock = type(layer).__name__, f"`keras.layers.{kind.name}`"
    title = stock if name == kind.name else f"`{name}`, a {stock},"
    raise ValueError(
        f"{title} {fault}. Use a layer from `kgs.layers`. Received: keys={list(inputs)}"
    )
