"""Turns a call of `fit`, `evaluate` or `predict` into the batches that it is owed."""

import functools
import itertools
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from keras_gpu_sources.devices.base import Array
from keras_gpu_sources.handover.base import active_handover
from keras_gpu_sources.keras_internals import keras_call
from keras_gpu_sources.keras_internals.adapter import DirectDataset
from keras_gpu_sources.keras_internals.keras_call import DataArguments, KerasCall, KerasChangedError
from keras_gpu_sources.sources import outputs
from keras_gpu_sources.sources.batch import Batch
from keras_gpu_sources.sources.reader import Reader

if TYPE_CHECKING:
    from keras_gpu_sources.sources.source import Source


def batches(source: "Source", call: KerasCall) -> Iterator[Any]:
    """The batches for one of Keras's iterators."""
    _check_arguments(source, call)
    placement, finish = source._placement(call), _Finish(call)
    steps = source._schedule.current_pass()
    if call.is_look:
        placement = active_handover().placement_for_look(placement)
        (batch,) = source._stream(steps[:1], Reader(placement, prefetch=0, finish=finish))
        # Keras may take a whole execution, and one more ahead. It trains on none of them.
        yield from itertools.repeat(batch, 2 * call.steps_per_execution + 1)
        raise KerasChangedError("its look at a first batch reads on and on")

    is_training = call.method == "fit"
    meter = source._meter if is_training else None
    reader = Reader(placement, source._prefetch, call.steps_per_execution, finish, meter)
    read = functools.partial(source._stream, reader=reader)
    stream = _training(source, call, read) if is_training else read(steps[: call.steps_run])
    keras_call.restore_jax_variables(call)  # for the hooks
    for batch in stream:
        yield batch
        if source._prefetch == 0:
            keras_call.restore_jax_variables(call)  # for the routine


def _training(source: "Source", call: KerasCall, read: Any) -> Iterator[Any]:
    if length := source._length_for_keras(call.data.steps):
        count = length  # an epoch is a pass, and Keras makes an iterator for each
    else:
        length = call.steps_run or 0
        count = length * len(call.epochs)
    not_before = length * call.epoch if call.epoch == call.epochs.start else 0
    return source._schedule.train(read, source, count, not_before)


def _check_arguments(source: "Source", call: KerasCall) -> None:
    _check_data(source, call.data)
    if call.epoch != call.epochs.start:
        return
    validation = call.validation_x
    if call.validation and isinstance(validation, DirectDataset):
        _check_data(validation, call.validation)  # now, rather than after an epoch of training
        if source._repeats(validation) and not call.is_look:
            warnings.warn(
                f"The validation source has the training source's routine and seed "
                f"({source.seed}), so it validates on training data. Give it another `seed`.",
                stacklevel=2,
            )
    if call.batch_size not in (None, source.batch_size) and not call.is_look:
        warnings.warn(
            f"`fit` got batch_size={call.batch_size}, but trains on the source's batches of "
            f"{source.batch_size} rows. Set `batch_size` on the source; for validation arrays, "
            "use `validation_batch_size`.",
            stacklevel=2,
        )


def _check_data(source: DirectDataset, data: DataArguments) -> None:
    for name, value in (("y", data.y), ("sample_weight", data.sample_weight)):
        if value is not None:
            raise ValueError(
                f"`{name}` cannot be passed beside a source. Have the source give it: its batches "
                "may be `(x, y)` or `(x, y, sample_weight)`."
            )
    if source.num_batches is None and not (data.steps and data.steps > 0):
        raise ValueError(
            f"This source is endless, so Keras would never finish. Pass {data.steps_name}, or "
            "give the source `num_batches`."
        )


def _needs_targets(call: KerasCall) -> bool:
    """Whether Keras's own step will pass `y` to a loss. A model's own step may do without."""
    step = {"fit": "train_step", "evaluate": "test_step"}.get(call.method)
    if step is None or not keras_call.has_compiled_loss(call.model):
        return False
    methods = (getattr(call.model, step), call.model.compute_loss)
    return all(getattr(method, "__module__", "").startswith("keras.") for method in methods)


class _Finish:
    """Checks each batch against what this call needs, and adds the weights of `class_weight`."""

    def __init__(self, call: KerasCall) -> None:
        self._needs_targets = _needs_targets(call)
        self._inputs: int | None = None  # how many of the arrays belong to x
        self._class_weights = None
        if call.class_weight is not None:
            from keras_gpu_sources.sources.class_weights import ClassWeights

            self._class_weights = ClassWeights(call.class_weight, call.model.loss)

    def __call__(
        self, batch: Batch, arrays: list[Array], structure: outputs.Structure
    ) -> tuple[list[Array], outputs.Structure]:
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
        return self._class_weights.add_to(batch, structure.unflatten(arrays))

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
