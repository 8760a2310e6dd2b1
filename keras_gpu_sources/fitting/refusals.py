"""The batches, arguments and pairs of sources that `fit`, `evaluate` and `predict` refuse."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from keras_gpu_sources.devices.base import Array, copy_to_host
from keras_gpu_sources.feed import outputs
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.feed.reader import Reader
from keras_gpu_sources.feed.steps import Make
from keras_gpu_sources.feed.workspace import Workspace
from keras_gpu_sources.keras_internals.keras_call import DataArguments, KerasCall


class FitRules:
    """The stage that checks the batches of one source, which all have one structure."""

    def __init__(self, needs_targets: bool, needs_rows: bool) -> None:
        self._needs_targets, self._needs_rows = needs_targets, needs_rows
        self._inputs: int | None = None  # how many of the arrays belong to x
        self.after_first: Callable[[], None] | None = None  # called on the routine's thread

    def __call__(self, parent: Make, batch: Batch, workspace: Workspace) -> outputs.Flat:
        arrays, structure = parent(batch, workspace)
        if self.after_first is not None:
            after_first, self.after_first = self.after_first, None
            after_first()
        self.require(arrays, structure, batch.step)
        return arrays, structure

    def require(self, arrays: list[Array], structure: outputs.Structure, step: int) -> None:
        """Raises `ValueError` for a batch that Keras cannot use."""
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
        # One empty array among several, such as a graph's edges, may be meant.
        if (0,) in rows and self._needs_rows and max(rows[self._inputs :] or rows) == (0,):
            position = rows.index((0,))
            raise ValueError(
                f"The batch of step {step} has no rows: "
                f"`{outputs.output_names(structure)[position]}` has the shape "
                f"{arrays[position].shape}, so there is no loss to compute. Return at least one "
                "row. To leave rows out, give them a `sample_weight` of 0."
            )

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


_NAMES = "the training source", "the validation source"


def check_arguments(reader: Reader, call: KerasCall, validation: Reader | None) -> None:
    _check_data(reader, call.data)
    if call.method == "predict" and any(each.passes.shuffle for each in reader.tree()):
        raise ValueError(
            "`predict` would give its rows in a shuffled order, which lines up with nothing. "
            "Predict from a source with shuffle=False and no `sampling`."
        )
    if call.method != "predict":
        _check_box_format(reader, call.model)
    if call.validation and validation:
        _check_data(validation, call.validation)  # now, rather than after an epoch of training
        require_same_classes(reader, validation, *_NAMES)
    is_first = call.epoch == call.epochs.start and not call.is_building
    if is_first and call.batch_size not in (None, reader.batch_size):
        warnings.warn(
            f"`fit` got batch_size={call.batch_size}, but trains on the source's batches of "
            f"{reader.batch_size} rows. Set `batch_size` on the source; for validation arrays, "
            "use `validation_batch_size`.",
            stacklevel=2,
        )


def check_validation(training: Reader, validation: Reader, steps: int) -> None:
    """`steps` is how many the training source is about to give."""
    if validation.state is training.state:  # as the user can see
        return
    cached = validation.steps.cached
    step = cached.step if cached else validation.schedule.current_pass().start
    is_plain = not (training.steps.inner or training.steps.cached or validation.steps.inner)
    if not (is_plain and step >= training.schedule.current_pass().start + steps):  # never reached
        require_other_data(training, validation, None if validation.steps.inner else step, *_NAMES)


def require_same_classes(first: Reader, second: Reader, *names: str) -> None:
    classes = first.class_names, second.class_names
    if classes[0] is not None and classes[1] is not None and list(classes[0]) != list(classes[1]):
        raise ValueError(
            f"The class numbers of {names[0]} and of {names[1]} stand for different classes. Pass "
            f"the same `class_names` to both. Received: {classes[0]} and {classes[1]}"
        )


def require_other_data(first: Reader, second: Reader, step: int | None, *names: str) -> None:
    """Refuses two sources, or two inside them, that have one seed and equal rows at `step`.

    With None that is step 0, or the step from which a cache was filled.
    """
    for seed, one in _origins(first):
        for other_seed, other in _origins(second):
            if seed != other_seed:
                continue
            caches = [each.steps.cached for each in (other, one) if each.steps.cached]
            at = step if step is not None else caches[0].step if caches else 0
            if _are_equal(_first_rows(one, at), _first_rows(other, at)):
                raise ValueError(
                    f"With one seed, {seed}, {names[0]} and {names[1]} give the same rows. Make "
                    "one of them, or the source that it is made of, with another `seed`."
                )


def _origins(reader: Reader) -> Iterator[tuple[int, Reader]]:
    for each in reader.tree():
        if not each.steps.inner:
            yield each.steps.cached.seed if each.steps.cached else each.seed, each


def _first_rows(reader: Reader, step: int) -> list[np.ndarray]:
    if reader.steps.cached:
        return list(map(copy_to_host, reader.steps.cached.first_rows))
    return reader.make(step)[0].to_host()


def _are_equal(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
    """In the rows that both have, since a row does not depend on the batch's size."""

    def is_equal(a: np.ndarray, b: np.ndarray) -> bool:
        a, b = np.atleast_1d(a, b)
        rows = min(len(a), len(b))
        return a.shape[1:] == b.shape[1:] and a[:rows].tobytes() == b[:rows].tobytes()

    return len(first) == len(second) and all(map(is_equal, first, second))


def _check_box_format(reader: Reader, model: Any) -> None:
    """An `Augmented` would move the boxes of another format to wrong places, with no error."""
    theirs = getattr(getattr(model, "augment", None), "bounding_box_format", None)
    own = reader.steps.box_format
    if own and isinstance(theirs, str) and own != theirs:
        raise ValueError(
            f"The source gives boxes as {own!r}, but the model's layers take them as {theirs!r}. "
            "Pass the same `bounding_box_format` to both."
        )


def _check_data(reader: Reader, data: DataArguments) -> None:
    for name, value in (("y", data.y), ("sample_weight", data.sample_weight)):
        if value is not None:
            raise ValueError(
                f"`{name}` cannot be passed beside a source. Have the source give it: its batches "
                "may be `(x, y)` or `(x, y, sample_weight)`."
            )
    if reader.num_batches is None and not (data.steps and data.steps > 0):
        raise ValueError(
            f"This source is endless, so Keras would never finish. Pass {data.steps_name}, or "
            "give the source `num_batches`."
        )
