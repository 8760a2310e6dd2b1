"""A callback that feeds a model's variables from a source."""

from collections.abc import Generator
from typing import Any

import keras
import optree

from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.schedule import LAST_STEP, FitStart
from keras_gpu_sources.feed.steps import ReadOptions
from keras_gpu_sources.handover.base import Tensor, active_handover
from keras_gpu_sources.keras_internals import jax_state, keras_call
from keras_gpu_sources.sources.source import Source, reader_of


class FillVariables(keras.callbacks.Callback):
    """Assigns a source's next batch to variables of the model before each training step.

    Use it for data that a model reads beside its inputs, such as the collocation points of a
    physics-informed loss. The copy stays on the device.

    Args:
        source: A source of its own, not the one that `fit` trains on.
        variables: Non-trainable variables of the model, in the structure of the source's batches.
            Each has its array's shape and dtype; their numbers of rows may differ.
    """

    def __init__(self, source: Source, variables: Any) -> None:
        super().__init__()
        reader_of(source)  # which refuses anything else
        self._source = source
        self._variables, self._structure = _flatten(variables)
        if not self._variables or not all(isinstance(v, keras.Variable) for v in self._variables):
            raise TypeError(
                "`variables` must be a Keras variable, or a dict, list or tuple of them. Make each "
                f"with `add_weight(..., trainable=False)`. Received: variables={variables!r}"
            )
        self._batches: Generator[Any, None, None] | None = None
        self._fit: keras_call.FitArguments | None = None  # until its first epoch begins
        self._is_training = False

    def set_params(self, params: dict[str, Any]) -> None:
        """Each call of `fit`, `evaluate` or `predict` begins with this."""
        super().set_params(params)
        self._is_training = False

    def on_test_begin(self, logs: Any = None) -> None:
        if not self._is_training:
            raise ValueError(
                "FillVariables fills only before the steps of training, so `evaluate` and "
                "`predict` would use the variables as they are. Assign them yourself instead."
            )

    on_predict_begin = on_test_begin

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        if model.steps_per_execution > 1:
            raise ValueError(
                "FillVariables runs once for each execution, so its steps would share a batch. "
                "Compile with steps_per_execution=1. "
                f"Received: steps_per_execution={model.steps_per_execution}"
            )
        owned = {id(variable) for variable in model.variables}
        for variable in self._variables:
            if id(variable) not in owned:
                raise ValueError(
                    f"The model does not own the variable {variable.path!r}, so a compiled step "
                    "might never see new values. Make it with `add_weight` on the model or on one "
                    "of its layers, and build the model before `fit`."
                )
            active_handover().check_variable(variable, model)
        self._fit = keras_call.starting_fit() or keras_call.FitArguments()
        self._is_training = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        reader = reader_of(self._source)
        steps = max(self.params.get("steps") or 0, 0)  # negative: unknown
        if self._fit is not None:
            if epoch and not steps:
                raise ValueError(
                    f"To start at epoch {epoch}, FillVariables has to know how many steps an epoch "
                    "has. Pass `steps_per_epoch` to `fit`."
                )
            start, self._fit = FitStart(self._fit.initial_epoch, epoch, self._fit.backup_dir), None
            reader.schedule.begin_fit(reader.hooks, start, steps)
        # With no known end, prefetching would make batches across it.
        options = ReadOptions(reader.whole_placement(), reader.prefetch if steps else 0)
        self._batches = reader.train(steps or LAST_STEP, options)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # On JAX, reading `model` brings the step's state back into the variables. Without that
        # the next step would ignore what is assigned here.
        _ = self.model
        assert self._batches is not None
        try:
            tensors, structure = _flatten(next(self._batches))
        except Exception as error:
            if reader_of(self._source).prefetch:
                jax_state.explain(error)
            raise
        if structure != self._structure:
            raise ValueError(
                f"The source gives {outputs.sketch(structure)}, but `variables` is "
                f"{outputs.sketch(self._structure)}. Give them the same structure."
            )
        for variable, tensor in zip(self._variables, tensors, strict=True):
            # A variable would share the pooled buffer, and JAX would write its results into it.
            variable.assign(active_handover().copy(_matching(variable, tensor)))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._batches = None
        reader = reader_of(self._source)
        reader.schedule.end_epoch(reader.hooks)


def _flatten(nest: Any) -> outputs.Flat:
    """Lists count as tuples, and so do the tracked containers in which a layer keeps variables."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(entry) for key, entry in value.items()}
        return tuple(map(plain, value)) if isinstance(value, list | tuple) else value

    return optree.tree_flatten(plain(nest))


def _matching(variable: keras.Variable, tensor: Tensor) -> Tensor:
    shape, dtype = tuple(tensor.shape), keras.backend.standardize_dtype(tensor.dtype)
    was_widened = (dtype, variable.dtype) == ("int64", "int32")  # as for TensorFlow on a GPU
    if shape != tuple(variable.shape) or not (dtype == variable.dtype or was_widened):
        raise ValueError(
            f"The variable {variable.path!r} is {variable.dtype} of shape {tuple(variable.shape)}, "
            f"but the source gives {dtype} of shape {shape} for it. Make them the same."
        )
    return keras.ops.cast(tensor, variable.dtype) if was_widened else tensor
