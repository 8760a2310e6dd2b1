"""Turns a call of `fit`, `evaluate` or `predict` into the batches that it is owed."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_gpu_sources.compiled import step as compiled
from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.feed import Feed, ReadOptions
from keras_gpu_sources.feed.fit_rules import FitRules
from keras_gpu_sources.feed.head_start import HeadStart
from keras_gpu_sources.feed.schedule import Around
from keras_gpu_sources.handover.base import active_handover
from keras_gpu_sources.keras_internals import jax_state, own_function
from keras_gpu_sources.keras_internals.adapter import epoch_length
from keras_gpu_sources.keras_internals.errors import KerasChangedError
from keras_gpu_sources.keras_internals.keras_call import DataArguments, KerasCall


def batches(feed: Feed, call: KerasCall, validation: Feed | None) -> Iterator[Any]:
    """The batches for one of Keras's iterators. `validation` is of `fit`'s validation source."""
    _check_arguments(feed, call, validation)
    if _runs_in_step(feed, call):
        raise KerasChangedError("it no longer runs its steps within `catch_stop_iteration`")
    is_training, steps = call.method == "fit", feed.current_pass()
    placement, on_outputs = feed.placement(call.model, is_training), _OutputsForKeras(call)
    if call.is_building:
        placement = active_handover().placement_for_building(placement)
        (batch,) = feed.read(steps[:1], ReadOptions(placement, prefetch=0, on_outputs=on_outputs))
        # Keras may take a whole execution, and one more ahead. It trains on none of them.
        yield from itertools.repeat(batch, 2 * call.steps_per_execution + 1)
        raise KerasChangedError("it reads on and on to build the model")

    is_compiled = not _is_eager(call.model) and own_function.has_stock_function(call)
    held = call.steps_per_execution
    options = ReadOptions(placement, feed.prefetch, held, on_outputs, is_compiled)
    if not jax_state.takes_variables(call):
        yield from _stream(feed, call, options)
    elif feed.prefetch == 0:
        yield from _lending_the_model(_stream(feed, call, options), jax_state.Variables(call))
    else:
        yield from _beside_the_model(feed, call, options, on_outputs)


def executions(
    feed: Feed, call: KerasCall, validation: Feed | None
) -> own_function.Executions | None:
    """What takes the place of `batches` if the routine can run in the model's compiled step."""
    if not _runs_in_step(feed, call):
        if feed.traceable and own_function.can_take_over(call) and _is_eager(call.model):
            warnings.warn(
                "This model runs eagerly, so the source's compiled=True gains nothing. Compile the "
                "model without `run_eagerly=True`, and on JAX without `jit_compile=False`.",
                stacklevel=2,
            )
        return None
    from keras_gpu_sources.compiled.step.executions import Executions
    from keras_gpu_sources.compiled.step.tracing import Tracer

    _check_arguments(feed, call, validation)
    own_function.require_stock_function(call)
    is_training, on_outputs = call.method == "fit", _OutputsForKeras(call)
    placement = feed.placement(call.model, is_training)
    tracer = Tracer(feed, placement, on_outputs, on_outputs.extend)
    if is_training:
        runs = feed.training_runs(*_training_span(feed, call))
    else:
        runs = iter([feed.current_pass()[: call.steps_run]])
    return Executions(feed, call, placement, runs, tracer, on_outputs.rules)


def _runs_in_step(feed: Feed, call: KerasCall) -> bool:
    can_trace = feed.traceable is not None and compiled.HAS_LOOP
    return can_trace and own_function.can_take_over(call) and not _is_eager(call.model)


def _is_eager(model: Any) -> bool:
    return model.run_eagerly or (keras.config.backend() == "jax" and not model.jit_compile)


def note_epoch_trained(feed: Feed, call: KerasCall) -> None:
    lent: Around = contextlib.nullcontext
    if jax_state.takes_variables(call):
        lent = jax_state.Variables(call).lent_after_the_steps
    with lent():  # for the hook
        feed.note_trained((call.epoch + 1 - call.epochs.start) * (call.steps_run or 0))


def _stream(
    feed: Feed, call: KerasCall, options: ReadOptions, around_hooks: Around = contextlib.nullcontext
) -> Iterator[Any]:
    if call.method != "fit":
        return feed.read(feed.current_pass()[: call.steps_run], options)
    head_start = _head_start(call)
    has_own_iterators = bool(epoch_length(feed.num_batches, call.data.steps))
    head_start.goes_on = has_own_iterators and call.epoch + 1 < call.epochs.stop
    return feed.train(options, *_training_span(feed, call), around_hooks, head_start)


def _head_start(call: KerasCall) -> HeadStart:
    """It outlasts the iterator, of which Keras makes one for each epoch if an epoch is a pass."""
    return call.kept.setdefault("head start", HeadStart(call.has_users_callbacks))


def _training_span(feed: Feed, call: KerasCall) -> tuple[int, int]:
    """How many steps this iterator is owed, and the step before which it must not start."""
    if length := epoch_length(feed.num_batches, call.data.steps):
        count = length  # an epoch is a pass, and Keras makes an iterator for each
    else:
        length = call.steps_run or 0
        count = length * len(call.epochs)
    return count, length * call.epoch if call.epoch == call.epochs.start else 0


def _lending_the_model(stream: Iterator[Any], variables: jax_state.Variables) -> Iterator[Any]:
    """With no prefetch, the hooks and the routine all run while the trainer waits."""
    variables.begin()
    while True:
        with variables.lent():
            batch = next(stream, None)
        if batch is None:
            return
        yield batch


def _beside_the_model(
    feed: Feed, call: KerasCall, options: ReadOptions, on_outputs: "_OutputsForKeras"
) -> Iterator[Any]:
    """With prefetch, only the hooks can use the model, and the routine for the first batch."""
    variables = jax_state.Variables(call)
    variables.begin()
    with variables.lent_beside_prefetch():
        # If the first batch was made early, this would fire at the next pass's, after the epoch.
        if not _head_start(call).has_begun:
            on_outputs.after_first = variables.require_not_run
    try:
        yield from _stream(feed, call, options, variables.lent_beside_prefetch)
    except Exception as error:
        jax_state.explain(error)
        raise


def _check_arguments(feed: Feed, call: KerasCall, validation: Feed | None) -> None:
    _check_data(feed, call.data)
    if call.epoch != call.epochs.start:
        return
    if call.validation and validation:
        _check_data(validation, call.validation)  # now, rather than after an epoch of training
        repeats = [origin[0] for origin in feed.origins if origin in validation.origins]
        if repeats and not call.is_building:
            warnings.warn(
                f"The validation source has the training source's routine and seed "
                f"({repeats[0]}), so it validates on training data. Give it another `seed`.",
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
        self.rules = FitRules(
            needs_targets=_needs_targets(call), needs_rows=call.method != "predict"
        )
        self.after_first: Callable[[], None] | None = None  # called on the routine's thread
        self._class_weights = None
        if call.class_weight is not None:
            from keras_gpu_sources.fitting.class_weights import ClassWeights

            self._class_weights = ClassWeights(call.class_weight, call.model.loss)

    def __call__(
        self, batch: Batch, device: Device, arrays: list[Array], structure: outputs.Structure
    ) -> outputs.Flat:
        if self.after_first is not None:
            after_first, self.after_first = self.after_first, None
            after_first()
        self.rules.require(arrays, structure, batch.step)
        if self._class_weights is None:
            return arrays, structure
        return self._class_weights.add_to(batch, device, structure.unflatten(arrays))

    def extend(self, batch: Batch, data: Any) -> Any:
        """The same for a traced batch, whose checks come when the trace is done."""
        return data if self._class_weights is None else self._class_weights.add_traced(batch, data)
