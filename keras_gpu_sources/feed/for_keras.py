"""Turns a call of `fit`, `evaluate` or `predict` into the batches that it is owed."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.feed import Feed, ReadOptions
from keras_gpu_sources.handover.base import active_handover
from keras_gpu_sources.keras_internals import jax_state
from keras_gpu_sources.keras_internals.adapter import epoch_length
from keras_gpu_sources.keras_internals.errors import KerasChangedError
from keras_gpu_sources.keras_internals.keras_call import DataArguments, KerasCall


def batches(feed: Feed, call: KerasCall, validation: Feed | None) -> Iterator[Any]:
    """The batches for one of Keras's iterators. `validation` is of `fit`'s validation source."""
    _check_arguments(feed, call, validation)
    is_training, steps = call.method == "fit", feed.current_pass()
    placement, on_outputs = feed.placement(call.model, is_training), _OutputsForKeras(call)
    if call.is_building:
        placement = active_handover().placement_for_building(placement)
        (batch,) = feed.read(steps[:1], ReadOptions(placement, prefetch=0, on_outputs=on_outputs))
        # Keras may take a whole execution, and one more ahead. It trains on none of them.
        yield from itertools.repeat(batch, 2 * call.steps_per_execution + 1)
        raise KerasChangedError("it reads on and on to build the model")

    options = ReadOptions(placement, feed.prefetch, call.steps_per_execution, on_outputs)
    stream = (
        _train(feed, call, options) if is_training else feed.read(steps[: call.steps_run], options)
    )
    jax_state.restore_variables(call)  # for the hooks
    for batch in stream:
        yield batch
        if feed.prefetch == 0:
            jax_state.restore_variables(call)  # for the routine


def note_epoch_trained(feed: Feed, call: KerasCall) -> None:
    feed.note_trained((call.epoch + 1 - call.epochs.start) * (call.steps_run or 0))


def _train(feed: Feed, call: KerasCall, options: ReadOptions) -> Iterator[Any]:
    if length := epoch_length(feed.num_batches, call.data.steps):
        count = length  # an epoch is a pass, and Keras makes an iterator for each
    else:
        length = call.steps_run or 0
        count = length * len(call.epochs)
    return feed.train(options, count, length * call.epoch if call.epoch == call.epochs.start else 0)


def _check_arguments(feed: Feed, call: KerasCall, validation: Feed | None) -> None:
    _check_data(feed, call.data)
    if call.epoch != call.epochs.start:
        return
    if call.validation and validation:
        _check_data(validation, call.validation)  # now, rather than after an epoch of training
        repeats = feed.origin and (feed.seed, feed.origin) == (validation.seed, validation.origin)
        if repeats and not call.is_building:
            warnings.warn(
                f"The validation source has the training source's routine and seed "
                f"({feed.seed}), so it validates on training data. Give it another `seed`.",
                stacklevel=2,
            )
    if call.batch_size not in (None, feed.batch_size) and not call.is_building:
        warnings.warn(
            f"`fit` got batch_size={call.batch_size}, but trains on the source's batches of "
            f"{feed.batch_size} rows. Set `batch_size` on the source; for validation arrays, "
            "use `validation_batch_size`.",
            stacklevel=2,
        )


def _check_data(feed: Feed, data: DataArguments) -> None:
    for name, value in (("y", data.y), ("sample_weight", data.sample_weight)):
        if value is not None:
            raise ValueError(
                f"`{name}` cannot be passed beside a source. Have the source give it: its batches "
                "may be `(x, y)` or `(x, y, sample_weight)`."
            )
    if feed.num_batches is None and not (data.steps and data.steps > 0):
        raise ValueError(
            f"This source is endless, so Keras would never finish. Pass {data.steps_name}, or "
            "give the source `num_batches`."
        )


def _needs_targets(call: KerasCall) -> bool:
    """Whether Keras's own step will pass `y` to a loss. A model's own step may do without."""
    step = {"fit": "train_step", "evaluate": "test_step"}.get(call.method)
    if step is None or not call.has_compiled_loss:
        return False
    methods = (getattr(call.model, step), call.model.compute_loss)
    return all(getattr(method, "__module__", "").startswith("keras.") for method in methods)


class _OutputsForKeras:
    """Checks each batch against what this call needs, and adds the weights of `class_weight`."""

    def __init__(self, call: KerasCall) -> None:
        self._needs_targets = _needs_targets(call)
        self._inputs: int | None = None  # how many of the arrays belong to x
        self._class_weights = None
        if call.class_weight is not None:
            from keras_gpu_sources.feed.class_weights import ClassWeights

            self._class_weights = ClassWeights(call.class_weight, call.model.loss)

    def __call__(
        self, batch: Batch, device: Device, arrays: list[Array], structure: outputs.Structure
    ) -> outputs.Flat:
        if self._inputs is None:
            self._inputs = self._count_inputs(structure)
        rows = [array.shape[:1] for array in arrays]
        for position in range(self._inputs, len(arrays)):
            if rows[position] not in rows[: self._inputs]:
                names = outputs.output_names(structure)
                raise ValueError(
                    f"`{names[position]}` has the shape {arrays[position].shape}, but `{names[0]}` "
                    f"has {arrays[0].shape}. Inputs, targets and weights need the same number of "
                    "rows: size each with `batch.size`."
                )
        if self._class_weights is None:
            return arrays, structure
        return self._class_weights.add_to(batch, device, structure.unflatten(arrays))

    def _count_inputs(self, structure: outputs.Structure) -> int:
        parts = structure.children() if outputs.is_tuple_of_parts(structure) else [structure]
        if len(parts) > 3 or not parts[0].num_leaves:
            raise ValueError(
                "Keras takes `x`, `(x, y)` or `(x, y, sample_weight)`. Group several inputs or "
                f"targets, as in `((a, b), y)`. Received: {outputs.sketch(structure)}"
            )
        if self._needs_targets and not (len(parts) > 1 and parts[1].num_leaves):
            raise ValueError(
                "The model was compiled with a loss, but the source gives no `y`. Its batches must "
                f"be `(x, y)`. Received: {outputs.sketch(structure)}"
            )
        return parts[0].num_leaves
